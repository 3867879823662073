"""Export and materialise, beside xarray-ms's own conversion to Zarr.

Run: python benchmarks/states.py [--megabytes 500 5000] [--rounds 3]. It needs about three times
the largest size free in TMPDIR.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import HERE, environment, heading, measure, race, report

# As its manual has it, with our chunks, and without the one array that we don't make.
CONVERT = """
import xarray
options = {"chunks": {"time": 10}, "drop_variables": ["SIGMA_SPECTRUM"]}
xarray.open_datatree("obs.ms", engine="xarray-ms:msv2", **options).to_zarr("obs.zarr")
"""
MEGABYTES_PER_DUMP = 1.266
MEMORY_GOAL = 500


def compare(tools, peer, scratch, megabytes, rounds):
    simulate = [tools / "python", HERE.parent / "examples/selfcal/simulate.py", "obs.ms", "t.json"]
    dumps = str(round(megabytes / MEGABYTES_PER_DUMP))
    shape = ["--antennas", "28", "--channels", "64", "--dumps", dumps, "--rfi", "0.0001"]
    subprocess.run([*simulate, *shape], cwd=scratch, check=True)
    state = [tools / "ninja", "state", "--store", "store"]

    def stored():
        return json.loads(subprocess.check_output([*state, "list", "--json"], cwd=scratch))[0]

    def timed(*command, after=()):
        subprocess.run(["sync"], check=True)
        timing = measure(command, scratch)
        for name in after:
            shutil.rmtree(scratch / name)
        return timing

    def export():
        shutil.rmtree(scratch / "store", ignore_errors=True)
        return timed(*state, "export", "obs.ms")

    exported, converted, made = race(
        export,
        lambda: timed(peer / "python", "-c", CONVERT, after=["obs.zarr"]),
        lambda: timed(*state, "materialize", stored()["state_id"], "new.ms", after=["new.ms"]),
        rounds=rounds,
    )
    size = sum(path.stat().st_size for path in (scratch / "obs.ms").rglob("*"))
    report(f"export of a {size / 1e6:.0f} MB MS", exported.seconds, converted.seconds, 1)
    peaks = [each.megabytes * 2**20 / 1e6 for each in (exported, converted, made)]
    met = [f"{MEMORY_GOAL} MB, {'met' if peak < MEMORY_GOAL else 'MISSED'}" for peak in peaks]
    print(f"| its peak memory | {peaks[0]:.0f} MB | {peaks[1]:.0f} MB | | {met[0]} |")
    print(f"| its state, in sizes of the MS | {stored()['size'] / size:.2f} | | | |")
    print(f"| materialise | {made.seconds:.3f} s | | | |")
    print(f"| its peak memory | {peaks[2]:.0f} MB | | | {met[2]} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[500, 5000])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    packages = [HERE.parent / "shinobi-core", f"{HERE.parent}/shinobi-msv2[states]"]
    bin_directory = environment("states", *packages, refresh=True)
    peer = environment("xarray-ms", "xarray-ms==0.5.13", "zarr", "dask[array]")
    heading("xarray-ms")
    for each in options.megabytes:
        with tempfile.TemporaryDirectory() as temporary:
            compare(bin_directory, peer, Path(temporary), each, options.rounds)
