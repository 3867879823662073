"""The address of a file that a step finds by a derived name."""

from pydantic import ConfigDict, StrictInt, StrictStr

from shinobi.declaration import Declaration


class DerivedAddress(Declaration):
    """One member, by its `coordinates`, of the family or derived read called `name`."""

    model_config = ConfigDict(frozen=True)

    name: str
    coordinates: dict[str, StrictInt | StrictStr]

    @property
    def field(self) -> str:
        """Its `name`, as in a `DatasetAddress`."""
        return self.name

    @property
    def element_index(self) -> None:
        """A member has coordinates, and no place in a list."""

    @property
    def label(self) -> str:
        """For messages."""
        where = ", ".join(f"{axis}={value!r}" for axis, value in sorted(self.coordinates.items()))
        return f"{self.name}[{where}]" if where else self.name
