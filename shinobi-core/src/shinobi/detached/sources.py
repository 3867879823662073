"""The user's files that a recipe is made from: noting them as it loads, and loading from copies."""

import builtins
import io
import linecache
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from typing import Any

from shinobi.cache.imports import imports_in, is_project_file, modules_behind
from shinobi.detached.listings import Listings
from shinobi.fresh_loader import FreshLoader
from shinobi.plugins import manager

#: A larger file that a recipe reads is data.
LARGEST = 16 << 20
_open = io.open


def _set_open(function: Callable[..., Any]) -> None:
    builtins.open = io.open = function


def _read_path(file: Any, mode: str) -> str:
    """The path that a call of `open` only reads; "" for any other call."""
    is_read = not isinstance(file, int) and set(mode) <= set("rbt")
    return os.path.abspath(os.fsdecode(file)) if is_read else ""


class Sources:
    """Copies keep their paths, so that `__file__` means on a node what it means here."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        #: The file of each module; for a package that has none, its directory.
        self.modules: dict[str, str] = {}
        #: What loading has added to `sys.path`.
        self.search: list[str] = []
        self._listings = Listings()

    @contextmanager
    def noting(self) -> Iterator[None]:
        """Keep what is imported or read meanwhile, and what its functions would import later."""
        plugins = [getattr(each, "__name__", "") for each in manager().get_plugins()]
        self._others = {"__main__", "shinobi", *(name.partition(".")[0] for name in plugins)}
        homes = (getattr(sys.modules.get(name), "__path__", ()) for name in self._others)
        theirs = (*(f"{path}/" for paths in homes for path in paths), "/proc/", "/sys/", "/etc/")
        before, modules, read = list(sys.path), set(sys.modules), set[str]()

        def noted(file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
            read.add(_read_path(file, mode))
            return _open(file, mode, *more, **options)

        _set_open(noted)
        try:
            with self._listings.noting(theirs):
                yield
        finally:
            _set_open(_open)
        self.search = [os.path.abspath(each) for each in sys.path if each not in before]
        self._add_modules(sys.modules.keys() - modules)
        for path in filter(is_project_file, filter(os.path.isfile, read)):
            if os.path.getsize(path) <= LARGEST and not path.startswith(theirs):
                self.files.setdefault(path, Path(path).read_bytes())

    def roots(self) -> list[str]:
        """The directories in which the modules were found, the recipe's own first."""
        tops = (path for name, path in self.modules.items() if "." not in name)
        found = (os.path.dirname(path.removesuffix("/__init__.py")) for path in tops)
        return list(dict.fromkeys([*self.search, *sorted(found)]))

    def _add_modules(self, loaded: set[str]) -> None:
        imports = []
        for name in loaded:
            if spec := getattr(sys.modules[name], "__spec__", None):
                path = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
                imports += imports_in(self._add_module(name, path), spec.parent or "")
        for module in modules_behind(imports, skip=self._others):
            self._add_module(module.name, module.path)

    def _add_module(self, name: str, path: str) -> bytes:
        """Returns its source, if it is new and the user's."""
        is_new = name not in self.modules and name.partition(".")[0] not in self._others
        if is_new and is_project_file(path) and (path.endswith(".py") or os.path.isdir(path)):
            self.modules[name] = path
            if path.endswith(".py"):
                self.files[path] = Path(path).read_bytes()
                return self.files[path]
        return b""

    @contextmanager
    def thawing(self) -> Iterator[None]:
        """Meanwhile, every file is read from its copy. Python's sources stay so afterwards."""
        sys.path[:0] = self.search
        sys.meta_path.insert(0, self)
        sources = {path: self.files[path] for path in self.modules.values() if path in self.files}
        for path, source in sources.items():
            # With no time, the entry is never checked against the file.
            lines = decode_source(source).splitlines(keepends=True)
            linecache.cache[path] = (len(source), None, lines, path)
        _set_open(_opener(self.files))
        try:
            with self._listings.hiding():
                yield
        finally:
            _set_open(_opener(sources))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: Any = None
    ) -> ModuleSpec | None:
        """As a finder of `sys.meta_path`."""
        if (file := self.modules.get(name)) not in self.files:
            return None
        return spec_from_file_location(name, file, loader=_CopyLoader(name, file))


class _CopyLoader(FreshLoader):
    def get_data(self, path: str) -> bytes:
        return Path(path).read_bytes()


def _opener(files: dict[str, bytes]) -> Callable[..., Any]:
    def from_copy(file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        if (path := _read_path(file, mode)) not in files:
            return _open(file, mode, *more, **options)
        # A real file, since a reader may ask for its size or descriptor.
        with tempfile.TemporaryFile() as copy:
            copy.write(files[path])
            copy.seek(0)
            return _open(os.dup(copy.fileno()), mode, *more, **options)

    return from_copy
