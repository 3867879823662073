"""A document's `policies`, for a cab and for each of its parameters."""

from typing import Any

from shinobi import ParamMeta, Policies
from shinobi_loaders.entries import Entry
from shinobi_loaders.parameters import Parameter
from shinobi_loaders.values import guess

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("prefix", "list_sep", "repeat", "split", "format"), str),
    **dict.fromkeys(("true_token", "false_token", "explicit_true", "explicit_false"), str),
    **dict.fromkeys(("format_list", "format_list_scalar"), list[str]),
    **dict.fromkeys(("key_value", "repeat_list", "explicit_empty", "pass_missing_as_none"), bool),
    **dict.fromkeys(("skip", "skip_implicits", "disable_substitutions"), bool),
    **dict.fromkeys(("positional", "positional_head", "allow_separator"), bool),
    "replace": dict[str, str],
}
#: The policies that scabha doesn't have.
NATIVE = frozenset({"list_sep", "repeat_list", "true_token", "false_token"})
# Where scabha's defaults aren't those of `Policies`.
_SCABHA = {
    "true_token": "True",
    "false_token": "False",
    "explicit_empty": True,
    "allow_separator": True,
}


def cab_policies(entry: Entry, native: bool) -> dict[str, Any]:
    """Those of a cab, with the defaults of its dialect."""
    return ({} if native else _SCABHA) | _read(entry, native)


def _read(entry: Entry, native: bool) -> dict[str, Any]:
    entry.only(_TYPES)
    said = {key: each.typed(_TYPES[key]) for key, each in entry.items() if each.value is not None}
    written = {word: guess(entry.at(f"explicit_{word}").value) for word in ("true", "false")}
    for word, token in written.items():
        if token is None:
            continue
        # To scabha the value is the word to write. To shinobi it only says whether to write one.
        if isinstance(token, bool) and (native or (token and written["true"] is not False)):
            said[f"explicit_{word}"] = token
        else:
            text = str(token) if isinstance(token, bool) else said[f"explicit_{word}"]
            said |= {f"explicit_{word}": True, f"{word}_token": text}
    return said


def as_policies(said: dict[str, Any]) -> Policies:
    """Those of `said` that `Policies` has."""
    return Policies(**{key: said[key] for key in said.keys() & Policies.__pydantic_fields__})


def policies_of(parameter: Parameter, of_cab: dict[str, Any]) -> dict[str, Any]:
    """Each policy, from the parameter if it sets it, and else from the cab."""
    return of_cab | _read(parameter.entry.at("policies"), parameter.native)


def spelling(
    parameter: Parameter, field: str, of_cab: dict[str, Any], skip: bool = False
) -> dict[str, Any]:
    """The attributes of a `ParamMeta` that say how an input is written on the command line."""
    own = policies_of(parameter, of_cab)
    if skip or (parameter.implicit is not None and own.get("skip_implicits")):
        own["skip"] = True
    said = {key: own.get(key, False) for key in ("positional", "positional_head")}
    if own.get("repeat") == "list" != of_cab.get("repeat"):
        said["repeat_as_tokens"] = True
        own["repeat"] = of_cab.get("repeat")
    name = parameter.entry.at("nom_de_guerre").text()
    if name and not parameter.native and any(old in name for old in own.get("replace", ())):
        own["replace"] = {}
    said["nom_de_guerre"] = name or (parameter.name if parameter.name != field else None)
    if any(own.get(key) != of_cab.get(key) for key in Policies.__pydantic_fields__):
        said["policies"] = as_policies(own)
    return said


def meta_of(parameter: Parameter, **more: Any) -> ParamMeta:
    """What a parameter says of itself, whether it is an input or an output."""
    entry = parameter.entry
    said: dict[str, Any] = {
        key: entry.at(key).flag() for key in ("nullable", "writable", "must_exist")
    }
    said |= {key: entry.at(key).typed(str) for key in ("string_pattern", "abbreviation")}
    if (family := entry.at("family")).value is not None:
        from shinobi import FamilySpec

        more["family"] = family.model(FamilySpec)
    more.setdefault("write_path", bool(entry.at("write_path").flag()))
    return ParamMeta(
        info=parameter.info, implicit=parameter.implicit, choices=parameter.choices, **said, **more
    )
