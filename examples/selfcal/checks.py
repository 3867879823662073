"""Python steps that judge the images, and draw them."""

import json
from pathlib import Path

from pydantic import BaseModel

from shinobi import pystep


class Quality(BaseModel):
    peak_rms: float
    converged: bool


class Picture(BaseModel):
    picture: Path


def _peak_rms(image: Path, truth: Path) -> float:
    from measure import measure_image

    return float(measure_image(image, json.loads(truth.read_text()))["dynamic_range"])


@pystep()
def assess(image: Path, previous: Path, truth: Path, min_gain: float = 0.1) -> Quality:
    """Compare an image with the last round's. It has converged if it gained under `min_gain`."""
    before, after = _peak_rms(previous, truth), _peak_rms(image, truth)
    print(f"peak/rms {before:.0f} -> {after:.0f}")
    return Quality(peak_rms=after, converged=after < before * (1 + min_gain))


@pystep(write_paths=["picture"])
def draw(before: Path, after: Path, truth: Path, picture: Path) -> Picture:
    """Put two images side by side, on one colour scale."""
    from matplotlib.colors import AsinhNorm
    from matplotlib.figure import Figure
    from measure import read_image

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    scale = AsinhNorm(linear_width=3, vmin=-3, vmax=300)
    panels = figure.subplots(1, 2)
    for axes, title, path in zip(panels, ("Before", "After"), (before, after), strict=True):
        shown = axes.imshow(1000 * read_image(path)[1], origin="lower", cmap="inferno", norm=scale)
        axes.set_title(f"{title} self-calibration: peak/rms {_peak_rms(path, truth):,.0f}")
        axes.set_axis_off()
    figure.colorbar(shown, ax=panels, label="mJy/beam", ticks=[0, 3, 10, 30, 100, 300], format="%d")
    figure.savefig(picture, dpi=100)
    return Picture(picture=picture)
