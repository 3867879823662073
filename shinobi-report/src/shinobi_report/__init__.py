"""A run of shinobi as one HTML file."""
