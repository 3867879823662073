"""`Scope`, the schema of any step, and `Cab`, a step that is one command."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, Field, InstanceOf, model_validator

import shinobi
from shinobi.declaration import Declaration, deferred
from shinobi.exceptions import unknown
from shinobi.resources import Resources
from shinobi.schema.annotations import path_fields
from shinobi.schema.params import Mutability, ParamMeta, ParamPattern, Policies
from shinobi.schema.resolver import Resolver

if TYPE_CHECKING:
    from shinobi.dataset_access import DatasetAccess
    from shinobi.products import DerivedRead, FamilySpec
    from shinobi.results import StepResult
else:
    DatasetAccess = deferred("shinobi.dataset_access", "DatasetAccess")
    DerivedRead = deferred("shinobi.products", "DerivedRead")


class Scope(Declaration):
    """A name, typed inputs and outputs, and where and how to run."""

    name: str
    info: str | None = None
    inputs_model: type[BaseModel]
    outputs_model: type[BaseModel]
    backend: str | None = None
    image: str | None = None
    venv: str | None = None
    input_mutability: dict[str, Mutability] = Field(default={})
    field_meta: dict[str, ParamMeta] = Field(default={})
    dataset_accesses: list[DatasetAccess] = Field(default=[])
    derived_reads: dict[str, DerivedRead] = Field(default={})
    cache: bool | None = None
    cache_dir: str | None = None
    sandbox: bool | None = None
    harvest: list[str] = Field(default=[])
    scratch: list[str] = Field(default=[])
    resources: Resources | None = None
    resolver: InstanceOf[Resolver] | None = Field(default=None, exclude=True, repr=False)

    @model_validator(mode="after")
    def _check_field_names(self) -> Self:
        inputs, outputs = self.inputs_model.model_fields, self.outputs_model.model_fields
        for where, names, known in (
            ("input_mutability", self.input_mutability, [*inputs]),
            ("field_meta", self.field_meta, [*inputs, *outputs]),
            ("dataset_accesses", [a.field for a in self.dataset_accesses], [*inputs, *outputs]),
        ):
            for name in set(names).difference(known):
                if not self.match_pattern(name) and not self.match_output_pattern(name):
                    raise ValueError(unknown("field", name, known, f"in {where}"))
        for family in self.families().values():
            family.validate_inputs(inputs)
        for read in self.derived_reads.values():
            if not isinstance(self, Cab):
                raise ValueError("only a Cab can have derived_reads; make those paths inputs")
            read.validate_inputs(inputs)
        return self

    def families(self) -> "dict[str, FamilySpec]":
        """The outputs that are product families."""
        return {name: meta.family for name, meta in self.field_meta.items() if meta.family}

    def __call__(self, /, **arguments: Any) -> "StepResult":
        """Run with these inputs. Any option of `shinobi.run` may stand beside them."""
        return call(self, self, arguments)

    def mutability_of(self, field: str) -> Mutability:
        """The declared mutability of an input; IMMUTABLE unless said otherwise."""
        return self.input_mutability.get(field, Mutability.IMMUTABLE)

    def match_pattern(self, name: str) -> ParamMeta | None:
        """The metadata of a dynamically named input, or None. Only a cab has any."""
        return None

    def match_output_pattern(self, name: str) -> ParamMeta | None:
        """The metadata of a dynamically named output, or None. Only a cab has any."""
        return None

    def accepts(self, name: str) -> bool:
        """Whether `name` is an input."""
        return (
            name in self.inputs_model.__pydantic_fields__
            or self.match_pattern(name) is not None
            or self._takes_any_name()
        )

    def provides(self, name: str) -> bool:
        """Whether `name` is an output."""
        return (
            name in self.outputs_model.__pydantic_fields__
            or self.match_output_pattern(name) is not None
        )

    def harvests(self) -> bool:
        """Whether some of its products are told by glob patterns."""
        return bool(self.harvest) or (self.resolver is not None and self.resolver.has_globs)

    def computes(self, name: str) -> bool:
        """Whether the resolver gives `name` its value."""
        return self.resolver is not None and self.resolver.computes(name)

    def input_names(self, like: str = "") -> list[str]:
        """The inputs to offer in place of the misspelt name `like`."""
        return list(self.inputs_model.model_fields)

    def with_backend(self, backend: str | None) -> Self:
        """A copy that runs on `backend`; this very scope if that is None."""
        return self if backend is None else self.model_copy(update={"backend": backend})

    def with_resources(self, resources: Resources | None) -> Self:
        """A copy that occupies `resources`; this very scope if that is None."""
        if resources is None:
            return self
        return self.model_copy(update={"resources": Resources.model_validate(resources)})

    def _takes_any_name(self) -> bool:
        return self.inputs_model.model_config.get("extra") == "allow"


class Cab(Scope):
    """One command, and the rules that turn typed inputs into its arguments."""

    command: str
    args: list[str] = Field(default=[])
    flavour: str = "binary"
    flavour_options: dict[str, Any] = Field(default={})
    policies: Policies = Policies.model_construct()
    input_patterns: list[ParamPattern] = Field(default=[])
    output_patterns: list[ParamPattern] = Field(default=[])
    wranglers: dict[str, list[str]] = Field(default={})
    env: dict[str, str] = Field(default={})
    backend_settings: dict[str, dict[str, Any]] = Field(default={})

    @model_validator(mode="after")
    def _check_write_paths(self) -> Self:
        templates = [str(meta.implicit) for meta in self.field_meta.values()]
        declared = " ".join([*templates, *self.harvest, *self.scratch])
        for name, meta in self.field_meta.items():
            if meta.write_path and not (
                name in path_fields(self.inputs_model)
                or self.provides(name)
                or f"{{{name}" in declared
                or f"current.{name}" in declared
                or any(name in family.input_names() for family in self.families().values())
            ):
                raise ValueError(
                    f"{name} is a write_path, but nothing says what is written there; add an"
                    f' output with implicit="{{{name}}}...", or a harvest or scratch pattern'
                )
        return self

    def param_name(self, field: str) -> str:
        """What the tool calls the input `field`."""
        meta = self.field_meta.get(field) or self.match_pattern(field)
        return meta.nom_de_guerre if meta and meta.nom_de_guerre else field

    def match_pattern(self, name: str) -> ParamMeta | None:
        return _first_match(self.input_patterns, name)

    def match_output_pattern(self, name: str) -> ParamMeta | None:
        return _first_match(self.output_patterns, name)

    def input_names(self, like: str = "") -> list[str]:
        names = super().input_names()
        for pattern in self.input_patterns:
            term = like.partition(pattern.separator)[0]
            names += [pattern.spell(attr, term) for attr in pattern.attrs]
        return names

    def _takes_any_name(self) -> bool:
        # A name that matches no pattern would never reach the tool.
        return False


def _first_match(patterns: list[ParamPattern], name: str) -> ParamMeta | None:
    return next((meta for pattern in patterns if (meta := pattern.matches(name))), None)


#: Those of `shinobi.run` that may stand among the inputs of a call.
CALL_OPTIONS = frozenset(
    {"backend", "config", "max_workers", "keep_going", "overrides", "provenance", "narrate"}
    | {"cache", "cache_dir", "sandbox", "resume", "restart", "adopt"}
    | {"from_step", "until", "only", "force", "overwrite_steps"}
)


def call(target: Any, scope: Scope, arguments: dict[str, Any]) -> "StepResult":
    """Run `target`. An input of `scope` wins over the run option of the same name."""
    options = {
        name: arguments.pop(name)
        for name in CALL_OPTIONS.intersection(arguments).difference(scope.inputs_model.model_fields)
        if not scope.match_pattern(name)
    }
    # The schema's one way up to the engine, which is imported only now.
    return shinobi.run(target, arguments, **options)
