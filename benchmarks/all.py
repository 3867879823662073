"""The main table of docs/speed.md, which this rewrites. Run: python benchmarks/all.py [PART...]

It takes about a quarter of an hour, and 20 GB of TMPDIR. With parts named, it only prints.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

import workloads
from harness import HERE, LIMIT, measure, race, seconds
from snapshots import large_dataset
from workloads import cold, ninja, snakemake, stimela

PEERS = ("reference", "Stimela", "Snakemake")
# Seconds above which a peer is timed only once.
SLOW = 3
# The least that any such tool must do: load click and pydantic, and start the processes.
BARE_START = "import click, pydantic\nclass Model(pydantic.BaseModel): n: int"
BARE_LOOP = "import subprocess\nfor _ in range(1000): subprocess.run(['/bin/true'])"
BARE_PAIR = """
import shutil, subprocess, sys, threading
def work(numbers, program=shutil.which(sys.argv[1])):
    for n in numbers: subprocess.run([program, f"{n}.txt"])
for first in (0, 1): threading.Thread(target=work, args=[range(first, 1000, 2)]).start()
"""
MANY_RUNS = f"""
import runpy
target = runpy.run_path("{HERE}/recipes.py")["target"]
for _ in range(1000): target()
"""


def verdict(goal, is_met):
    return f"{goal}: {'met' if is_met else '**missed**'}"


def against(work, ours, peers, goal, only=None, rounds=7, floor=None):
    """A row. `peers` are contestants or None; the ratio is to the best, or to the `only` one."""
    first = [peer and peer().seconds for peer in peers]
    quick = [peer for peer, time in zip(peers, first, strict=True) if peer and time < SLOW]
    mine, *again = (t.seconds for t in race(ours, *quick, *filter(None, [floor]), rounds=rounds))
    times = [again.pop(0) if time and time < SLOW else time for time in first]
    ratio = (times[PEERS.index(only)] if only else min(filter(None, times))) / mine
    goal_text = verdict(f"{goal}x the {only or 'best peer'}", ratio >= goal)
    least = f"{seconds(again[0])}, {ratio * mine / again[0]:.1f}x" if floor else ""
    return [work, seconds(mine), *map(seconds, times), f"{ratio:.2f}x", goal_text, least]


def own(work, measured, ratio, limit, also=True):
    goal = verdict(f"at most {limit}x", ratio <= limit and also)
    return [work, measured, *[""] * len(PEERS), f"{ratio:.2f}x", goal, ""]


def bare(ours, code, *arguments):
    return cold(([ours / "python", "-c", code, *arguments], {}, {}))


def everyone(ours, shape, *options):
    theirs = ninja(workloads.reference(), shape), stimela(shape), snakemake(shape)
    return cold(ninja(ours, shape, *options)), [cold(each, LIMIT) for each in theirs]


def start_up(ours, scratch):
    programs = [ours / "ninja", workloads.reference() / "ninja", workloads.stimela_program()]
    helps = [cold(([each, "--help"], {}, {})) for each in (*programs, snakemake("")[0][0])]
    yield against("`ninja --help`", helps[0], helps[1:], 4, "reference", rounds=11)
    floor = bare(ours, BARE_START)
    yield against("one no-op cab", *everyone(ours, "no_op"), 2, "reference", 21, floor)


def steps(ours, scratch):
    chain, peers = everyone(ours, "chain:1000")
    # Snakemake's planner runs out of stack on such a chain.
    floor = bare(ours, f"{BARE_START}\n{BARE_LOOP}")
    yield against("chain of 1,000 steps", chain, [*peers[:2], None], 2.5, "reference", floor=floor)
    parts = bare(ours, BARE_LOOP), cold(ninja(ours, "no_op"))
    mine, loop, start = (t.seconds for t in race(chain, *parts, rounds=7))
    work = f"the same, over a bare loop ({loop:.2f} s) plus start-up ({start:.2f} s)"
    yield own(work, seconds(mine), mine / (loop + start), 1.5)
    touch, true = (bare(ours, BARE_START + BARE_PAIR, program) for program in ("touch", "true"))
    work = "1,000 independent steps that each make a file"
    yield against(work, *everyone(ours, "independent:1000"), 10, floor=touch)
    mine, peers = everyone(ours, "scatter:1000")
    yield against("a scatter of 1,000", mine, [*peers[:2], None], 2, floor=true)


def cache(ours, scratch):
    mine = cold(ninja(ours, "independent:1000", "--cache"))
    cached = ninja(workloads.reference(), "independent:1000", SHINOBI_CACHE__ENABLED="true")
    theirs, snakes = cold(cached, LIMIT), cold(snakemake("independent:1000"), LIMIT)
    yield (row := against("1,000 cached steps: cold", mine, [theirs, None, snakes], 10))
    # One that was stopped has no state to be timed on.
    warm = [
        peer.warm if peer and "over" not in cell else None
        for peer, cell in zip((theirs, None, snakes), row[2:5], strict=True)
    ]
    yield against("the same, with nothing to do", mine.warm, warm, 2)


def output(ours, scratch):
    def lines(programs, count):
        if not (path := scratch / str(count)).exists():
            with open(path, "w") as file:
                file.writelines(
                    f"iteration {n}, scale 0 px: 1.2 mJy at 12,34\n" for n in range(count)
                )
                file.write(f"converged after {count} iterations\n")
        return cold(ninja(programs, "lines", BENCHMARK_LINES=str(path)), LIMIT)

    mine, theirs = lines(ours, 2_000_000), lines(workloads.reference(), 2_000_000)
    peers = [theirs, cold(stimela("lines", scratch / "2000000"), LIMIT), None]
    yield against("2 million lines through a wrangler", mine, peers, 10, "reference", rounds=3)
    small, large = (t.megabytes for t in race(mine, lines(ours, 20_000_000), rounds=1))
    yield own("memory for 20 million, over that for 2", f"{large:.0f} MB", large / small, 1.1)


def growth(ours, scratch):
    def sizes(*options, command="run"):
        return [
            cold(ninja(ours, f"independent:{n}", *options, command=command)) for n in (1000, 10000)
        ]

    runs = sizes()
    reports = [lambda run=run: measure([ours / "ninja", "report"], run.directory) for run in runs]
    for work, pair in {
        "run": runs,
        "dry run": sizes("--dryrun"),
        "compile": sizes(command="compile"),
        "report": reports,
    }.items():
        small, large = race(*pair, rounds=3)
        measured = f"{seconds(large.seconds)}, {large.megabytes:.0f} MB"
        yield own(
            f"10,000 steps over 1,000: {work}",
            measured,
            large.seconds / small.seconds,
            12,
            large.megabytes < 300,
        )


def history(ours, scratch):
    empty, used = (cold(ninja(ours, "chain:5")) for _ in range(2))
    measure([ours / "python", "-c", MANY_RUNS], used.directory, BENCHMARK="chain:5")
    before, after = (t.seconds for t in race(empty, used.warm, rounds=21))
    yield own("a run after 1,000 others, over the first", seconds(after), after / before, 1.2)


def snapshots(ours, scratch):
    found = large_dataset(ours, scratch)
    size = f"{found['size'] / 1e9:.1f} GB"
    for name in ("first snapshot", "restore"):
        work = f"{name} of a {size} MS, over `cp -r` ({found['cp']:.1f} s)"
        yield own(work, seconds(found[name]), found[name] / found["cp"], 1.3)
    work = f"a later snapshot: bytes read, over the changed files' {found['changed'] / 1e6:.0f} MB"
    yield own(work, f"stores {found['stored'] / 1e6:.2f} MB", found["read"] / found["changed"], 1.1)


def main(scratch, chosen):
    tempfile.tempdir = str(scratch)
    ours, lines = workloads.ours(), []
    for cells in (["work", "shinobi", *PEERS, "ratio", "goal", "floor"], ["---"] * 8):
        lines.append(f"| {' | '.join(cells)} |")
    for part in (start_up, steps, cache, output, growth, history, snapshots):
        for cells in part(ours, scratch) if part.__name__ in chosen or not chosen else ():
            lines.append(f"| {' | '.join(cells)} |")
            print(lines[-1], flush=True)
    if not chosen:
        page = HERE.parent / "docs/speed.md"
        table = r"(?m)^\| work \| shinobi \| reference \| Stimela .*\n(\|.*\n)*"
        page.write_text(re.sub(table, lambda _: "\n".join(lines) + "\n", page.read_text(), count=1))


if __name__ == "__main__":
    directory = Path(tempfile.mkdtemp())
    try:
        main(directory, sys.argv[1:])
    finally:
        shutil.rmtree(directory)
