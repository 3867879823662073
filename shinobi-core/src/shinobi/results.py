"""What running a command, a step or a recipe gives back."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from shinobi.cache import ProvenanceKey
from shinobi.exceptions import UnknownNameError, unknown
from shinobi.resources import Resources

_MOST_ROWS, _WIDEST = 200, 300


@dataclass
class BackendRun:
    """How a command ended, and what it printed. A negative `returncode` is a signal."""

    returncode: int
    stdout: str = ""
    stderr: str = ""
    image_digest: str | None = None
    containerized: bool = False
    venv: str | None = None
    venv_digest: str | None = None
    stdout_dropped: int = 0
    stderr_dropped: int = 0
    wrangler_lines_dropped: bool = False
    # A cause of failure that only the backend can know, such as a kill for memory.
    reason: str | None = None

    @property
    def success(self) -> bool:
        """Whether the command exited with 0."""
        return self.returncode == 0


@dataclass
class StepResult:
    """The outcome of a step. Its outputs also read as attributes: `result.mask`.

    An output that is named like one of the fields below is only in `result.outputs`.
    """

    name: str
    returncode: int
    outputs: BaseModel
    inputs: BaseModel
    stdout: str = ""
    stderr: str = ""
    cached: bool = False
    skipped: bool = False
    kind: str = "cab"
    backend: str | None = None
    image: str | None = None
    image_digest: str | None = None
    containerized: bool = False
    venv: str | None = None
    venv_digest: str | None = None
    sandboxed: bool = False
    sandbox_path: str | None = None
    code_digest: str | None = None
    worker_digest: str | None = None
    job_id: str | None = None
    scheduler_state: str | None = None
    resources: Resources | None = None
    sub_results: "dict[str, StepResult] | None" = None
    bundle_inventories: list[dict[str, Any]] | None = None
    cache_key: str | None = None
    output_keys: "dict[str, ProvenanceKey | list[ProvenanceKey | None]] | None" = None
    # For a step that failed: why, its command line, its last lines and its log.
    failure_report: str | None = None

    @property
    def success(self) -> bool:
        """Whether the step succeeded."""
        return self.returncode == 0

    def provenance_key(self, field: str) -> Any:
        """The key of the step that gave the output `field`; None if that wasn't cached."""
        if self.output_keys is not None:
            return self.output_keys.get(field)
        return self.cache_key and ProvenanceKey(self.cache_key, field)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """For notebooks: its outputs and its steps, and none of its tools' output."""
        steps = [
            (name, each._state(), ", ".join(f"{n} = {v}" for n, v in each._given().items()))
            for name, each in (self.sub_results or {}).items()
        ]
        tables: Any = {
            ("output", "value"): list(self._given().items()),
            ("step", "status", "outputs"): steps,
        }
        return notebook_view(f"{self.name}: {self._state()}", self.failure_report, tables)

    def _state(self) -> str:
        if self.success:
            return "skipped" if self.skipped else "cached" if self.cached else "ok"
        return f"failed (returncode {self.returncode})"

    def _given(self) -> dict[str, Any]:
        return {} if self.skipped else {n: v for n, v in self.outputs if v is not None}

    def __getattr__(self, name: str) -> Any:
        # Through __dict__, because copy and pickle ask before the fields are there.
        outputs = dict(self.__dict__.get("outputs") or ())
        if name not in outputs:
            raise UnknownNameError(unknown("output", name, outputs))
        return outputs[name]


def notebook_view(
    title: str, text: str | None, tables: Mapping[tuple[str, ...], Sequence[Sequence[object]]]
) -> dict[str, str]:
    """A title, a text, and tables by their headings: as HTML and as plain text."""
    from html import escape

    def row(cells: Iterable[str], tag: str) -> str:
        cells = (f'<{tag} style="text-align:left">{escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(cells)}</tr>"

    html = [
        f"<p><strong>{escape(title)}</strong></p>",
        f"<pre>{escape(text)}</pre>" if text else "",
    ]
    plain = [title, *([text] if text else [])]
    for heading, rows in ((heading, rows) for heading, rows in tables.items() if rows):
        shown = [[_cell(value) for value in each] for each in rows[:_MOST_ROWS]]
        shown += [[f"and {len(rows) - _MOST_ROWS} more"]] * (len(rows) > _MOST_ROWS)
        body = "".join(row(each, "td") for each in shown)
        html.append(f"<table><thead>{row(heading, 'th')}</thead><tbody>{body}</tbody></table>")
        plain += [f"{heading[0]}s:", *("  " + "  ".join(each).rstrip() for each in shown)]
    # These classes keep MathJax from taking a $ for mathematics.
    page = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(html)}</div>'
    return {"text/html": page, "text/plain": "\n".join(plain)}


def _cell(value: object) -> str:
    return text if len(text := str(value)) <= _WIDEST else f"{text[:_WIDEST]}..."
