"""Which snapshots may go, and when."""

from collections.abc import Collection

from shinobi.config import SnapshotConfig
from shinobi.store.dataset import EDITED, FOUND, Dataset
from shinobi.store.fingerprints import size_of

_REMEMBERED = 200


def reasons_to_keep(dataset: Dataset, running: str | None = None) -> dict[str, str]:
    """The versions whose snapshots are removed only on request, each with the reason.

    The recipe `running` says for itself what it still needs.
    """
    histories, reasons = dataset.histories(), {}
    keep = dataset.ledger.sections["keep"]
    for key, version in dataset.versions().items():
        for recipe, history in histories.items():
            is_open = not history.finished and recipe != running
            if is_open and version.owners.get(recipe) == history.epoch:
                reasons[key] = "an unfinished run needs it"
        is_start = version.step in (FOUND, EDITED) or any(h.base == key for h in histories.values())
        if keep.get(key) == "always":
            reasons[key] = "it was saved before a restore or a recovery"
        elif is_start and keep.get(key) != "run":
            reasons.setdefault(key, "it is the starting data")
    if intent := dataset.state.get("intent"):
        reasons[intent["back_to"]] = "an unfinished write needs it"
    return reasons


def size_limit(dataset: Dataset, settings: SnapshotConfig) -> int:
    """In bytes."""
    if settings.max_size == "auto":
        return max(4 * size_of(dataset.tree), 1 << 30)
    return settings.max_size


def shrink(dataset: Dataset, limit: int, needed: Collection[str]) -> list[str]:
    """Drop snapshots, oldest first, until they fit in `limit` bytes. Returns their versions."""
    dropped = []
    for version in list(dataset.snapshots.saved):
        if dataset.snapshots.size() <= limit and limit:
            break
        if version not in needed:
            drop(dataset, [version])
            dropped.append(version)
    return dropped


def drop(dataset: Dataset, versions: Collection[str]) -> None:
    """Remove these snapshots."""
    if versions:
        dataset.snapshots.drop(versions)
        dataset.update(keep=dict.fromkeys(versions))


def forget_old_versions(dataset: Dataset) -> None:
    """Keep the ledger short."""
    histories = dataset.histories()
    old = {
        key: None
        for key, version in list(dataset.versions().items())[:-_REMEMBERED]
        if key != dataset.head
        and key not in dataset.snapshots.saved
        and not any(version.owners.get(name) == h.epoch for name, h in histories.items())
    }
    if old:
        dataset.update(versions=dict(old))
    dataset.ledger.compact()
