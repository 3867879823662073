"""Showing a recipe, while a job loads it, the directories as they were at submission.

A recipe may build its steps from `glob("*.ms")`, and those steps may make more such files.
"""

import os
import shutil  # noqa: F401  It compares functions of `os` by identity when it is first imported.
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from errno import ENOENT
from functools import partial
from typing import Any

from shinobi.cache.imports import is_project_file


class _Entries:
    """Stands for what `os.scandir` gives."""

    def __init__(self, entries: list[Any]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        return next(self._entries)

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass


@contextmanager
def _intercepting(handler: Callable[..., Any]) -> Iterator[None]:
    """Meanwhile calls go to `handler`, as the function's name, the path, and the call itself."""
    reals = {name: getattr(os, name) for name in ("listdir", "scandir", "stat", "lstat")}

    def call(real: Any, path: Any = ".", **options: Any) -> Any:
        # A module that is imported meanwhile may keep this function for good.
        is_on = getattr(os, real.__name__) is not real
        if is_on and isinstance(path, str | os.PathLike) and options.get("dir_fd") is None:
            return handler(real.__name__, os.path.abspath(path), partial(real, path, **options))
        return real(path, **options)

    vars(os).update({name: partial(call, real) for name, real in reals.items()})
    try:
        yield
    finally:
        vars(os).update(reals)


class Listings:
    """As they were once the recipe had loaded, so that it sees what it makes itself."""

    def __init__(self) -> None:
        self._names: dict[str, set[str]] = {}
        self._absent: set[str] = set()
        self._statuses: dict[tuple[str, str], os.stat_result] = {}

    @contextmanager
    def noting(self, others: tuple[str, ...]) -> Iterator[None]:
        """Keep what is looked at meanwhile, unless it begins with one of `others`."""
        asked: set[tuple[str, str]] = set()

        def note(function: str, path: str, call: Callable[[], Any]) -> Any:
            asked.add((function, path))
            return call()

        with _intercepting(note):
            yield
        for function, path in asked:
            if is_project_file(path) and not path.startswith(others):
                if not os.path.lexists(path):
                    self._absent.add(path)
                    continue
                with suppress(OSError):
                    if function.endswith("dir"):
                        self._names[path] = set(os.listdir(path))
                    else:
                        self._statuses[function, path] = getattr(os, function)(path)

    def hiding(self) -> AbstractContextManager[None]:
        """A context in which no newer file shows."""
        return _intercepting(self._as_it_was)

    def _as_it_was(self, function: str, path: str, call: Callable[[], Any]) -> Any:
        if path in self._absent:
            raise FileNotFoundError(ENOENT, os.strerror(ENOENT), path)
        if (names := self._names.get(path)) is None or not function.endswith("dir"):
            return self._statuses.get((function, path)) or call()
        found = [each for each in call() if getattr(each, "name", each) in names]
        return _Entries(found) if function == "scandir" else found
