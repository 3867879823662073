"""`ninja state`."""

import ctypes
import gc
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, get_args

import click

from shinobi.cli.group import settings_from
from shinobi.cli.records import print_table
from shinobi.resources import format_size
from shinobi_msv2.state import DatasetStateStore, PrecisionPolicy, StateAttempt
from shinobi_msv2.state.codecs import Codec, Shuffle
from shinobi_msv2.state.policy import policy_in
from shinobi_msv2.state.records import Result, given
from shinobi_msv2.state.shelf import short

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REPRESENTATION = click.option(
    "--representation", metavar="ID", help="Which one to use. By default, the newest."
)


@click.group()
@click.option("--store", metavar="DIR", help="The store, in place of the setting state.dir.")
@click.pass_context
def state(ctx: click.Context, store: str | None) -> None:
    """Keep states of Measurement Sets, and bring them back. An ID may be cut short."""
    # Chunks of data get caught in the libraries' reference cycles.
    gc.enable()
    ctx.obj = DatasetStateStore(store or settings_from(ctx.find_root().obj).state.dir)


def _command(name: str) -> Callable[[Callable[..., None]], click.Command]:
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    return lambda function: state.command(name)(as_json(click.pass_obj(function)))


def _spare_the_allocators() -> None:
    """Worth a twentieth of an export's time, which makes little garbage and many large buffers."""
    gc.set_threshold(200_000)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _chosen(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


def _shown(path: object) -> str:
    return str(path).removeprefix(f"{os.getcwd()}/")


def _print_result(result: Result, as_json: bool) -> None:
    if as_json:
        click.echo(result.model_dump_json(indent=2))
        return
    fields = result.model_dump()
    names = (
        "derived_id",
        "state_id",
        "representation_id",
        "parent_state_id",
        "msv4",
        "destination",
    )
    rows = [
        (n.removesuffix("_id").replace("_", " "), _shown(fields[n])) for n in names if fields.get(n)
    ]
    errors = fields.get("max_errors", {}).items()
    rows += [("largest error", f"{error:.3g} in {array}") for array, error in errors]
    print_table([*rows, ("verified", f"{fields['fidelity']}, {format_size(result.size)} stored")])


def _print_list(items: Sequence[Any], as_json: bool, heading: str, row: Any, none: str) -> None:
    if as_json:
        click.echo(json.dumps([each.model_dump(mode="json") for each in items], indent=2))
    elif items:
        print_table([heading.split(), *map(row, items)])
    else:
        click.echo(none)


def _stored(result: Result) -> tuple[str, ...]:
    when = f"{result.captured_at.astimezone():%Y-%m-%d %H:%M}"
    return short(result.representation_id), when, format_size(result.size)


def _print_settled(settled: list[StateAttempt], as_json: bool) -> None:
    def row(each: StateAttempt) -> tuple[str, ...]:
        subject = each.source or each.destination or short(each.state_id or "")
        return each.attempt_id.hex[:12], each.operation, each.phase, _shown(subject)

    _print_list(settled, as_json, "ATTEMPT OPERATION OUTCOME OF", row, "Nothing needs recovery.")


@_command("export")
@click.argument("source")
@click.option("--codec", type=click.Choice(get_args(Codec)), help="For the MSv4. Default: zstd.")
@click.option("--level", type=int, help="Of compression, from 1 to 9. Default: 3.")
@click.option("--shuffle", type=click.Choice(get_args(Shuffle)), help="Default: none.")
@click.option("--chunk-rows", type=int, help="Rows in a chunk of the MSv4. Default: 8 MiB of them.")
@click.option("--block-rows", type=int, help="Rows in a block of what the MSv4 doesn't hold.")
def export(
    store: DatasetStateStore, source: str, as_json: bool, block_rows: int | None, **profile: Any
) -> None:
    """Store the Measurement Set SOURCE as it is now."""
    _spare_the_allocators()
    result = store.export(source, block_rows=block_rows, lossless_profile=_chosen(profile))
    _print_result(result, as_json)


@_command("list")
def list_states(store: DatasetStateStore, as_json: bool) -> None:
    """List the states, without checking their data."""
    _print_list(
        store.list(),
        as_json,
        "STATE REPRESENTATION TIME SIZE SOURCE",
        lambda each: (short(each.state_id), *_stored(each), _shown(each.source)),
        f"There are no states in {_shown(store.directory)}.",
    )


@_command("verify")
@click.argument("state_id")
@_REPRESENTATION
def verify(store: DatasetStateStore, state_id: str, representation: str, as_json: bool) -> None:
    """Check every stored byte of a state, and what they decode to."""
    _print_result(store.verify(state_id, representation), as_json)


@_command("materialize")
@click.argument("state_id")
@click.argument("destination")
@_REPRESENTATION
def materialize(
    store: DatasetStateStore, state_id: str, destination: str, representation: str, as_json: bool
) -> None:
    """Make a new Measurement Set from a state."""
    result = store.materialize(state_id, destination, representation_id=representation)
    _print_result(result, as_json)


@_command("recover")
@click.option("--destination", metavar="PATH", help="Only those that were to make this.")
def recover(store: DatasetStateStore, destination: str | None, as_json: bool) -> None:
    """Clean up after operations that were killed."""
    _print_settled(store.recover(destination), as_json)


@_command("derive-precision")
@click.argument("state_id")
@_REPRESENTATION
@click.option("--policy", "file", metavar="FILE", help="YAML or JSON. The options below win.")
@click.option("--array", "arrays", metavar="NAME", multiple=True, help="To round. Repeat for more.")
@click.option("--keep-bits", type=int, help="Of each mantissa, from 0 to 51.")
@click.option("--atol", type=float, help="A number x may move by atol + rtol |x|.")
@click.option("--rtol", type=float, help="See --atol.")
def derive_precision(
    store: DatasetStateStore,
    state_id: str,
    representation: str,
    file: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Store a smaller MSv4 of a state, with rounded arrays."""
    settings = {**(policy_in(file) if file else {}), **_chosen(options)}
    policy = given(PrecisionPolicy, settings, file or "the precision policy")
    _print_result(
        store.derive_precision(state_id, policy, representation_id=representation), as_json
    )


@_command("verify-derived")
@click.argument("derived_id")
@_REPRESENTATION
def verify_derived(
    store: DatasetStateStore, derived_id: str, representation: str, as_json: bool
) -> None:
    """Check a rounded MSv4 against its parent state."""
    _print_result(store.verify_derived(derived_id, representation), as_json)


@_command("list-derived")
def list_derived(store: DatasetStateStore, as_json: bool) -> None:
    """List the rounded MSv4s, without checking their data."""
    _print_list(
        store.list_derived(),
        as_json,
        "DERIVED REPRESENTATION TIME SIZE PARENT BITS ARRAYS",
        lambda each: (
            short(each.derived_id),
            *_stored(each),
            short(each.parent_state_id),
            str(each.policy.keep_bits),
            ", ".join(each.policy.arrays),
        ),
        f"There are no derived MSv4s in {_shown(store.directory)}.",
    )


@_command("recover-derived")
def recover_derived(store: DatasetStateStore, as_json: bool) -> None:
    """Clean up after derivations that were killed."""
    _print_settled(store.recover_derived(), as_json)
