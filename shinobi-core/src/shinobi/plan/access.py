"""Which paths a task reads, changes and creates."""

import os
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from shinobi.exceptions import ParameterError
from shinobi.schema.annotations import may_hide_paths, path_fields
from shinobi.schema.decorators import PyFunction
from shinobi.schema.params import NO_META, Mutability
from shinobi.schema.paths import mutated_path_fields, readonly_path_fields
from shinobi.schema.scope import Scope
from shinobi.schema.templates import Unknown, leaves, paths_in

if TYPE_CHECKING:
    from shinobi.schema.families import Candidate


class Mode(Enum):
    """What a task does to a path."""

    READ = "read"
    #: An input of which nothing is declared. If it is a casacore table, the tool may write it.
    USE = "use"
    CHANGE = "change"
    CREATE = "create"
    #: An input directory that also receives the task's products. It orders nothing.
    PLACE = "place"

    __hash__ = object.__hash__


#: The path of an access that is not known yet.
ANYWHERE = ""


class Access(NamedTuple):
    """One path of a task: canonical in `path`, as the user wrote it in `shown`."""

    path: str
    mode: Mode
    field: str
    shown: str
    #: Whether the path must be there before the task starts.
    needed: bool = False
    #: False if this is only one of the paths that the field may turn out to hold.
    certain: bool = True
    #: True if the tool finds the path by itself, and it is never to be moved out of the way.
    kept: bool = False
    #: True for a dataset on which the task has a contract.
    strict: bool = False
    #: True if it only keeps others away: the path is saved as part of another, or is a reservation.
    orders_only: bool = False

    def writes(self) -> bool:
        """Whether other users of the path must keep away."""
        if self.mode is Mode.USE:
            return is_table(self.path)
        return self.mode in (Mode.CHANGE, Mode.CREATE)


def is_table(path: str) -> bool:
    """Whether `path` is a casacore table, or is named like one that is yet to be made."""
    return holds_table(path) or (path.lower().endswith(".ms") and not os.path.exists(path))


def holds_table(path: str) -> bool:
    """Whether the directory is a casacore table, and doesn't just have a file of that name."""
    if not os.path.exists(f"{path}/table.dat") or contains(os.path.realpath(path), os.getcwd()):
        return False
    if path.lower().endswith(".ms") or not os.access(f"{path}/table.dat", os.R_OK):
        return True
    with open(f"{path}/table.dat", "rb") as file:
        return file.read(4) in (b"", b"\xbe\xbe\xbe\xbe") or os.path.exists(f"{path}/table.info")


def contains(outer: str, inner: str) -> bool:
    """Whether the canonical path `inner` is `outer` or lies inside it."""
    return inner == outer or inner.startswith(outer.rstrip("/") + "/")


class Roles:
    """What a scope's declarations say of its path fields, worked out once for all its tasks."""

    def __init__(self, scope: Scope, func: Any) -> None:
        self._scope = scope
        typed = path_fields(scope.outputs_model)
        self.outputs = [name for name in scope.outputs_model.model_fields if name in typed]
        # A function that returns paths may well be told where to put them.
        makes_paths = isinstance(func, PyFunction) and bool(self.outputs)
        self._checked = func is None or (isinstance(func, PyFunction) and not makes_paths)
        self._read_only = readonly_path_fields(scope.inputs_model, scope.field_meta)
        self._mutated = mutated_path_fields(scope)
        self._declared = {access.field: access.mode for access in scope.dataset_accesses}
        self._declared |= {a.field: a.mode for a in scope.dataset_accesses if a.mode != "read"}
        self._exclusive = {access.field for access in scope.dataset_accesses if access.exclusive}
        paths = path_fields(scope.inputs_model).union(self.outputs)
        self._inputs = {n: self._role(n) for n in scope.inputs_model.model_fields if n in paths}
        others = (item for item in scope.inputs_model.model_fields.items() if item[0] not in paths)
        self._structured = [name for name, field in others if may_hide_paths(field.annotation)]

    def _role(self, name: str) -> tuple[Mode, bool]:
        """The mode of a path input, and whether it must exist."""
        scope, declared = self._scope, self._declared.get(name)
        meta = scope.field_meta.get(name) or scope.match_pattern(name) or NO_META
        if meta.write_path or declared == "create":
            return Mode.CREATE, False
        needed = meta.must_exist is not False
        mutable = scope.mutability_of(name) is Mutability.MUTABLE
        if declared == "write" or mutable or name in self._exclusive:
            return Mode.CHANGE, needed
        if declared == "read" or name in self._read_only or meta.writable is False:
            return Mode.READ, needed
        if scope.provides(name):
            # An echo may be a file to write as well as one to change.
            return Mode.CHANGE, False
        mode = Mode.CHANGE if name in self._mutated or meta.writable else Mode.USE
        return mode, needed and self._checked

    def accesses(
        self, inputs: Mapping[str, Any], declared: Mapping[str, Any], members: Sequence[Access] = ()
    ) -> list[Access]:
        """Those of a task with these inputs, declared outputs and `members` of families."""
        roles = self._inputs
        if dynamic := inputs.keys() - self._scope.inputs_model.__pydantic_fields__.keys():
            roles = roles | {name: self._role(name) for name in inputs if name in dynamic}
        given = [
            access
            for name, (mode, needed) in roles.items()
            if name in self._inputs or any(isinstance(v, PurePath) for v in leaves(inputs[name]))
            for access in _accesses(name, inputs.get(name), mode, needed, name in self.outputs)
        ]
        # A table is a dataset, even where the cab takes its name as mere text.
        for name, value in inputs.items():
            if name not in self._inputs and isinstance(value, str | list):
                for text in leaves(value):
                    if isinstance(text, str) and text and holds_table(text):
                        given += _accesses(name, text, self._role(name)[0], False, True)
        # To write where one of its own inputs is, is to change that in place.
        if read := {access.path for access in given if access.needed}:
            given = [
                a._replace(mode=Mode.CHANGE, needed=True)
                if a.mode is Mode.CREATE and a.path in read
                else a
                for a in given
            ]
        fields = self._scope.outputs_model.__pydantic_fields__
        products = [
            access
            for name in [*self.outputs, *(n for n in declared if n not in fields)]
            if inputs.get(name) is None
            for access in _accesses(name, declared.get(name), Mode.CREATE, False, True)
            if access.path != ANYWHERE
        ]
        for member in members:
            (given if member.kept else products).append(member)
        if self._structured:
            given += self._within_structures(inputs, {a.path for a in (*given, *products)})
        return _reconcile(given, products) if products else given

    def _within_structures(self, inputs: Mapping[str, Any], known: set[str]) -> list[Access]:
        """A path in a dict or a model is an input of which nothing is declared."""
        return [
            access
            for name in self._structured
            for access in _accesses(name, [*paths_in(inputs.get(name))], Mode.USE, False, False)
            if access.path not in known
        ]


class _RealPaths:
    """`os.path.realpath` for many paths at one moment: each directory is resolved only once."""

    def __init__(self) -> None:
        self._directories: dict[str, str] = {}

    def __call__(self, path: str | PurePath) -> str:
        directory, name = os.path.split(path)
        if directory not in self._directories:
            self._directories[directory] = os.path.realpath(directory)
        real = os.path.join(self._directories[directory], name)
        return os.path.realpath(real) if name in ("", ".", "..") or os.path.islink(real) else real


def _accesses(field: str, value: Any, mode: Mode, needed: bool, text: bool) -> Iterator[Access]:
    """`text` says that a string is a path too. Otherwise a union has chosen it not to be."""
    real = _RealPaths() if isinstance(value, list) else os.path.realpath
    for leaf in leaves(value):
        if isinstance(leaf, PurePath) or (text and isinstance(leaf, str) and "://" not in leaf):
            yield Access(real(leaf), mode, field, str(leaf), needed)
        elif hasattr(type(leaf), "held_paths"):
            yield from _accesses(field, leaf.held_paths(), mode, needed, text)
        elif isinstance(leaf, Unknown):
            for access in _accesses(field, leaf.candidates, mode, False, True):
                yield access._replace(certain=False)
            if not leaf.candidates:
                yield Access(ANYWHERE, mode, field, leaf.text, certain=False)


def _reconcile(given: list[Access], products: list[Access]) -> list[Access]:
    """Settle inputs that are, or hold, the task's own products."""
    settled = []
    made = {product.path: product for product in products}
    for access in given:
        if made.pop(access.path, None) and access.mode is not Mode.CREATE:
            settled.append(access._replace(mode=Mode.CHANGE, needed=False))
        elif (
            access.path == ANYWHERE
            or not any(contains(access.path, path) for path in made)
            or is_table(access.path)
        ):
            settled.append(access)
        elif access.mode in (Mode.USE, Mode.READ) and not contains(access.path, os.getcwd()):
            settled.append(access._replace(mode=Mode.PLACE, needed=False))
    return settled + list(made.values())


def member_accesses(
    scope: Scope, inputs: Mapping[str, Any], families: Mapping[str, "list[Candidate] | None"]
) -> list[Access]:
    """Those of the members of a step's families, and of what it reads by derived names."""
    from shinobi.schema.families import candidates

    found, real = [], _RealPaths()
    for field, members in families.items():
        for member in members or ():
            kept = member.rule.accept_existing
            paths = (
                [path for path, _ in member.present() if kept] if member.regex else [member.path]
            )
            mode = Mode.CHANGE if kept else Mode.CREATE
            found += [Access(real(p), mode, field, p, kept=kept) for p in paths]
    for field, read in scope.derived_reads.items():
        for member in candidates(read.family, inputs) or ():
            needed = member.rule.required and not member.regex
            for path in [path for path, _ in member.present()] if member.regex else [member.path]:
                if os.path.exists(path) and os.path.isdir(path) != (read.member == "directory"):
                    if member.regex:
                        continue
                    raise ParameterError(f"{path} is not a {read.member}, as {field} declares")
                found.append(Access(real(path), Mode.READ, field, path, needed, kept=True))
    return found
