"""A private working directory for a step, from which only its declared products are taken."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from shinobi.exceptions import StepError
from shinobi.plan import Mode, Node
from shinobi.plan.access import holds_table
from shinobi.rerun.footprint import canonical
from shinobi.rerun.products import matches_of
from shinobi.rerun.transaction import Transaction
from shinobi.schema.paths import declared_output_dirs
from shinobi.schema.templates import paths_in
from shinobi.store import aside, durable
from shinobi.store.runs import file_name


def _stays_inside(path: str | PurePath) -> bool:
    return (
        not os.path.isabs(path) and ".." not in PurePath(path).parts and bool(PurePath(path).parts)
    )


def _is_plain_directory(path: str) -> bool:
    return os.path.isdir(path) and not holds_table(path)


def _in_loop(node: Node | None) -> bool:
    return node is not None and (node.ref.loop is not None or _in_loop(node.group or node.caller))


class Sandbox:
    """Inputs are given by their absolute paths. Relative products are made here, and moved."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction, self._task = transaction, transaction.task
        run = transaction.session.run
        self._workspace = run.workspace
        root = os.path.join(run.workspace, os.path.expanduser(run.settings.sandbox.dir))
        self.path = os.path.join(root, f"{run.id}-{file_name(self._task.name)}")
        products = transaction.footprint.products
        self._products = [a.shown for a in self._task.accesses if a.path in products]

    def prepare(self) -> dict[str, Any]:
        """Make the directory. Returns the inputs as the step must get them there."""
        task = self._task
        # An earlier try of the step may have left one.
        durable.remove(self.path)
        os.makedirs(self.path)
        for directory, _ in declared_output_dirs(task.scope, task.inputs.values):
            if _stays_inside(directory) and str(directory) not in self._products:
                os.makedirs(os.path.join(self.path, directory), exist_ok=True)
        outside = set()
        for access in task.accesses:
            inner = os.path.join(self.path, access.shown)
            if access.shown in self._products and _stays_inside(access.shown):
                os.makedirs(os.path.dirname(inner), exist_ok=True)
            elif access.kept and _stays_inside(access.shown) and os.path.exists(access.path):
                # The tool finds these by itself, so they must be where it looks.
                os.makedirs(os.path.dirname(inner), exist_ok=True)
                if not os.path.lexists(inner):
                    os.symlink(access.path, inner)
            elif access.mode is not Mode.PLACE or os.path.exists(access.path):
                outside.add(access.shown)
        return {name: self._anchored(value, outside) for name, value in task.inputs.values.items()}

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        """A cab's command line for those."""
        traits = self._task.traits
        words = set(traits.files_in_command())
        argv = traits.flavour.argv(values) if traits.flavour else []
        return [os.path.abspath(word) if word in words else word for word in argv]

    def outside(self, value: Any) -> Any:
        """`value`, with each absolute path in the sandbox as it will be after the harvest."""
        if type(value) is dict:
            return {key: self.outside(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(map(self.outside, value))
        if isinstance(value, str | Path) and str(value).startswith(f"{self.path}/"):
            return (
                Path(value).relative_to(self.path)
                if isinstance(value, Path)
                else value[len(self.path) + 1 :]
            )
        return value

    def _anchored(self, value: Any, outside: set[str]) -> Any:
        if type(value) in (list, tuple):
            return type(value)(self._anchored(item, outside) for item in value)
        if isinstance(value, str | os.PathLike) and (
            str(value) in outside or str(value).startswith("../")
        ):
            path = os.path.join(self._workspace, value)
            return path if isinstance(value, str) else Path(path)
        return value

    def harvest(self, outputs: Mapping[str, Any]) -> None:
        """Move the products to the workspace: all of them or, if one has no place, none."""
        named = [*self._products, *map(str, paths_in(outputs))]
        named += [
            v for n in self._task.traits.roles.outputs if isinstance(v := outputs.get(n), str)
        ]
        members = (m for each in self._task.families.values() for m in each or () if not m.regex)
        named += [member.path for member in members]
        matched = [os.path.normpath(path) for path in matches_of(self._task, self.path)]
        moves = self._outermost(path for path in (*named, *matched) if self._was_made(path))
        for path in moves:
            if path not in self._products:
                self._refuse_to_overwrite(path)
        targets = {path: os.path.realpath(path) for path in moves}
        for path in [p for p, target in targets.items() if self._are_directories(p, target)]:
            # A directory that stayed in place is not the step's own, so it only gains files.
            inner = (p for p in Path(self.path, path).rglob("*") if not p.is_dir())
            files = [str(each.relative_to(self.path)) for each in inner]
            for file in files:
                self._refuse_to_overwrite(file)
            del targets[path]
            targets |= {file: canonical(file) for file in files}
        self._transaction.products.set_aside(filter(os.path.lexists, targets.values()))
        for path, target in targets.items():
            aside.move(os.path.join(self.path, path), target)

    def _was_made(self, path: str) -> bool:
        inner = os.path.join(self.path, path)
        is_ours = os.path.islink(inner) and os.readlink(inner) == os.path.realpath(path)
        return _stays_inside(path) and os.path.lexists(inner) and not is_ours

    def _are_directories(self, path: str, target: str) -> bool:
        return os.path.isdir(os.path.join(self.path, path)) and _is_plain_directory(target)

    @staticmethod
    def _outermost(paths: Iterable[str]) -> list[str]:
        unique = set(paths)
        return sorted(p for p in unique if unique.isdisjoint(map(str, PurePath(p).parents)))

    def _refuse_to_overwrite(self, path: str) -> None:
        task, target = self._task, os.path.realpath(path)
        other = self._transaction.session.made.get(target)
        is_last_rounds = (
            other and _in_loop(task) and _in_loop(other) and other.scope.name == task.scope.name
        )
        if _is_plain_directory(target):
            return
        is_taken = self._transaction.products.is_anothers(target) and os.path.lexists(target)
        if is_taken or (other and not is_last_rounds):
            whose = (
                f"the product of step {other.name!r}"
                if other
                else "an input or another step's product"
            )
            raise StepError(f"harvesting {path} would overwrite {whose}; narrow its harvest globs")

    def remove(self) -> None:
        """Delete it, with all that was not harvested."""
        durable.remove(self.path)
