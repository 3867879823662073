"""A target's inputs as command-line options."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import click
from pydantic.fields import FieldInfo

from shinobi.schema.annotations import field_extra, is_path
from shinobi.schema.params import NO_META, ParamMeta
from shinobi.schema.scope import Scope
from shinobi.schema.stepref import StepRef, scope_of
from shinobi.schema.text import annotation_of, choices_of, from_texts, split_types

_METAVARS = {int: "INTEGER", float: "NUMBER", bool: "BOOLEAN"}
# As pydantic shows a secret.
_MASK = "*" * 10


class InputOption(click.Option):
    """The option for one input. It collects text; the target's model does the checking."""

    def __init__(
        self,
        slot: str,
        field: str,
        annotation: Any,
        spellings: Sequence[str],
        text: str,
        taken: set[str],
    ) -> None:
        self.field, self.annotation = field, annotation
        single, items = split_types(annotation)
        self._is_secret = any(hasattr(each, "get_secret_value") for each in single + items)
        if single == [bool] and not items:
            first, *others = spellings
            off = f"--no-{first[2:]}"
            # WSClean has both `reorder` and `no-reorder`.
            names = [first if off in taken else f"{first}/{off}", *others, slot]
            super().__init__(names, is_flag=True, default=None, help=text)
        else:
            metavar = type_name(annotation)
            super().__init__([*spellings, slot], multiple=True, metavar=metavar, help=text)

    def value(self, parsed: Any) -> Any:
        """The input's value, from what click made of the command line."""
        if self._is_secret:
            self._conceal(parsed)
        return parsed if self.is_flag else from_texts(self.annotation, parsed)

    def _conceal(self, texts: Sequence[str]) -> None:
        """Mask them in `sys.argv`, which the journal keeps. `sys.orig_argv` still has them."""
        if _MASK in texts:
            raise click.UsageError(f"{self.opts[0]} is a secret, and isn't recorded; type it again")
        joined = {
            f"{name}{link}{text}": f"{name}{link}{_MASK}"
            for name in self.opts
            for link in ["=" if name.startswith("--") else ""]
            for text in texts
        }
        sys.argv[1:] = [
            _MASK if before in self.opts and word in texts else joined.get(word, word)
            for before, word in pairwise(sys.argv)
        ]

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        single, items = split_types(self.annotation)
        return [CompletionItem(choice) for choice in choices_of(single + items)]


def type_name(annotation: Any) -> str:
    """As the help shows it."""
    single, items = split_types(annotation)
    return _metavar(items or single) + "..." * bool(items)


def _metavar(types: list[Any]) -> str:
    if choices := choices_of(types):
        return f"[{'|'.join(choices)}]"
    if any(map(is_path, types)):
        return "PATH"
    return _METAVARS.get(types[0], "TEXT") if len(types) == 1 else "VALUE"


def input_options(target: Scope | StepRef, arguments: Sequence[str]) -> list[InputOption]:
    """An option for each declared input, and for each dynamic name among `arguments`."""
    inputs = list(_inputs(scope_of(target), constants_of(target), arguments))
    taken = {spelling for _, spellings, _ in inputs for spelling in spellings}
    return [
        InputOption(f"input_{number}", name, input_type(target, name), spellings, text, taken)
        for number, (name, spellings, text) in enumerate(inputs)
    ]


def constants_of(target: Scope | StepRef) -> dict[str, Any]:
    """The inputs that a decorated step has set already."""
    return target.params if isinstance(target, StepRef) else {}


def scattered(target: Scope | StepRef) -> list[str]:
    """The inputs that are given as lists, for it to run once for each item."""
    return target.scatter.fields if isinstance(target, StepRef) and target.scatter else []


def input_type(target: Scope | StepRef, name: str) -> Any:
    """That of the value to give."""
    annotation = annotation_of(scope_of(target), name)
    return list[annotation] if name in scattered(target) else annotation  # type: ignore[valid-type]


def settable_inputs(scope: Scope) -> dict[str, FieldInfo]:
    """The declared inputs, but for those that the cab sets itself."""
    return {
        name: field
        for name, field in scope.inputs_model.model_fields.items()
        if scope.field_meta.get(name, NO_META).implicit is None or scope.provides(name)
    }


def accepted_spellings(scope: Scope, name: str) -> list[str]:
    """How the input may be written: as its option, as it was declared, and as the tool has it."""
    tools = scope.field_meta.get(name, NO_META).nom_de_guerre
    others = (name, tools, field_extra(scope.inputs_model, name, "spelling"))
    return [name.replace("_", "-").rstrip("-"), *filter(None, others)]


def _inputs(
    scope: Scope, params: Mapping[str, Any], arguments: Sequence[str]
) -> Iterator[tuple[str, list[str], str]]:
    typed = {argument.partition("=")[0] for argument in arguments if argument.startswith("--")}
    claimed = set()
    for name, field in settable_inputs(scope).items():
        meta = scope.field_meta.get(name, NO_META)
        first, *others = (f"--{each}" for each in accepted_spellings(scope, name))
        # The others work too, but would only clutter the help.
        spellings = [first, *sorted(typed.intersection(others) - {first})]
        if short := meta.abbreviation or field_extra(scope.inputs_model, name, "abbreviation"):
            spellings.append(f"-{short}")
        claimed |= {*spellings, f"--no-{spellings[0][2:]}"}
        yield name, spellings, _help(field, meta, params.get(name, field.default))
    for option in sorted(typed - claimed):
        name = option[2:]
        if name.startswith("no-") and scope.match_pattern(name[3:]):
            name = name[3:] if annotation_of(scope, name[3:]) is bool else name
        for spelling in (name, name.replace("-", "_")):
            if scope.match_pattern(spelling) and f"--{name}" not in claimed:
                claimed.add(f"--{name}")
                yield spelling, [f"--{name}"], ""


def _help(field: FieldInfo, meta: ParamMeta, default: Any) -> str:
    text = meta.info or field.description or ""
    if default is field.default and field.is_required():
        return f"{text}  [required]".strip()
    is_shown = default is not None and field.default_factory is None
    return f"{text}  [default: {default}]".strip() if is_shown else text


def dynamic_names(scope: Scope) -> list[tuple[str, str]]:
    """Rows of help for the inputs whose names the user chooses."""
    return [
        (f"--{pattern.spell(attr, 'NAME')}", meta.info or "")
        for pattern in getattr(scope, "input_patterns", ())
        for attr, meta in pattern.attrs.items()
    ]
