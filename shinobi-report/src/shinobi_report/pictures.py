"""Small pictures of FITS images and of large PNG files. Needs the extra `previews`."""

import warnings
from collections.abc import Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from PIL import Image

_SIDE = 512
_LOSSLESS = 120_000
# Dark to light, as Matplotlib's "inferno".
_COLOURS = "000004 210c4a 57106e 8a226a bc3754 e45a31 f98e09 f9cb35 fcffa4"
_BLANK = 255


class Plane(NamedTuple):
    """The first plane of an image, made small."""

    pixels: Any
    peak: float
    noise: float
    unit: str
    shape: tuple[int, ...]

    def describe(self) -> list[str]:
        """For its caption."""
        size = " \N{MULTIPLICATION SIGN} ".join(str(n) for n in reversed(self.shape) if n > 1)
        first = ", first plane" if np.prod(self.shape[:-2]) > 1 else ""
        noise = [f"noise {_amount(self.noise, self.unit)}"] if self.noise else []
        return [f"peak {_amount(self.peak, self.unit)}", *noise, size + first]


def _amount(value: float, unit: str) -> str:
    if unit.lower().startswith("jy"):
        prefix, factor = next(
            ((p, f) for p, f in (("", 1), ("m", 1e3)) if abs(value) * f >= 0.9995), ("µ", 1e6)
        )
        value, unit = value * factor, f"{prefix}Jy{unit[2:].lower()}"
    return f"{value:.3g} {unit}".strip()


def read_plane(path: str) -> Plane:
    """Raises ValueError if the file holds no image."""
    with warnings.catch_warnings(action="ignore"), fits.open(path, memmap=False) as units:
        unit = next((u for u in units if u.is_image and len(u.shape) >= 2 and all(u.shape)), None)
        if unit is None:
            raise ValueError("it holds no image")
        *others, height, width = unit.shape
        step = -(-max(height, width) // _SIDE)
        # A band at a time, since an image may be larger than the memory.
        rows, starts = step * max(64 // step, 1), np.arange(0, width, step)
        samples, peaks = [], []
        for top in range(0, height, rows):
            band = np.array(unit.section[(*[0] * len(others), slice(top, top + rows))], float)
            band[np.isinf(band)] = np.nan
            samples.append(band[::step, ::step].copy())
            down = np.fmax.reduceat(band, np.arange(0, len(band), step), axis=0)
            peaks.append(np.fmax.reduceat(down, starts, axis=1))
        sample, peak = np.concatenate(samples), np.concatenate(peaks)
        if np.isnan(peak).all():
            raise ValueError("its first plane is blank")
        level = np.nan_to_num(np.nanmedian(sample))
        noise = float(np.nan_to_num(1.4826 * np.nanmedian(abs(sample - level))))
        # Samples keep the look of the noise, and peaks the point sources that fall between them.
        pixels = np.where(peak > level + 6 * noise, peak, sample) - level
        bunit = str(unit.header.get("BUNIT", "")).strip()
        return Plane(pixels.astype("f4"), float(np.nanmax(peak)), noise, bunit, unit.shape)


def pictures(planes: Sequence[Plane]) -> list[bytes]:
    """All on one asinh scale, so that they can be compared."""
    top = max(float(np.nan_to_num(np.fmax.reduce(plane.pixels, None))) for plane in planes)
    noise = min((plane.noise for plane in planes if plane.noise), default=0)
    width = 6 * noise or top / 100 or 1
    low, high = np.arcsinh(-2 * noise / width), np.arcsinh(max(top, 2 * width) / width)
    anchors = np.array(list(bytes.fromhex(_COLOURS))).reshape(-1, 3)
    places = np.linspace(0, len(anchors) - 1, _BLANK)
    ramp = np.stack([np.interp(places, range(len(anchors)), part) for part in anchors.T], axis=1)
    encoded = []
    for plane in planes:
        scaled = np.clip((np.arcsinh(plane.pixels[::-1] / width) - low) / (high - low), 0, 1)
        image = Image.fromarray(np.nan_to_num(scaled * (_BLANK - 1), nan=_BLANK).astype("u1"))
        image.putpalette(ramp.round().astype("u1").tobytes() + b"\x80\x80\x80")
        encoded.append(_encode(image))
    return encoded


def shrunk(path: str) -> bytes:
    """A PNG file that is too large to go in as it is."""
    with Image.open(path) as image:
        image.thumbnail((3 * _SIDE, 3 * _SIDE))
        white = Image.new("RGBA", image.size, "white")
        return _encode(Image.alpha_composite(white, image.convert("RGBA")))


def _encode(image: Image.Image) -> bytes:
    image.save(buffer := BytesIO(), "PNG")
    if buffer.tell() > _LOSSLESS:
        image.convert("RGB").save(buffer := BytesIO(), "JPEG", quality=85)
    return buffer.getvalue()
