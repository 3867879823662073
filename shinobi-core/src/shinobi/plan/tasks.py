"""The nodes of a plan that do the work."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shinobi.flavours import flavour_of
from shinobi.lifecycle import contracts_for
from shinobi.plan.access import Access, Roles, member_accesses
from shinobi.plan.nodes import Group, Node, Position
from shinobi.schema.decorators import PyFunction
from shinobi.schema.paths import declared_output
from shinobi.schema.recipe import Recipe
from shinobi.schema.scope import Cab
from shinobi.schema.stepref import StepRef
from shinobi.schema.templates import Unknown
from shinobi.wranglers import compile_rules, wrangled_outputs

if TYPE_CHECKING:
    from shinobi.backends.jobs import Mishap
    from shinobi.schema.families import Candidate

#: Outputs of these names get what the command gave, unless something else supplies them.
RUN_FIELDS = ("returncode", "stdout", "stderr")


class Traits:
    """What all the tasks of one scope have in common."""

    def __init__(self, ref: StepRef) -> None:
        scope = ref.step
        self.cab = scope if isinstance(scope, Cab) and ref.func is None else None
        self.flavour = flavour_of(scope) if isinstance(scope, Cab) else None
        self.rules = compile_rules(self.flavour.wranglers()) if self.flavour else []
        self.roles = Roles(scope, ref.func)
        #: Whether a function is in charge of the scope, and makes the calls itself.
        self.driven = ref.func is not None and not isinstance(ref.func, PyFunction)
        #: What knows its strict datasets, if it has any.
        self.contracts = None if isinstance(scope, Recipe) else contracts_for(scope)
        #: The same, unless a function calls the cab: then each call is held to the contract.
        self.enforcer = None if self.driven and isinstance(scope, Cab) else self.contracts
        outputs = scope.outputs_model.model_fields
        wrangled = wrangled_outputs(self.rules, scope)
        #: The outputs that only running can tell.
        self.late = set(outputs) if ref.func else {*wrangled, *RUN_FIELDS}.intersection(outputs)
        self.families = scope.families()
        self._scope = scope

    @cached_property
    def signature(self) -> str:
        """All that turns what a cab's tool does into its outputs."""
        scope, fields = self._scope, self._scope.outputs_model.model_fields.items()
        types = [(name, field.annotation, field.is_required()) for name, field in fields]
        text = repr((types, self.cab and self.cab.wranglers, scope.harvest, self.families))
        # A validator's address is another in each process.
        return re.sub(r"(<function \S+) at 0x[0-9a-f]+>", r"\1>", text)

    @cached_property
    def _words(self) -> list[str]:
        if not self.cab or self.cab.flavour != "binary":
            return []
        program, *words = *shlex.split(self.cab.command), *self.cab.args
        return [program] * (os.sep in program) + [w for w in words if not w.startswith("-")]

    def files_in_command(self) -> list[str]:
        """Such as the script of `python reduce.py`."""
        return [word for word in self._words if os.path.isfile(word)]


class Task(Node):
    """One command, or one call of a function."""

    traits: Traits
    argv: list[str]
    #: How a cluster ended its earlier tries.
    mishaps: "Sequence[Mishap]" = ()

    def __init__(self, name: str, position: Position, ref: StepRef, group: Group | None) -> None:
        super().__init__(name, position, ref, group)
        self.declared: dict[str, Any] = {}
        self.accesses: list[Access] = []
        #: For a function in charge of a recipe, those of the recipe's steps.
        self.inner_accesses: list[Access] = []
        #: Later tasks that wait for a path of this one.
        self.blocked: list[Task] = []
        #: The possible members of each product family; None while they can't be told.
        self.families: dict[str, list[Candidate] | None] = {}
        #: Its products, once it has run or been reused.
        self.made: Sequence[str] = ()
        #: Tasks that ran beside it, and might have made files that match its patterns.
        self.neighbours: list[Task] = []

    def forecast(self, early: bool) -> bool:
        if not super().forecast(early):
            return False
        inputs = self.inputs
        try:
            self._derive(inputs.values)
        except BaseException:
            # So that the problem comes up again next time.
            self.inputs = inputs._replace(model=None)
            raise
        return True

    def has_patterns(self) -> bool:
        """Whether some of its products are known only by a glob or an expression."""
        members = (member for family in self.families.values() for member in family or ())
        return bool(self.scope.harvests()) or any(member.regex for member in members)

    def locate(self) -> None:
        """Find the paths again: an earlier step may have made one of them a link."""
        scope, values = self.scope, self.inputs.values
        has_members = self.families or scope.derived_reads
        members = member_accesses(scope, values, self.families) if has_members else ()
        accesses = self.traits.roles.accesses(values, self.declared, members)
        if self.traits.contracts:
            strict = self.traits.contracts.accesses(scope, values)
            known = {(access.field, access.path) for access in strict}
            accesses = strict + [a for a in accesses if (a.field, a.path) not in known]
        self.accesses = accesses + self.inner_accesses

    def written_columns(self, path: str) -> set[str] | None:
        """Those that it declares for the main table at `path`; None if it may write any."""
        fields = {access.field for access in self.accesses if access.path == path}
        declared = [
            a for a in self.scope.dataset_accesses if a.field in fields and a.mode != "read"
        ]
        columns: set[str] = set()
        for access in declared:
            named = access.columns and access.columns.filled(self.inputs.values)
            if access.allow_row_count_change or (access.table == "MAIN" and not named):
                return None
            if named:
                columns.update(named.write, named.create, named.remove)
        return columns if declared else None

    def _derive(self, values: dict[str, Any]) -> None:
        scope, traits = self.scope, self.traits
        fields = scope.outputs_model.__pydantic_fields__
        self.declared = {name: declared_output(scope, name, values) for name in fields}
        for name in traits.roles.outputs:
            if type(value := self.declared[name]) is str and "://" not in value:
                self.declared[name] = Path(value)
        if scope.resolver:
            self.declared |= scope.resolver.dynamic_outputs(values)
        self.outputs = self.declared | {n: Unknown(f"<{self.name}.{n}>") for n in traits.late}
        if traits.families:
            from shinobi.schema.families import UnknownFamily, candidates

            for name, spec in traits.families.items():
                self.families[name] = candidates(spec, values)
                self.outputs[name] = UnknownFamily(f"<{self.name}.{name}>", self.families[name])
        self.locate()
        if traits.enforcer:
            # The contract binds even a function to return the dataset that it declares.
            bound = {access.field for access in self.accesses if access.strict}
            self.outputs |= {n: v for n, v in self.declared.items() if n in bound and v is not None}
        if traits.cab and traits.flavour:
            self.argv = traits.flavour.argv(values)
