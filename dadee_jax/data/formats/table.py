"""What every format is read into: named columns, and rows that can be read again."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.data.examples import valid_unicode

MAX_FIELD_CHARACTERS = 10_000_000


class Row(NamedTuple):
    place: int | str  # A line number, or a file and line.
    cells: dict[str, Any]  # Empty for a line between records, which is no record itself.
    fault: str | None = None  # Why its cells cannot be trusted.


class Block(NamedTuple):
    """Some rows, which can be taken by column if all are regular. That is several times as fast."""

    columns: Mapping[str, Sequence[str]] | None
    rows: Callable[[], Iterator[Row]]


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    format: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    facts: dict[str, str] = dataclasses.field(default_factory=dict)  # For `dadee inspect`.
    # The text, pair and label columns, where the format itself settles them.
    roles: tuple[str, str | None, str | None] | None = None
    has_header: bool = True
    # Values that are worked out from a row's cells, such as a nested field. These names win.
    derived: Mapping[str, Callable[[dict[str, Any]], Any]] = dataclasses.field(default_factory=dict)
    blocks: Callable[[], Iterator[Block]] | None = None

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.columns, *self.derived])]

    @property
    def other_encoding(self) -> str | None:
        """Its encoding, unless that is UTF-8."""
        encoding = self.facts.get("encoding", "utf-8")
        return None if encoding in ("utf-8", "utf-8-sig") else encoding

    def value(self, cells: dict[str, Any], name: str) -> Any:
        """A list of one value is that value."""
        value = self.derived[name](cells) if name in self.derived else cells.get(name)
        return next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value


def cell_text(value: Any) -> str:
    """A cell as text. Only a real null is empty: "NA" and "null" are words."""
    if isinstance(value, str):
        return valid_unicode(value)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(value)


def is_blank(cells: Any) -> bool:
    return not any(cell_text(value).strip() for value in cells)


def too_long(name: str, place: int | str) -> InputError:
    return InputError(
        f"{name}, line {place}: a field is longer than the limit of "
        f"{MAX_FIELD_CHARACTERS:,} characters. A quote that is never closed can cause this."
    )
