"""Showing runs to people: the live display, and the pieces that the commands share with it."""
