"""The cabs of a scabha document. Each is built only when it is asked for."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shinobi import Cab, DatasetAccess
from shinobi.exceptions import CabLoadError, ParameterError
from shinobi.plugins import offers
from shinobi.wranglers import compile_rules
from shinobi.yaml_text import Section, YamlError
from shinobi_loaders import parameters, policies
from shinobi_loaders.composition import Document
from shinobi_loaders.entries import DocumentError, Entry, raising
from shinobi_loaders.environments import backend_of, image_of
from shinobi_loaders.includes import PackageFinder, finder
from shinobi_loaders.neighbours import cab_files, configurations
from shinobi_loaders.sections import merge
from shinobi_loaders.signature import Signature
from shinobi_loaders.values import guess

# These mirror the fields of `Cab`, and scabha doesn't have them.
_NATIVE_KEYS = (
    *("cache", "sandbox", "harvest", "scratch", "dataset_accesses", "derived_reads"),
    *("input_patterns", "output_patterns"),
)
_KEYS = (
    *("command", "args", "flavour", "image", "info", "inputs", "outputs", "defaults", "policies"),
    *("management", "backend", "dynamic_schema", "name", "extra_info", "parameter_passing"),
    *("dynamic_inputs", "dynamic_outputs", *_NATIVE_KEYS),
)


class CabFile(Mapping[str, Cab]):
    """`source` is a path, or the text itself. Everything here may raise CabLoadError.

    With `native` its cabs were written for shinobi, and follow its defaults and not Stimela's.
    """

    def __init__(
        self,
        source: Path | str,
        find: PackageFinder,
        images: Mapping[str, str] | None = None,
        native: bool = False,
    ) -> None:
        self._images, self._native = images or {}, native
        with raising(CabLoadError):
            self._document = Document(source, find)
            root = self._document.root
            root.refuse_slips("cabs")
            self._cabs = root.at("cabs")._replace(value=self._document.expanded(root.at("cabs")))

    def __iter__(self) -> Iterator[str]:
        return iter(self._cabs.section())

    def __len__(self) -> int:
        return len(self._cabs.value)

    def __contains__(self, name: object) -> bool:
        return name in self._cabs.value

    def __getitem__(self, name: str) -> Cab:
        if name not in self:
            raise KeyError(name)
        with raising(CabLoadError), self._document.allowance.on_loan():
            return self._build(name)

    def summary(self, name: str) -> str:
        """A cab's `info`, without building the cab."""
        with raising(CabLoadError):
            cab = self._cabs.at(name)
            return cab._replace(value=self._document.expanded(cab)).at("info").text() or ""

    def build_all(self) -> tuple[dict[str, Cab], list[str]]:
        """The cabs that can be built, and what is wrong with each of the others."""
        cabs, problems = {}, []
        with raising(CabLoadError):
            for key, entry in self._document.root.items():
                if key != "cabs":
                    self._document.resolved(entry)
            for name in self:
                try:
                    cabs[name] = self._build(name)
                except DocumentError as error:
                    problems.append(str(error))
        return cabs, problems

    def _build(self, name: str) -> Cab:
        cab = self._document.resolved(self._cabs.at(name))
        cab.only(_KEYS, foreign=True)
        native = self._native or _has_native_keys(cab)
        cab = self._with_dynamic_schema(cab if "command" in cab.section() else self._amended(cab))
        management = _management(cab.at("management"))
        rules = compile_rules(management["wranglers"])
        wrangled = {output for rule in rules for each in rule.actions for output in each.outputs}
        signature = Signature(cab, self._document, native, wrangled)
        flavour = _flavour(cab.at("flavour"))
        try:
            backend = backend_of(cab.at("backend"), signature.resolver)
        except ParameterError as error:
            raise DocumentError(str(error)) from None
        with cab.blamed():
            return Cab(
                name=name,
                info=cab.at("info").text(),
                command=cab.at("command").required_text(),
                args=cab.at("args").texts(),
                image=image_of(
                    cab.at("image"), self._images, lambda: self._default_image(flavour["flavour"])
                ),
                **signature.declaration(name),
                **flavour | management | backend | _declarations(cab),
            )

    def _amended(self, cab: Entry) -> Entry:
        """A cab with no command changes cult-cargo's cab of that name, as it would in Stimela."""
        document = self._document
        for file in cab_files(library) if (library := document.find("cultcargo")) else ():
            with suppress(LookupError, YamlError):
                base = Document(file, document.find, alone=True).setting(cab.key).value
                return cab._replace(value=merge(base, cab.value, document.allowance))
        return cab

    def _with_dynamic_schema(self, cab: Entry) -> Entry:
        entry = cab.at("dynamic_schema")
        if (function := entry.text()) is None:
            return cab
        if (path := offers("shinobi_dynamic_schemas").get(function)) is None:
            entry.warn(
                f"{function} is never run, and no plugin offers an equivalent, so the cab has"
                " only its static inputs and outputs"
            )
            return cab
        # The function's package is, failing all else, where the file that names it is.
        beside = finder({function.partition(".")[0]: Path(entry.place).parent})
        stand_in = Document(Path(path), lambda name: self._document.find(name) or beside(name))
        added = stand_in.resolved(stand_in.root.at("cab")).section()
        return cab._replace(value=merge(cab.value, added, self._document.allowance))

    def _default_image(self, flavour: str) -> Entry:
        """What the library's `stimela.conf` gives a cab that is code."""
        kind = "casa" if flavour == "casa-task" else "python"
        path, find = self._document.path, self._document.find
        for file in () if flavour == "binary" else configurations(path, find):
            with suppress(LookupError):
                return Document(file, find, alone=True).setting(f"images.default-{kind}")
        return Entry(None, "")


def _has_native_keys(cab: Entry) -> bool:
    if cab.section().keys() & _NATIVE_KEYS or cab.at("policies").section().keys() & policies.NATIVE:
        return True
    found = (
        each for side in ("inputs", "outputs") for _, each in parameters.flattened(cab.at(side))
    )
    return any(isinstance(e.value, Section) and e.value.keys() & parameters.NATIVE for e in found)


def _flavour(entry: Entry) -> dict[str, Any]:
    if not isinstance(entry.value, Section):
        return {"flavour": entry.text() or "binary"}
    options = {key: guess(each.value) for key, each in entry.items() if key != "kind"}
    return {"flavour": entry.at("kind").text() or "binary", "flavour_options": options}


def _management(entry: Entry) -> dict[str, Any]:
    entry.only(("wranglers", "environment", "cleanup"))
    variables = entry.at("environment").items()
    environment = {name: each.text() or "" for name, each in variables}
    return {"wranglers": wranglers_of(entry.at("wranglers")), "env": environment}


def wranglers_of(entry: Entry) -> dict[str, list[str]]:
    """The wranglers in a mapping, each of them checked."""
    wranglers = {}
    for regex, actions in entry.items():
        wranglers[regex] = actions.texts()
        with actions._replace(key=entry.key).blamed():
            compile_rules({regex: wranglers[regex]})
    return wranglers


def _declarations(cab: Entry) -> dict[str, Any]:
    """The keys that mirror those of `Scope`."""
    said: dict[str, Any] = {key: cab.at(key).flag() for key in ("cache", "sandbox")}
    said |= {key: cab.at(key).texts() for key in ("harvest", "scratch")}
    accesses = cab.at("dataset_accesses").each()
    said["dataset_accesses"] = [each.model(DatasetAccess) for each in accesses]
    if reads := dict(cab.at("derived_reads").items()):
        from shinobi import DerivedRead

        said["derived_reads"] = {name: each.model(DerivedRead) for name, each in reads.items()}
    return said
