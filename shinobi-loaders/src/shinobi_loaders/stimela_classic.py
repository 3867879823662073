"""Cabs in the `parameters.json` format of Stimela classic."""

import json
import re
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from shinobi import Cab, ParamMeta, Policies
from shinobi.exceptions import CabLoadError, unknown
from shinobi.loaders import sanitize_unique
from shinobi.schema.annotations import alternatives
from shinobi.schema.dtypes import dtype_to_type, narrow_choices
from shinobi.schema.modelgen import define_field, model_of
from shinobi.yaml_text import parse_yaml, read_bytes
from shinobi_loaders.cab_files import wranglers_of
from shinobi_loaders.entries import Entry, raising
from shinobi_loaders.parameters import choices_of
from shinobi_loaders.values import coerce, guess

_PAIR = re.compile(rb"(?<!\\)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_KEYS = (
    *("name", "info", "dtype", "default", "required", "choices", "io", "check_io", "mapping"),
    *("delimiter", "positional", "prefix", "deprecated"),
)


def load_file(path: str | Path) -> Cab:
    """The cab of a file. Raises `CabLoadError`."""
    with raising(CabLoadError):
        return _build(read_bytes(Path(path)), str(path))


def loads(text: str) -> Cab:
    """The cab of a file's text. Raises `CabLoadError`."""
    with raising(CabLoadError):
        return _build(text.encode(errors="replace"), "<text>")


def _build(data: bytes, origin: str) -> Cab:
    # JSON is YAML, bar its surrogate pairs, and our reader of that knows lines and has limits.
    data = _PAIR.sub(lambda pair: json.loads(b'"%s"' % pair[0]).encode(), data)
    root = Entry(parse_yaml(data, origin), origin)
    root.refuse_slips("parameters")
    name = root.at("task").text() or root.at("binary").text() or root.at("task").required_text()
    prefix, base = root.at("prefix").text(), root.at("base").text()
    policies = Policies(prefix="--" if prefix is None else prefix.strip())
    fields, metas, seen = {}, {}, dict[str, str]()
    for entry in root.at("parameters").each():
        written = entry.at("name").required_text()
        entry = entry._replace(key=f"parameters.{written}")
        # Published files have repeats and slips, so neither can be an error here.
        if written in seen.values():
            entry.warn("this parameter is given twice; the later one counts")
        for key in [key for key in entry.value if key not in _KEYS]:
            entry.at(key).warn(f"ignored: {unknown('key', key, _KEYS)}")
        with entry.blamed():
            field = sanitize_unique(written, seen)
            fields[field], metas[field] = _parameter(entry, written != field, policies)
    return Cab(
        name=name,
        info=root.at("description").text(),
        command=root.at("binary").text() or name,
        image=base,
        flavour="casa-task" if "casa" in (base or "").lower() else "binary",
        inputs_model=model_of(f"{name}_Inputs", fields),
        outputs_model=model_of(f"{name}_Outputs", {}),
        field_meta=metas,
        policies=policies,
        wranglers=wranglers_of(root.at("wranglers")),
    )


def _parameter(entry: Entry, renamed: bool, policies: Policies) -> tuple[Any, ParamMeta]:
    annotation = _annotation(entry)
    choices = choices_of(entry.at("choices").each(), Any) or None
    info = entry.at("info").text()
    if choices:
        info = f"{info or ''} (choices: {', '.join(map(str, choices))})".lstrip()
    own = {"prefix": entry.at("prefix").text(), "list_sep": entry.at("delimiter").text()}
    by_words = own["list_sep"] == " "
    own = {k: v for k, v in own.items() if v not in (None, " ", getattr(policies, k))}
    is_made = entry.at("io").text() == "output" or entry.at("check_io").flag() is False
    meta = ParamMeta(
        nom_de_guerre=entry.at("mapping").text() or (entry.at("name").text() if renamed else None),
        info=info,
        choices=choices,
        positional=bool(entry.at("positional").flag()),
        repeat_as_tokens=by_words,
        policies=policies.model_copy(update=own) if own else None,
        must_exist=False if is_made else None,
    )
    default = _default(annotation, entry.at("default").value)
    required = bool(entry.at("required").flag())
    return define_field(narrow_choices(annotation, choices), required, default), meta


def _annotation(entry: Entry) -> Any:
    dtypes = entry.at("dtype").texts() or ["str"]
    if entry.at("io").text() == "msfile":
        dtypes = ["MS", *("List[MS]" for each in dtypes if each.lower().startswith("list"))]
    with entry.at("dtype").blamed():
        return reduce(or_, map(dtype_to_type, dtypes))


def _default(annotation: Any, value: Any) -> Any:
    """JSON has types of its own. Only where there is one dtype does that one decide."""
    try:
        return coerce(annotation, value) if len(alternatives(annotation)) == 1 else guess(value)
    except ValueError:
        return guess(value)
