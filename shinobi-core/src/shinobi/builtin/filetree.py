"""The built-in lifecycle: any file or directory, with casacore's conventions."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Collection

from shinobi.lifecycle import Lifecycle

# In a process of its own, so that casacore's locks and crashes stay out of the run.
_ASK_CASACORE = """
import json, sys
from casacore.tables import table
managers = table(sys.argv[1], ack=False).getdminfo().values()
print(json.dumps({each["SEQNR"]: list(each["COLUMNS"]) for each in managers}))
"""


class FileTree(Lifecycle):
    """`table.lock` holds the row count, so a restore without it would open the wrong rows."""

    companions = (".flagversions",)
    volatile = frozenset({"table.lock"})

    def spared_files(self, path: str, columns: Collection[str]) -> Collection[str]:
        """Those of the storage managers of other columns, if python-casacore is there to ask."""
        asked = subprocess.run([sys.executable, "-c", _ASK_CASACORE, path], capture_output=True)
        if asked.returncode:
            return ()
        managers = json.loads(asked.stdout.splitlines()[-1])
        others = {number for number, held in managers.items() if set(columns).isdisjoint(held)}
        # A tiled manager's table.fN is metadata, rewritten at every flush. Its data is in _TSM.
        files = {name: re.fullmatch(r"table\.f(\d+)_TSM\d+", name) for name in os.listdir(path)}
        return {f"/{name}" for name, match in files.items() if match and match[1] in others}


FILE_TREE = FileTree()
