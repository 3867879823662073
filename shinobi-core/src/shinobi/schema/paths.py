"""What a scope's declarations say about the paths that it reads, changes and makes."""

import glob
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from shinobi.exceptions import ParameterError, unknown
from shinobi.schema.annotations import field_extra, path_fields
from shinobi.schema.params import NO_META, Mutability, ParamMeta
from shinobi.schema.scope import Scope
from shinobi.schema.templates import leaves, placeholders, render

if TYPE_CHECKING:
    from shinobi.schema.families import Candidate


def paths_overlap(a: Path, b: Path) -> bool:
    """Whether two canonical paths are equal, or one lies inside the other."""
    return a.is_relative_to(b) or b.is_relative_to(a)


def readonly_path_fields(
    model: type[BaseModel], field_meta: Mapping[str, ParamMeta] | None = None
) -> set[str]:
    """The path fields marked `writable: false`, on the field itself or in `field_meta`."""
    metas = field_meta or {}
    return {
        name
        for name in path_fields(model)
        if False in (field_extra(model, name, "writable"), metas.get(name, NO_META).writable)
    }


def mutated_path_fields(scope: Scope) -> set[str]:
    """The path inputs that `scope` changes in place: echoed as an output, or declared so."""
    written = {access.field for access in scope.dataset_accesses if access.mode == "write"}
    return {
        name
        for name in path_fields(scope.inputs_model)
        if name in written
        or name in scope.outputs_model.model_fields
        or scope.mutability_of(name) is Mutability.MUTABLE
        or scope.field_meta.get(name, NO_META).writable
        or field_extra(scope.inputs_model, name, "writable")
    }


def declared_output(scope: Scope, name: str, prepared: Mapping[str, Any]) -> Any:
    """The value of an output before the tool has said anything, or None.

    It is the input of the same name, else the `implicit` template, else the field's default.
    """
    if (echoed := prepared.get(name)) is not None:
        return echoed
    if scope.resolver and scope.computes(name):
        return scope.resolver.output(scope, name, prepared)
    meta = scope.field_meta.get(name) or scope.match_output_pattern(name) or NO_META
    if isinstance(meta.implicit, str):
        try:
            return _fill(scope, meta.implicit, prepared)
        except ValueError as error:
            raise ParameterError(f"output {name!r}: {error}") from None
    field = scope.outputs_model.__pydantic_fields__.get(name)
    if meta.implicit is not None or field is None or field.is_required():
        return meta.implicit
    return field.get_default(call_default_factory=True, validated_data={})


def _fill(scope: Scope, template: str, prepared: Mapping[str, Any]) -> Any:
    """The template's text, or None if it uses an input that has no value."""
    for name in placeholders(template):
        if prepared.get(name) is None:
            if not scope.accepts(name):
                raise ValueError(unknown("input", name, scope.input_names(), f"in {template!r}"))
            return None
    return render(template, prepared)


def declared_output_paths(
    scope: Scope, prepared: Mapping[str, Any], *, workspace: Path | None = None
) -> list[tuple[Path, str]]:
    """Each path that `scope` declares as an output, with the declaration that it comes from.

    A template that can't be filled is left out. A family's members that are known only by a
    pattern are those now in `workspace`, to which all the paths stay relative.
    """
    return [
        (Path(path), f"output {name!r}")
        for name, each in declared_products(scope, prepared)
        for path in (
            [each] if isinstance(each, Path) else (p for p, _ in each.present(str(workspace or "")))
        )
    ]


def declared_products(
    scope: Scope, prepared: Mapping[str, Any]
) -> "Iterator[tuple[str, Path | Candidate]]":
    """Each output's name, with each of its paths, or of its patterns if it is a family."""
    typed, families = path_fields(scope.outputs_model), scope.families()
    for name in scope.outputs_model.model_fields:
        with suppress(ParameterError):
            if name in families:
                from shinobi.schema.families import candidates

                for member in candidates(families[name], prepared) or ():
                    yield name, member if member.regex else Path(member.path)
            elif name in typed:
                found = leaves(declared_output(scope, name, prepared))
                yield from ((name, Path(path)) for path in found if isinstance(path, str | Path))


def filled_globs(scope: Scope, prepared: Mapping[str, Any]) -> list[str]:
    """The `harvest` patterns for these inputs. A bracket or star in a value is plain text."""
    values = dict(prepared)
    for name, value in prepared.items():
        if isinstance(value, str | Path):
            values[name] = type(value)(glob.escape(str(value)))
    try:
        filled = [_fill(scope, pattern, values) for pattern in scope.harvest]
    except ValueError as error:
        raise ParameterError(f"harvest: {error}") from None
    filled += scope.resolver.globs(prepared) if scope.resolver else ()
    return [pattern for pattern in filled if isinstance(pattern, str)]


def declared_output_dirs(
    scope: Scope, prepared: Mapping[str, Any], *, workspace: Path | None = None
) -> list[tuple[Path, str]]:
    """Each directory that outputs, `harvest` and `scratch` write into, with its declaration.

    Relative ones stay so, whatever the `workspace`.
    """
    found = [
        (each.parent if isinstance(each, Path) else Path(each.path), f"output {name!r}")
        for name, each in declared_products(scope, prepared)
    ]
    for name in [name for name, meta in scope.field_meta.items() if meta.mkdir]:
        paths = leaves(prepared.get(name) or declared_output(scope, name, prepared))
        found += [(Path(p), f"directory {name!r}") for p in paths if isinstance(p, Path)]
    for kind, patterns in (("harvest", scope.harvest), ("scratch", scope.scratch)):
        for pattern in patterns:
            # Cut before filling, so that a bracket in a value stays part of its name.
            literal = re.match(r"(?:\{[^}]*\}|[^*?\[])*", pattern)
            try:
                text = literal and _fill(scope, literal[0], prepared)
            except ValueError:
                continue
            if isinstance(text, str):
                found.append((Path(f"{text}_").parent, f"{kind} pattern {pattern!r}"))
    unique: dict[Path, str] = {}
    for directory, source in found:
        if directory.parts and ".." not in directory.parts:
            unique.setdefault(directory, source)
    return list(unique.items())
