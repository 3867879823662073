"""`ninja graph`."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import NamedTuple

import click

from shinobi.cli.dryrun import predecessors
from shinobi.cli.outline import outline
from shinobi.cli.run import INPUT_OPTIONS, overrides_from, parse_target
from shinobi.plan import Group, Node, Plan, Task

#: The names of the frames around a box, and then its own.
_Key = tuple[str, ...]


class _Place(NamedTuple):
    """Where a node is drawn, and which round of each loop around it it stands for."""

    key: _Key
    rounds: dict[str, int]


class _Drawing:
    """A box for each task, in a frame for each recipe, loop and scatter."""

    def __init__(self, plan: Plan, folded: bool) -> None:
        self.title, self._folded = plan.root.name, folded
        self.labels: dict[_Key, list[str]] = {}
        self.inside: dict[_Key, dict[_Key, None]] = defaultdict(dict)
        self.boxes: set[_Key] = set()
        self._places: dict[Node, _Place] = {}
        for node in plan.nodes():
            if isinstance(node, Task | Group):
                self._places[node] = self._place(node)
        self.ids = {key: f"n{number}" for number, key in enumerate(self.labels)}
        #: The two ends of each arrow, and whether it leads to the next round.
        self.arrows: dict[tuple[str, str, bool], None] = {}
        for task, before in predecessors(plan).items():
            for other in sorted(before, key=lambda each: each.position):
                self._connect(self._places[other], self._places[task])

    def _add(self, key: _Key, name: str, *label: str) -> _Key:
        self.inside[key][*key, name] = None
        self.labels[*key, name] = [*dict.fromkeys(filter(None, label))]
        return (*key, name)

    def _place(self, node: Task | Group) -> _Place:
        group, name, scope = node.group, node.ref.name, node.scope.name
        key, rounds = self._places[group] if group else ((), {})
        if group is None and isinstance(node, Group) and not node.ref.scatter:
            return _Place(key, rounds)
        prefix, done = node.name.removesuffix(name), ""
        for level in node.ref.loops():
            loop, done = level.loop.removeprefix(done), f"{level.loop}.{level.index}."
            if self._folded:
                key = self._add(key, f"{loop}.*", f"{loop}: up to {level.index} rounds")
                rounds = rounds | {prefix + level.loop: level.index}
            else:
                key = self._add(key, done, f"{loop}: round {level.index}")
            name = f"{node.ref.name}.".removeprefix(done)[:-1] or loop
        if group and group.ref.scatter:
            name = self.labels[key][0].rpartition(": for each ")[0]
            name += "" if self._folded else node.name.removeprefix(group.name)
        if isinstance(node, Group) and node.ref.scatter:
            count = "" if node.length is None else f" ({node.length})"
            label = f"{name}: for each {', '.join(node.ref.scatter.fields)}{count}"
            return _Place(self._add(key, name, label), rounds)
        if isinstance(node, Group):
            is_plain_slice = self._folded and group and group.ref.scatter
            return _Place(key if is_plain_slice else self._add(key, name, name), rounds)
        self.boxes.add(key := self._add(key, name, name, scope))
        return _Place(key, rounds)

    def _connect(self, source: _Place, target: _Place) -> None:
        again = any(source.rounds.get(loop, n) != n for loop, n in target.rounds.items())
        if again or source.key != target.key:
            self.arrows[self.ids[source.key], self.ids[target.key], again] = None

    def lines(
        self, box: str, frame: str, end: str, quote: Callable[[list[str]], str], key: _Key = ()
    ) -> Iterator[str]:
        """All but the arrows. The templates get an id and a label."""
        indent = "  " * (len(key) + 1)
        for inner in self.inside[key]:
            template = box if inner in self.boxes else frame
            yield indent + template.format(self.ids[inner], quote(self.labels[inner]))
            if inner not in self.boxes:
                yield from self.lines(box, frame, end, quote, inner)
                yield indent + end


def _dot(drawing: _Drawing) -> Iterator[str]:
    def quote(label: list[str]) -> str:
        escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
        lines = ("".join(escapes.get(c, c if c.isprintable() else " ") for c in x) for x in label)
        return '"' + "\\n".join(lines) + '"'

    yield f"digraph {quote([drawing.title])} {{"
    yield '  graph [fontname="sans-serif", labeljust=l, style=rounded, color=gray60];'
    yield '  node [fontname="sans-serif", shape=box, style=rounded];'
    yield from drawing.lines("{} [label={}];", "subgraph cluster_{} {{ label={};", "}", quote)
    for source, target, again in drawing.arrows:
        yield f"  {source} -> {target}{' [style=dashed, constraint=false]' * again};"
    yield "}"


def _mermaid(drawing: _Drawing) -> Iterator[str]:
    def quote(label: list[str]) -> str:
        # By number, so that nothing is taken for HTML, Markdown or Mermaid's own syntax.
        lines = (
            "".join(c if c.isalnum() or c in " ,." else f"#{ord(c)};" for c in x) for x in label
        )
        return '"' + "<br>".join(lines) + '"'

    yield "flowchart TD"
    yield from drawing.lines("{}[{}]", "subgraph {}[{}]", "end", quote)
    for source, target, again in drawing.arrows:
        yield f"  {source} {'-.->' if again else '-->'} {target}"


_FORMATS = {"dot": _dot, "mermaid": _mermaid}
_OPTIONS = [
    click.Option(["--format"], type=click.Choice(list(_FORMATS)), default="dot", show_default=True),
    click.Option(["--unfold"], is_flag=True, help="Draw every round and every slice."),
]


@click.command(
    params=[*_OPTIONS, *INPUT_OPTIONS], context_settings={"allow_interspersed_args": False}
)
@click.argument("target")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED, metavar="[INPUTS AND OPTIONS]")
@click.pass_context
def graph(ctx: click.Context, /, target: str, arguments: Sequence[str], **_: object) -> None:
    """Print the order of TARGET's steps, for Graphviz or Mermaid.

    No input is required. Those that you give tell which steps share a path, and the length of
    each scatter.
    """
    with redirect_stdout(sys.stderr):
        loaded, inputs, options = parse_target(ctx, target, arguments, ctx.command.params)
        plan = outline(loaded, inputs, overrides_from(options))
    click.echo("\n".join(_FORMATS[options["format"]](_Drawing(plan, not options["unfold"]))))
