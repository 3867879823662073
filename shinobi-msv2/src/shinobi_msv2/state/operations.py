"""The steps of each operation that reads or writes data: claim, stage, check, publish."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from shinobi.echo import say
from shinobi_msv2.closure import DatasetClosure
from shinobi_msv2.inspection import inspect_dataset
from shinobi_msv2.state import exact, precision
from shinobi_msv2.state.attempts import Attempt, attempting
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.guards import Guard, guarded, stamps_of
from shinobi_msv2.state.policy import PrecisionPolicy
from shinobi_msv2.state.records import (
    DerivedRepresentation,
    Inventory,
    LogicalState,
    StateError,
    StateProvenance,
    StateRepresentation,
    damaged,
)
from shinobi_msv2.state.shelf import MSV4, Entry, M, Shelf, id_of, inventory_of, short
from shinobi_msv2.state.shell import open_table

State = Entry[StateRepresentation]
Derived = Entry[DerivedRepresentation]
_LIBRARIES = ("shinobi-msv2", "python-casacore", "numcodecs", "zarr", "xarray", "xarray-ms")


@contextmanager
def operating(work: str, store: Path, records: Path) -> Iterator["Operations"]:
    """`work` follows "can't" in the message of a failure."""
    try:
        with guarded() as guard:
            yield Operations(guard, store, records)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        raise StateError("io", f"can't {work}: {where}{error.strerror or error}") from None
    except (RuntimeError, UnicodeDecodeError) as error:
        # These are how casacore reports everything.
        raise StateError("table", f"can't {work}: {' '.join(str(error).split())}") from None


class Operations:
    """Does one. Afterwards, `record` is the file of its attempt, if it made one."""

    def __init__(self, guard: Guard, store: Path, records: Path) -> None:
        self._guard, self._store, self._records = guard, store, records
        self._meters = guard.keeper.meter
        self.record: Path | None = None

    @contextmanager
    def _attempt(self, operation: str, beside: Path, **fields: Any) -> Iterator[Attempt]:
        fields.update(operation=operation, store=self._store)
        with attempting(self._records, beside, **fields) as attempt:
            self.record = attempt.file
            yield attempt

    def _tally(self, work: str, state: LogicalState, size: int) -> exact.Tally:
        return exact.Tally(state.rows, self._meters(f"{work} {short(state.state_id)}", size), size)

    def export(
        self,
        source: str | Path,
        shelf: Shelf[StateRepresentation],
        profile: LosslessProfile,
        block_rows: int | None,
    ) -> State:
        """A state that is there already, with these settings and undamaged, is not stored again."""
        root = Path(os.path.realpath(source))
        closure = self._guard.claim_whole(root, source)
        with self._attempt("export", shelf.directory, source=root) as attempt:
            content, size, capture = self._capture(source, closure, attempt, profile, block_rows)
            state_id, settings = content.state_id(), (profile, block_rows)
            if twin := self._twin(
                shelf, state_id, lambda m: (m.lossless_profile, m.block_rows) == settings
            ):
                attempt.advance("validating", **_outcome(twin, state_id, "already-stored"))
                return twin
            observation = inspect_dataset(root)
            state = LogicalState(
                state_id=state_id,
                structural_profile=observation.expected.profile,
                closure_profile=closure.profile,
                rows=content.rows,
                views=content.views,
            )
            attempt.advance("validating", state_id=state_id)
            tally = self._tally("reading back", state, size)
            found = exact.stored_content(attempt.result, state, attempt.record.stage, tally)
            if found.state_id() != state_id:
                problem = f"{content.difference(found)} of {source} doesn't read back as it was"
                raise StateError("not-exact", f"{problem}, so nothing was stored")
            manifest = StateRepresentation(
                logical=state,
                source=root,
                source_size=size,
                observation=observation,
                lossless_profile=profile,
                block_rows=block_rows,
                export_warnings=(*capture.warnings, *capture.remarks),
                **self._particulars(attempt, capture.inventory()),
            )
            return _shelve(shelf, manifest, state_id, attempt, as_private_as=root)

    def _capture(
        self,
        source: str | Path,
        closure: DatasetClosure,
        attempt: Attempt,
        profile: LosslessProfile,
        block_rows: int | None,
    ) -> tuple[exact.Content, int, exact.Capture]:
        before = stamps_of(closure)
        size = sum(entry.size for entry in before.values())
        attempt.result.mkdir()
        try:
            with open_table(closure.resources[0].path) as main:
                tally = exact.Tally(main.nrows(), self._meters(f"exporting {source}", size), size)
                capture = exact.Capture(main, attempt.result, attempt.record.stage, tally)
                content = capture.run(profile, block_rows)
        except RuntimeError:
            if stamps_of(closure) == before:
                raise
        if stamps_of(closure) != before:
            problem = f"{source} changed while it was being read, so nothing was stored"
            raise StateError("source-changed", f"{problem}; try again when nothing is writing it")
        for warning in capture.warnings:
            say(f"warning: {warning}")
        return content, size, capture

    def _twin(self, shelf: Shelf[M], identity: str, fits: Callable[[M], bool]) -> Entry[M] | None:
        for entry in reversed(shelf.entries(identity, spoilt=[])):
            if fits(entry.manifest):
                try:
                    entry.check_files(self._meters)
                    return entry
                except StateError as error:
                    say(f"warning: {error.details['path']} is damaged; storing anew")
        return None

    def _particulars(self, attempt: Attempt, known: Inventory) -> dict[str, Any]:
        versions = {}
        for name in _LIBRARIES:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        return {
            "versions": versions,
            "captured_at": datetime.now(UTC),
            "capture_attempt": attempt.record.attempt_id,
            "files": known | inventory_of(attempt.result, self._meters, known),
        }

    def verify(self, entry: State) -> None:
        """Writes nothing in the store."""
        entry.check_files(self._meters)
        state = entry.manifest.logical
        tally = self._tally("verifying", state, entry.manifest.source_size)
        with tempfile.TemporaryDirectory(prefix="shinobi-state-") as scratch:
            found = exact.stored_content(entry.folder, state, Path(scratch), tally)
        if found.state_id() != state.state_id:
            raise damaged(entry.folder, "it doesn't decode to the state that it is named for")

    def materialize(self, entry: State, target: Path) -> None:
        """The new table is closed, opened again and hashed before it gets its name."""
        state, size = entry.manifest.logical, entry.manifest.source_size
        self._guard.claim([target], writes=True)
        entry.check_files(self._meters)
        ids = {"state_id": state.state_id, "representation_id": entry.manifest.representation_id}
        with self._attempt("materialize", target.parent, destination=target, **ids) as attempt:
            made = attempt.result
            exact.rebuild(entry.folder, state, made, self._tally("materializing", state, size))
            attempt.advance("validating")
            found = exact.content_of(made, entry.folder, self._tally("checking", state, size))
            if found.state_id() != state.state_id:
                problem = f"what was written is not the state {short(state.state_id)}"
                advice = f"see: ninja state verify {short(state.state_id)}"
                raise StateError("not-exact", f"{problem}, so {target} was not made; {advice}")
            _make_as_private(made, entry.folder)
            attempt.publish(target, **_outcome(entry, state.state_id, "selected-representation"))

    def derive(
        self, parent: State, policy: PrecisionPolicy, shelf: Shelf[DerivedRepresentation]
    ) -> Derived:
        """Nothing is kept unless every number is within the tolerances."""
        state_id, representation_id = parent.manifest.state_id, parent.manifest.representation_id
        derived_id = id_of(f"{state_id} {representation_id} {policy.model_dump_json()}".encode())
        self.verify(parent)
        original = parent.folder / MSV4
        precision.chosen_arrays(original, policy)
        if twin := self._twin(shelf, derived_id, lambda _: True):
            return twin
        with self._attempt("derive", shelf.directory, state_id=state_id) as attempt:
            precision.derive(original, rounded := attempt.result / MSV4, policy, self._meters)
            attempt.advance("validating")
            manifest = DerivedRepresentation(
                derived_id=derived_id,
                parent_state_id=state_id,
                parent_representation_id=representation_id,
                policy=policy,
                max_errors=precision.largest_errors(original, rounded, policy, self._meters),
                **self._particulars(attempt, {}),
            )
            return _shelve(shelf, manifest, state_id, attempt, as_private_as=parent.folder)

    def verify_derived(self, entry: Derived, parent: State) -> None:
        """What wasn't rounded must be the parent's, byte for byte."""
        entry.check_files(self._meters)
        parent.check_files(self._meters)
        original, rounded, manifest = parent.folder / MSV4, entry.folder / MSV4, entry.manifest
        errors = precision.largest_errors(original, rounded, manifest.policy, self._meters)
        for name, file in parent.manifest.files.items():
            top, _, inner = name.partition("/")
            if (
                top == MSV4
                and precision.is_kept(inner, errors)
                and manifest.files.get(name) != file
            ):
                raise damaged(entry.folder / name, "it differs from the parent state's")


def _make_as_private(path: Path, model: Path) -> None:
    path.chmod(path.stat().st_mode & (model.stat().st_mode | ~0o077))


def _outcome(entry: Entry[Any], state_id: str, decision: Any) -> dict[str, Any]:
    is_exact = isinstance(entry.manifest, StateRepresentation)
    ids = {"state_id": state_id, "representation_id": entry.manifest.representation_id}
    provenance = StateProvenance(
        **ids,
        producer_versions=entry.manifest.versions,
        actual_fidelity="exact-logical" if is_exact else "approximate",
        cache_decision=decision,
        evidence=("physical-inventory", "native-logical-id" if is_exact else "tolerances"),
    )
    return {**ids, "provenance": provenance}


def _shelve(
    shelf: Shelf[M], manifest: M, state_id: str, attempt: Attempt, as_private_as: Path
) -> Entry[M]:
    entry = shelf.seal(attempt.result, manifest)
    _make_as_private(attempt.result, as_private_as)
    attempt.publish(entry.folder, **_outcome(entry, state_id, "stored"))
    return entry
