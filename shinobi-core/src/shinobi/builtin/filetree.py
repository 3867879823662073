"""The built-in lifecycle: any file or directory, with casacore's conventions."""

from shinobi.lifecycle import Lifecycle


class FileTree(Lifecycle):
    """`table.lock` holds the row count, so a restore without it would open the wrong rows."""

    companions = (".flagversions",)
    volatile = frozenset({"table.lock"})


FILE_TREE = FileTree()
