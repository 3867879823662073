"""What a kind of dataset consists of. Plugins offer these through `shinobi_dataset_lifecycle`."""

from collections.abc import Collection, Sequence

from shinobi.plugins import manager


class Lifecycle:
    """The parts of a dataset. This base describes a plain file or directory tree."""

    #: Endings of the paths beside it that belong to it, such as ".flagversions".
    companions: Sequence[str] = ()
    #: Names of files that change on every read. They are saved and restored, never compared.
    volatile: Collection[str] = ()

    def spared_files(self, path: str, columns: Collection[str]) -> Collection[str]:
        """The files that writing only `columns` leaves alone, each as "/name" under `path`."""
        return ()


def lifecycle_of(path: str) -> Lifecycle:
    """That of the last installed plugin which knows the dataset at `path`."""
    found: Lifecycle = manager().hook.shinobi_dataset_lifecycle(path=path)
    return found
