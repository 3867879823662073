"""Cab files and cab libraries. `docs/cab-files.md` and `docs/libraries.md` describe them."""
