"""Every format is read into a table: named columns, and rows that can be read again."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from dadee_jax.base.errors import InputError
from dadee_jax.data.examples import valid_unicode

MAX_FIELD_CHARACTERS = 10_000_000


class Row(NamedTuple):
    place: int | str  # This is a line number, or a file and a line.
    cells: dict[str, Any]  # A blank line between records has none.
    fault: str | None = None  # This says why its cells cannot be trusted.


class Block(NamedTuple):
    """A block of rows can be read by column if all are regular, which is several times as fast."""

    columns: Mapping[str, Sequence[str]] | None
    rows: Callable[[], Iterator[Row]]


@dataclasses.dataclass(frozen=True)
class Table:
    name: str
    format: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    facts: dict[str, str] = dataclasses.field(default_factory=dict)  # `dadee inspect` shows them.
    has_header: bool = True
    class_columns: Sequence[str] = ()  # The file's metadata says that these hold classes.
    # These values, such as nested fields, are computed from a row. They hide columns of their name.
    derived: Mapping[str, Callable[[dict[str, Any]], Any]] = dataclasses.field(default_factory=dict)
    blocks: Callable[[], Iterator[Block]] | None = None

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([*self.columns, *self.derived])]

    @property
    def other_encoding(self) -> str | None:
        """Returns its encoding, unless that is UTF-8."""
        encoding = self.facts.get("encoding", "utf-8")
        return None if encoding in ("utf-8", "utf-8-sig") else encoding

    def cell(self, cells: dict[str, Any], name: str) -> Any:
        return self.derived[name](cells) if cells and name in self.derived else cells.get(name)

    def value(self, cells: dict[str, Any], name: str) -> Any:
        """A list of one value is that value."""
        value = self.cell(cells, name)
        return next(iter(value), None) if isinstance(value, list) and len(value) < 2 else value

    def assuming(self, assumption: str) -> "Table":
        """Returns the table with one more guess that the user is warned of."""
        assumed = ". Also assumed ".join(filter(None, [self.facts.get("assumed"), assumption]))
        return dataclasses.replace(self, facts=self.facts | {"assumed": assumed})


def cell_text(value: Any) -> str:
    """Returns a cell as text. Only a real null is empty: "NA" and "null" are words."""
    if isinstance(value, str):
        return valid_unicode(value)
    if value is None or (isinstance(value, float) and value != value):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return str(value)


def class_name(names: Sequence[str], index: Any) -> Any:
    """Returns the name of a class that is stored as a number. A negative number is no label."""
    if isinstance(index, list):
        return [class_name(names, item) for item in index]
    if isinstance(index, int) and index < len(names):
        return names[index] if index >= 0 else None
    return index


def is_blank(cells: Any) -> bool:
    return not any(cell_text(value).strip() for value in cells)


def too_long(name: str, place: int | str) -> InputError:
    return InputError(
        f"{name}, line {place}: a field is longer than the limit of "
        f"{MAX_FIELD_CHARACTERS:,} characters. A quote that is never closed can cause this."
    )
