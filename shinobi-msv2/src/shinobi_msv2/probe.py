"""The program that opens tables for `metadata`: a path on each line in, a JSON object out."""

import json
import os
import sys
from typing import Any

_LINK = "Table: "


def describe(path: str) -> dict[str, Any]:
    """No cell is read, and no lock is waited for."""
    from casacore.tables import table

    with table(path, ack=False, lockoptions="usernoread") as opened:
        keywords = opened.getkeywords()
        texts = {name: value for name, value in keywords.items() if isinstance(value, str)}
        version = keywords.get("MS_VERSION")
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
            "version": None if version is None else str(version),
        }


def main() -> None:
    """Ends when its input does, and so with the process that started it."""
    answers = os.fdopen(os.dup(1), "w")
    # casacore prints to standard output too.
    os.dup2(2, 1)
    try:
        import casacore.tables  # noqa: F401
    except ImportError as error:
        missing = str(error)
    else:
        missing = ""
    for line in sys.stdin:
        try:
            answer = {"unavailable": missing} if missing else describe(json.loads(line))
        except Exception as error:
            answer = {"error": " ".join(str(error).split()) or type(error).__name__}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
