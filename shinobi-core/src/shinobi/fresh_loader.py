"""Importing a user's file as it is now."""

from importlib.machinery import SourceFileLoader


class FreshLoader(SourceFileLoader):
    """Never uses bytecode, which misses an edit that keeps the size and the second."""

    def path_stats(self, path: str) -> dict[str, float]:
        raise OSError
