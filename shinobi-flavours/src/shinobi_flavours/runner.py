# The program of `python -c`, for any Python 3. Its arguments are one JSON job, in pieces.
def _run() -> None:
    import importlib
    import json
    import os
    import sys

    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)  # type: ignore

    # With the default since 3.14, a pool's workers can't find functions that the code defines.
    if sys.version_info >= (3, 14):
        import multiprocessing

        multiprocessing.set_start_method("fork")

    job, names = json.loads("".join(sys.argv[1:])), globals()
    del sys.argv[1:]
    names.update(job["variables"])
    for label, code in job["before"]:
        exec(compile(code, "<" + label + ">", "exec"), names)
    results = names
    if "function" in job:
        module, _, name = job["function"].rpartition(".")
        function = getattr(importlib.import_module(module), name)
        if "click" in sys.modules and isinstance(function, sys.modules["click"].Command):
            function = function.callback
        result = function(**job["keywords"])
        results = (result or {}) if job["spread"] else dict.fromkeys(job["outputs"], result)
    for name, output in job["outputs"].items():
        if name in results:
            text = json.dumps(results[name], default=plain).replace("#", r"\u0023")
            if len(text) > job["limit"]:
                sys.exit("the output " + name + " is too large; write it to a file")
            print(job["mark"], output, text, file=sys.__stdout__, flush=True)
    for label, code in job["after"]:
        exec(compile(code, "<" + label + ">", "exec"), names)


_run()
