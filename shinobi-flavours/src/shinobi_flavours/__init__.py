"""Cabs whose command is code. `docs/flavours.md` describes them."""
