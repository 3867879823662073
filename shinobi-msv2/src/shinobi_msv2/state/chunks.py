"""Whole chunks of an array in Zarr's format 2. The library's own way copies each several times."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3
from numcodecs import get_codec
from numcodecs.compat import ensure_contiguous_ndarray

from shinobi_msv2.state.cells import Array


class Chunks:
    """Those of the array `name`, which zarr has made. They divide only its first two axes."""

    def __init__(self, msv4: Path, name: str) -> None:
        self.name, self._folder = name, msv4 / name
        metadata = json.loads((self._folder / ".zarray").read_bytes())
        self.dtype, self._shape = np.dtype(metadata["dtype"]), tuple(metadata["chunks"])
        self.cell = self._shape[2:]
        #: The size and hash of each file that has been written.
        self.written: dict[Path, tuple[int, str]] = {}
        self._codecs = [*map(get_codec, [*(metadata["filters"] or ()), metadata["compressor"]])]

    def _file(self, window: tuple[slice, slice]) -> Path:
        place = [each.start // size for each, size in zip(window, self._shape, strict=False)]
        return self._folder / ".".join(map(str, place + [0] * len(self.cell)))

    def write(self, window: tuple[slice, slice], values: Array) -> None:
        """A chunk at the array's edge is stored at full size."""
        if values.shape != self._shape:
            sizes = zip(self._shape, values.shape, strict=True)
            values = np.pad(values, [(0, whole - own) for whole, own in sizes])
        data: Any = values.reshape(-1)
        for codec in self._codecs:
            data = codec.encode(data)
        with (path := self._file(window)).open("xb") as file:
            self.written[path] = file.write(data), blake3(data).hexdigest()
            # This starts the writing to disk, which leaves the last fsync little to wait for.
            file.flush()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def read(self, window: tuple[slice, slice]) -> Array:
        """Without any padding."""
        data = self._file(window).read_bytes()
        for codec in reversed(self._codecs):
            data = codec.decode(data)
        whole: Array = ensure_contiguous_ndarray(data).view(self.dtype).reshape(self._shape)
        return whole[tuple(slice(each.stop - each.start) for each in window)]
