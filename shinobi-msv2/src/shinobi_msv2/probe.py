"""The program that opens tables for `metadata`: a path on each line in, a JSON object out."""

import gc
import hashlib
import json
import os
import resource
import sys
from contextlib import suppress
from typing import Any

_LINK = "Table: "
_ROOM = 512 << 20


def _limit_memory(path: str) -> None:
    """A corrupt length in a table can ask for many gigabytes, which no table of its size needs."""
    with open("/proc/self/statm") as status, os.scandir(path) as entries:
        used = int(status.read().split()[0]) * resource.getpagesize()
        wanted = used + _ROOM + 2 * sum(e.stat().st_size for e in entries if e.is_file())
    most = resource.getrlimit(resource.RLIMIT_AS)[1]
    resource.setrlimit(resource.RLIMIT_AS, (wanted if most < 0 else min(wanted, most), most))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def describe(path: str) -> dict[str, Any]:
    """No cell is read, and no lock is waited for."""
    from casacore.tables import table

    with suppress(OSError):
        _limit_memory(path)
    with table(path, ack=False, lockoptions="usernoread") as opened:
        keywords = opened.getkeywords()
        texts = {name: value for name, value in keywords.items() if isinstance(value, str)}
        version = keywords.get("MS_VERSION")
        definition = json.dumps(opened.getdesc(), sort_keys=True, default=_plain)
        return {
            "rows": opened.nrows(),
            "columns": sorted(opened.colnames()),
            "keywords": sorted(keywords),
            "links": {n: v.removeprefix(_LINK) for n, v in texts.items() if v.startswith(_LINK)},
            "parts": [part for part in opened.partnames() if part != opened.name()],
            "managers": [
                (each["SEQNR"], each["TYPE"], list(each["COLUMNS"]))
                for each in opened.getdminfo().values()
            ],
            "definition": hashlib.sha256(definition.encode()).hexdigest()[:32],
            "version": None if version is None else str(version),
        }


def main() -> None:
    """Ends when its input does, and so with the process that started it."""
    answers = os.fdopen(os.dup(1), "w")
    # casacore prints to standard output too.
    os.dup2(2, 1)
    # A run waits for this import, which makes no garbage.
    gc.disable()
    try:
        import casacore.tables  # noqa: F401
    except ImportError as error:
        missing = str(error)
    else:
        missing = ""
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        try:
            answer = {"unavailable": missing} if missing else describe(json.loads(line))
        except Exception as error:
            answer = {"error": " ".join(str(error).split()) or type(error).__name__}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
