"""The state store, as its users see it."""

import builtins
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shinobi.store import STORE
from shinobi_msv2.inspection import inspect_dataset
from shinobi_msv2.state import attempts
from shinobi_msv2.state.codecs import LosslessProfile
from shinobi_msv2.state.policy import PrecisionPolicy, policy_in
from shinobi_msv2.state.records import (
    DerivedRepresentation,
    DerivedResult,
    StateAttempt,
    StateError,
    StateRepresentation,
    StateResult,
    given,
)
from shinobi_msv2.state.shelf import MSV4, Entry, M, Shelf, short

if TYPE_CHECKING:
    from shinobi_msv2.state.operations import Operations


class DatasetStateStore:
    """The states in `directory`, which the first export makes.

    `cache_dir` has no effect: an unfinished write is recorded beside its dataset, and found there.
    """

    def __init__(
        self, directory: str | Path = ".shinobi/states", *, cache_dir: str | Path = ".shinobi/cache"
    ) -> None:
        self.directory = Path(os.path.realpath(os.path.expanduser(directory)))
        self._states = Shelf(self.directory / "exact", StateRepresentation, "state")
        self._derived = Shelf(self.directory / "derived", DerivedRepresentation, "derived MSv4")
        self._records = self.directory / "attempts"

    def list(self) -> builtins.list[StateResult]:
        """Every representation of every state, oldest first. No data is read."""
        return [_state_result(entry, verified=False) for entry in _readable(self._states)]

    def verify(self, state_id: str, representation_id: str | None = None) -> StateResult:
        """Check every stored byte, and that they decode to the state of that id."""
        entry = self._states.find(state_id, representation_id)
        with self._operating(f"verify {short(state_id)}") as operations:
            operations.verify(entry)
        return _state_result(entry)

    def export(
        self,
        source: str | Path,
        *,
        block_rows: int | None = None,
        lossless_profile: LosslessProfile | Mapping[str, Any] | None = None,
    ) -> StateResult:
        """Store the Measurement Set at `source`, and check that it reads back the same."""
        profile = given(LosslessProfile, lossless_profile or {}, "the lossless profile")
        if block_rows is not None and (type(block_rows) is not int or block_rows < 1):
            raise _refusal(f"block_rows must be a whole number above 0, not {block_rows!r}")
        if self.directory.is_relative_to(os.path.realpath(source)) and os.path.exists(
            f"{source}/table.dat"
        ):
            raise _refusal(f"the store {self.directory} is inside {source}; keep it elsewhere")
        with ThreadPoolExecutor(1) as meanwhile:
            # So that the process which inspects tables starts while the libraries load.
            meanwhile.submit(inspect_dataset, source)
            operating = self._operating(f"export {source}", converts=True)
        with operating as operations:
            entry = operations.export(source, self._states, profile, block_rows)
        return _state_result(entry, attempt=operations.record)

    def materialize(
        self,
        state_id: str,
        destination: str | Path,
        *,
        representation_id: str | None = None,
        fidelity: str = "exact-logical",
    ) -> StateResult:
        """Make a Measurement Set at `destination`. It appears only once it has been checked."""
        if fidelity != "exact-logical":
            raise _refusal(f"the only fidelity is 'exact-logical', not {fidelity!r}")
        if self._derived.names(state_id) and not self._states.names(state_id):
            raise _refusal(f"{state_id} is approximate; only its parent state can be materialized")
        entry, target = self._states.find(state_id, representation_id), _resolved(destination)
        attempts.refuse_existing(target)
        if not target.parent.is_dir():
            raise StateError("not-found", f"{target.parent} is no directory; make it first")
        if any(target.is_relative_to(shelf.directory) for shelf in (self._states, self._derived)):
            raise _refusal(f"{destination} is inside the store; choose another place")
        # A store that is someone else's can still be used.
        is_ours = os.access(self._records if self._records.exists() else self.directory, os.W_OK)
        records = self._records if is_ours else _records_beside(target)
        with self._operating(f"make {destination}", records) as operations:
            operations.materialize(entry, target)
        return _state_result(entry, destination=target, attempt=operations.record)

    def derive_precision(
        self,
        state_id: str,
        policy: PrecisionPolicy | Mapping[str, Any] | str | Path,
        *,
        representation_id: str | None = None,
    ) -> DerivedResult:
        """Store a copy of a state's MSv4, rounded under `policy`, which may be a file's path."""
        if isinstance(policy, str | Path):
            policy = given(PrecisionPolicy, policy_in(policy), str(policy))
        policy = given(PrecisionPolicy, policy, "the precision policy")
        parent = self._states.find(state_id, representation_id)
        with self._operating(f"derive from {short(state_id)}") as operations:
            entry = operations.derive(parent, policy, self._derived)
        return _derived_result(entry, attempt=operations.record)

    def verify_derived(
        self, derived_id: str, representation_id: str | None = None
    ) -> DerivedResult:
        """Check every stored byte, and every rounded number against the parent state's."""
        entry = self._derived.find(derived_id, representation_id)
        manifest = entry.manifest
        parent = self._states.find(manifest.parent_state_id, manifest.parent_representation_id)
        with self._operating(f"verify {short(derived_id)}") as operations:
            operations.verify_derived(entry, parent)
        return _derived_result(entry)

    def list_derived(self) -> builtins.list[DerivedResult]:
        """Oldest first. No data is read."""
        return [_derived_result(entry, verified=False) for entry in _readable(self._derived)]

    def recover(self, destination: str | Path | None = None) -> builtins.list[StateAttempt]:
        """Settle the operations whose processes died: all, or none if one may still be running.

        With `destination`, only those that were to make it.
        """
        target = None if destination is None else _resolved(destination)
        places = dict.fromkeys(
            [self._records, _records_beside(target) if target else self._records]
        )
        return _recover([each for place in places for each in attempts.unfinished(place, target)])

    def recover_derived(self) -> builtins.list[StateAttempt]:
        """`recover`, for derivations only."""
        found = attempts.unfinished(self._records, None)
        return _recover([each for each in found if each.record.operation == "derive"])

    def _operating(
        self, work: str, records: Path | None = None, *, converts: bool = False
    ) -> "AbstractContextManager[Operations]":
        try:
            from shinobi_msv2.state.operations import operating

            if converts:
                import_module("shinobi_msv2.state.msv4")
        except ImportError as error:
            remedy = "install the MSv4 libraries with: pip install 'shinobi-msv2[states]'"
            raise StateError("missing-library", f"can't {work}: {error}; {remedy}") from None
        return operating(work, self.directory, records or self._records)


def _refusal(problem: str) -> StateError:
    return StateError("invalid-argument", problem)


def _resolved(path: str | Path) -> Path:
    """A link in the last place is not followed: it is something that is already there."""
    above, name = os.path.split(
        os.path.abspath(path) if Path(path).name in ("", "..") else Path(path)
    )
    return Path(os.path.realpath(above), name)


def _records_beside(destination: Path) -> Path:
    return destination.parent / STORE / "states" / "attempts"


def _recover(found: list[attempts.Attempt]) -> list[StateAttempt]:
    from shinobi_msv2.state.guards import guarded

    for attempt in found:
        attempts.require_dead(attempt)
    settled = [attempt.settle("interrupted", "its process died") for attempt in found]
    for record in settled:
        if path := record.source or (record.operation == "materialize" and record.destination):
            with guarded() as guard:
                guard.drop_dead_claims(path)
    return settled


def _readable(shelf: Shelf[M]) -> list[Entry[M]]:
    spoilt: list[StateError] = []
    entries = shelf.entries(spoilt=spoilt)
    for error in spoilt:
        print(f"warning: {error}", file=sys.stderr)
    return entries


def _common(entry: Entry[Any], verified: bool = True, **more: Any) -> dict[str, Any]:
    return more | {
        "representation_id": entry.manifest.representation_id,
        "verified": verified,
        "msv4": entry.folder / MSV4,
        "size": sum(size for size, _ in entry.manifest.files.values()),
        "captured_at": entry.manifest.captured_at,
    }


def _state_result(entry: Entry[StateRepresentation], **more: Any) -> StateResult:
    manifest = entry.manifest
    return StateResult(state_id=manifest.state_id, source=manifest.source, **_common(entry, **more))


def _derived_result(entry: Entry[DerivedRepresentation], **more: Any) -> DerivedResult:
    own = ("derived_id", "parent_state_id", "parent_representation_id", "policy", "max_errors")
    return DerivedResult(**{n: getattr(entry.manifest, n) for n in own}, **_common(entry, **more))
