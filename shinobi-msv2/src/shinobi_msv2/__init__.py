"""Checked contracts on Measurement Sets, and reusable dataset states."""
