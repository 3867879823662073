"""Cache keys: one manifest for each task, hashed for its key and compared to say what changed."""

from typing import Any, Self

from xxhash import xxh3_64_hexdigest


def brief_hash(*values: Any) -> str:
    """Of plain data."""
    return xxh3_64_hexdigest(repr(values).encode(errors="backslashreplace"))


class ProvenanceKey(str):
    """A cache key that also knows which output of its step it stands for."""

    producer_field: str | None = None
    element_index: int | None = None
    coordinates: dict[str, Any] | None = None

    def __new__(
        cls,
        value: str,
        producer_field: str | None = None,
        element_index: int | None = None,
        coordinates: dict[str, Any] | None = None,
    ) -> Self:
        key = super().__new__(cls, value)
        key.producer_field, key.element_index = producer_field, element_index
        key.coordinates = coordinates
        return key
