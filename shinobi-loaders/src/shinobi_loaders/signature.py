"""A cab's inputs and outputs: their models, their metadata and their formulas."""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from shinobi import Mutability, ParamMeta, ParamPattern, ParamSegment
from shinobi.exceptions import unknown
from shinobi.loaders import merge_field_meta, sanitize_unique
from shinobi.schema.annotations import holds_paths
from shinobi.schema.modelgen import model_of
from shinobi.schema.params import NO_META
from shinobi_loaders.composition import Document
from shinobi_loaders.entries import Entry
from shinobi_loaders.parameters import Parameter, flattened
from shinobi_loaders.policies import as_policies, cab_policies, meta_of, policies_of, spelling
from shinobi_loaders.resolver import CabResolver, Formula, Products, Terms
from shinobi_loaders.values import guess

_PATH_POLICIES = ("mkdir_parent", "access_parent", "write_parent", "remove_if_exists")


class Signature:
    """Reads the parameters of `cab`. `wrangled` are the outputs that its wranglers give."""

    def __init__(self, cab: Entry, document: Document, native: bool, wrangled: set[str]) -> None:
        self.native, self.wrangled = native, wrangled
        self.policies = cab_policies(cab.at("policies"), native)
        self.resolver = CabResolver(document, native=native)
        self.inputs: dict[str, Any] = {}
        self.outputs: dict[str, Any] = {}
        self.meta: dict[str, ParamMeta] = {}
        self.mutability: dict[str, Mutability] = {}
        self._defaults = dict(self._cab_defaults(cab.at("defaults"), ""))
        for side, add in (("inputs", self._add_input), ("outputs", self._add_output)):
            seen: dict[str, str] = {}
            for name, entry in flattened(cab.at(side)):
                if name in seen.values():
                    raise entry.error(f"the parameter {name!r} is given twice")
                with entry.blamed():
                    field = self.resolver.fields[name] = sanitize_unique(name, seen)
                    add(field, Parameter(name, entry, native))
        self.input_patterns = [self._pattern(each) for each in cab.at("input_patterns").each()]
        self.output_patterns = [self._pattern(each) for each in cab.at("output_patterns").each()]
        for entry in cab.at("dynamic_inputs").each():
            self._add_terms(entry)
        for entry in cab.at("dynamic_outputs").each():
            self._add_products(entry)
        for name, entry in self._defaults.items():
            if name not in self.resolver.fields and not isinstance(entry.value, dict):
                if not any(name.startswith(f"{each}.") for each in self.resolver.fields):
                    raise entry.error(unknown("parameter", name, self.resolver.fields))

    def declaration(self, name: str) -> dict[str, Any]:
        """The arguments of `Cab` that describe its parameters."""
        return {
            "inputs_model": _model(f"{name}_Inputs", self.inputs, self.input_patterns),
            "outputs_model": _model(f"{name}_Outputs", self.outputs, self.output_patterns),
            "field_meta": {field: meta for field, meta in self.meta.items() if meta != NO_META},
            "input_mutability": self.mutability,
            "input_patterns": self.input_patterns,
            "output_patterns": self.output_patterns,
            "policies": as_policies(self.policies),
            "resolver": self.resolver,
        }

    def _cab_defaults(self, section: Entry, prefix: str) -> list[tuple[str, Entry]]:
        """Each value under its dotted name. A mapping may be a section, or a Dict's value."""
        found = []
        for key, entry in section.items():
            found.append((prefix + key, entry))
            if isinstance(entry.value, dict):
                found += self._cab_defaults(entry, f"{prefix}{key}.")
        return found

    def _default(self, parameter: Parameter) -> tuple[Any, Formula | None]:
        """The field's default, and the formula for its value if that needs one."""
        entry, default, fallback = parameter.entry.at("default"), parameter.default, None
        if parameter.name in self._defaults:
            entry, fallback = self._defaults[parameter.name], default
            default = parameter.value_of(entry)
        source = default
        if is_implicit := parameter.implicit is not None:
            entry, source, fallback = parameter.entry.at("implicit"), parameter.implicit, default
        if not parameter.is_formula(source):
            return default, None
        fallback = None if parameter.is_formula(fallback) else fallback
        return default, Formula(source, str(entry), is_implicit, parameter.required, fallback)

    def _add_input(self, field: str, parameter: Parameter, skip: bool = False, **meta: Any) -> None:
        default, formula = self._default(parameter)
        if formula:
            self.resolver.input_formulas[field] = formula
        required = parameter.required and parameter.implicit is None and field not in self.wrangled
        self.inputs[field] = parameter.field(default, required)
        said = spelling(parameter, field, self.policies, skip)
        if said["nom_de_guerre"] not in (None, parameter.name) and parameter.name != field:
            hints = self.inputs[field][1].json_schema_extra or {}
            self.inputs[field][1].json_schema_extra = hints | {"spelling": parameter.name}
        self.meta[field] = meta_of(parameter, **said, **meta)
        if parameter.entry.at("mutable").flag():
            self.mutability[field] = Mutability.MUTABLE

    def _add_output(self, field: str, parameter: Parameter) -> None:
        entry = parameter.entry
        default, formula = self._default(parameter)
        if field not in self.inputs and self._add_named_output(field, parameter):
            default = None
        else:
            if formula:
                self.resolver.output_formulas[field] = formula
                self.resolver.has_globs |= formula.has_glob
            renamed = parameter.name != field and field not in self.inputs
            meta = meta_of(parameter, nom_de_guerre=parameter.name if renamed else None)
            self.meta = merge_field_meta(self.meta, {field: meta})
        must_exist = entry.at("must_exist").flag()
        if must_exist:
            self.resolver.promised.append(field)
        self.outputs[field] = parameter.field(
            default, parameter.required and must_exist is not False
        )
        if entry.at("mkdir").flag() and "directory" in parameter.dtype.lower():
            self.meta[field] = self.meta[field].model_copy(update={"mkdir": True})

    def _add_named_output(self, field: str, parameter: Parameter) -> bool:
        """Make an input too of an output that the caller names, or that the tool is told of."""
        implicit, policies = parameter.implicit, policies_of(parameter, self.policies)
        is_path, is_new = holds_paths(parameter.annotation), _is_written_anew(parameter)
        told = policies.get("skip") is False
        if implicit is None:
            wanted, told = is_path, told or parameter.is_single_path
        else:
            told = told or policies.get("skip_implicits") is False
            # As an input, it counts as changed in place, and is never moved out of the way.
            wanted = is_path and not (is_new or self.native or "GLOB" in str(implicit))
        if wanted or told:
            self._add_input(field, parameter, not told, write_path=is_path and is_new)
        return wanted or told

    def _attributes(self, section: Entry) -> dict[str, tuple[Parameter, ParamMeta]]:
        """The known parts of dynamic names. Having no field, they keep their dtype."""
        found = {}
        for name, entry in flattened(section):
            parameter = Parameter(name, entry, self.native)
            said = spelling(parameter, name, self.policies)
            dtype = parameter.entry.at("dtype").text()
            if parameter.is_strict:
                raise entry.error("a strict dataset needs a fixed name")
            found[name] = parameter, meta_of(parameter, dtype=dtype, **said)
        return found

    def _pattern(self, entry: Entry) -> ParamPattern:
        entry.only(("separator", "segments"))
        segments = []
        for segment in entry.at("segments").each():
            segment.only(("regex", "attrs"))
            attrs = {n: meta for n, (_, meta) in self._attributes(segment.at("attrs")).items()}
            with segment.blamed():
                segments.append(ParamSegment(regex=segment.at("regex").text(), attrs=attrs or None))
        separator = entry.at("separator").text()
        with entry.blamed():
            return ParamPattern(
                separator="." if separator is None else separator, segments=segments
            )

    def _add_terms(self, entry: Entry) -> None:
        entry.only(("for_each", "lower_case", "inputs"))
        fields, source = self.resolver.fields, entry.at("for_each")
        if (name := source.required_text()) not in fields:
            raise source.error(unknown("input", name, fields))
        attributes = self._attributes(entry.at("inputs"))
        for parameter, _ in attributes.values():
            if parameter.is_formula(parameter.default) or parameter.implicit is not None:
                raise parameter.entry.error("a dynamic input can have only a plain default")
        attrs = {
            n: meta.model_copy(update={"dtype": p.dtype}) for n, (p, meta) in attributes.items()
        }
        sections = {re.escape(each.partition(".")[0]) for each in fields if "." in each}
        term = rf"(?!(?:{'|'.join(sorted(sections))})\.)[\w-]+"
        pattern = ParamPattern(segments=[ParamSegment(regex=term), ParamSegment(attrs=attrs)])
        defaults = {n: parameter.default for n, (parameter, _) in attributes.items()}
        self.input_patterns.append(pattern)
        lower_case = bool(entry.at("lower_case").flag())
        self.resolver.terms.append(Terms(fields[name], lower_case, pattern, defaults))

    def _add_products(self, entry: Entry) -> None:
        keys = ("name", "implicit", "must_exist", "accept_existing")
        entry.only(("for_each", *keys))
        if not self.output_patterns:
            raise entry.error("needs output_patterns, which say what names a recipe may ask for")
        for key in ("name", "implicit"):
            entry.at(key).required_text()
        variables = {name: _formula(each) for name, each in entry.at("for_each").items()}
        rest = (_formula(entry.at(key)) for key in keys)
        self.resolver.products.append(Products(variables, *rest))
        self.resolver.has_globs |= self.resolver.products[-1].path.has_glob
        self.resolver.product_names = self.output_patterns
        # So that they are paths again when they come back from the cache.
        self.outputs["__pydantic_extra__"] = dict[str, Path | list[Path]], Field(init=False)


def _is_written_anew(parameter: Parameter) -> bool:
    """A file is. A table or a directory may be added to, as by CASA's concat."""
    entry = parameter.entry
    entry.at("path_policies").only(_PATH_POLICIES)
    marks = [each.at("remove_if_exists") for each in (entry, entry.at("path_policies"))]
    is_marked = any(mark.flag() for mark in (*marks, entry.at("write_path")))
    return is_marked or bool(re.search("(?i)File|FITS", parameter.dtype))


def _formula(entry: Entry) -> Formula:
    return Formula(guess(entry.value), str(entry))


def _model(name: str, fields: dict[str, Any], patterns: list[ParamPattern]) -> type[BaseModel]:
    return model_of(name, fields, extra="allow" if patterns else "ignore")
