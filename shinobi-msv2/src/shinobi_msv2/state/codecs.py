"""How the arrays of an MSv4 are chunked and compressed."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from shinobi.declaration import Declaration

Codec = Literal["zstd", "gzip", "blosc-zstd", "packbits-zstd", "delta-zstd", "packbits-delta-zstd"]
Shuffle = Literal["none", "byte", "bit"]


class LosslessProfile(Declaration):
    """No choice here changes a value, or the id of a state."""

    model_config = ConfigDict(frozen=True)

    schema_version: Literal["shinobi-msv4-lossless-profile/v1"] = "shinobi-msv4-lossless-profile/v1"
    #: "packbits" is for boolean arrays, and "delta" for those of integers.
    codec: Codec = "zstd"
    level: int = Field(default=3, ge=1, le=9)
    shuffle: Shuffle = "none"
    #: The most cells of the (time, baseline) grid in a chunk. By default, about 8 MiB of them.
    chunk_rows: int | None = Field(default=None, ge=1, le=1 << 20)

    @model_validator(mode="after")
    def _check_shuffle(self) -> Self:
        if self.shuffle == "bit" and self.codec != "blosc-zstd":
            raise ValueError(f"{self.codec} can't shuffle bits; use blosc-zstd, or shuffle bytes")
        return self

    def encoding(self, dtype: Any) -> dict[str, Any]:
        """The `filters` and `compressors` of a Zarr array of that NumPy type."""
        import numcodecs

        filters = []
        if "packbits" in self.codec and dtype.kind == "b":
            filters.append(numcodecs.PackBits())
        if "delta" in self.codec and dtype.kind in "iu":
            filters.append(numcodecs.Delta(dtype))
        if self.codec == "blosc-zstd":
            shuffle = ("none", "byte", "bit").index(self.shuffle)
            compressor = numcodecs.Blosc("zstd", self.level, shuffle)
        else:
            compressor = (numcodecs.GZip if self.codec == "gzip" else numcodecs.Zstd)(self.level)
            if self.shuffle == "byte" and dtype.kind in "iufc":
                filters.append(numcodecs.Shuffle(dtype.itemsize))
        return {"filters": filters, "compressors": [compressor]}
