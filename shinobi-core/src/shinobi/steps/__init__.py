"""Supporting types for defining steps, and the rules for loops and for choosing a backend."""
