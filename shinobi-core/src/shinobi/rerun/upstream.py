"""The keys of the steps that a task is wired to, through any recipes and scatters between."""

from collections.abc import Iterator
from typing import Any

from shinobi.plan import Close, Group, Node, Task
from shinobi.rerun.manifest import hash_of
from shinobi.schema.recipe import Recipe
from shinobi.schema.wiring import InputRef, OutputRef, parts
from shinobi.store.records import without_indexes


def upstream_keys(task: Task) -> dict[str, str | None]:
    """By step name. A key is None in a rehearsal, where it can't be told."""
    sources = [source for field in task.given for source in _of_input(task, field, None)]
    node: Node | None = task
    while node is not None and node.group is not None:
        if not node.group.ref.scatter:
            ends = (node.group.members[name].end for name in node.ref.after)
            sources += [end.stand_in or end for end in ends]
        node = node.group
    keys = {source.name: key_of(source) for source in sources}
    # Without their indexes, so that a slice is still the same when its list has been reordered.
    plain = {without_indexes(name): key for name, key in keys.items()}
    return plain if len(plain) == len(keys) else keys


def key_of(node: Node) -> str | None:
    """That of a task, or of all in a recipe or scatter that has ended."""
    node = node.stand_in or node
    if isinstance(node, Close) and node.key is None:
        keys = [key_of(member.end) for member in node.opening.members.values()]
        node.key = None if None in keys else hash_of(keys)
    return node.key


def producers(node: Node, field: str, index: int | None = None) -> Iterator[Node]:
    """The steps that the output `field` comes from. `index` picks one slice of a scatter."""
    node = node.stand_in or node
    if not isinstance(node, Close):
        yield node
    elif node.ref.scatter:
        piece = node.opening.members.get(f"{node.ref.name}[{index}]")
        yield from producers(piece.end, field) if piece else [node]
    elif isinstance(node.scope, Recipe) and field in node.scope.output_wiring:
        yield from _of_source(node.opening, node.scope.output_wiring[field], index)
    else:
        yield from _of_input(node.opening, field, index)


def _of_input(node: Node, field: str, index: int | None) -> Iterator[Node]:
    group = node.group
    if group is not None and group.ref.scatter:
        yield from _of_input(
            group, field, node.index if field in group.ref.scatter.fields else index
        )
    elif group is not None and field in node.ref.wiring:
        yield from _of_source(group, node.ref.wiring[field], index)


def _of_source(group: Group, source: Any, index: int | None) -> Iterator[Node]:
    if index is not None and isinstance(source, list | tuple) and index < len(source):
        source, index = source[index], None
    for part in parts(source):
        item = index if part is source else None
        if isinstance(part, InputRef):
            yield from _of_input(group, part.field, item)
        elif isinstance(part, OutputRef):
            yield from producers(group.members[part.step].end, part.field, item)
