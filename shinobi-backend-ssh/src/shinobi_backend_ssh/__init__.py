"""Runs a shinobi recipe on another host."""
