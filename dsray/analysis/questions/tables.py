"""The tables that questions are asked about, read once on the driver for every kernel."""

import json
import pickle
import threading
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.formats import TABLE_NAME, read_table
from dsray.data.tables import is_gap
from dsray.data.totals import without_totals
from dsray.data.typed_reader import TypedReader
from dsray.sandbox.kernels.preloading import TABLES

_MOST_BYTES, _MOST_TABLES = 2 * 10**9, 200


class LoadedTables:
    """Nothing is read until it is needed, which it never is if every answer is in the cache."""

    def __init__(self, inputs: Path, options: TaskOptions, warn: Callable[[str], None]) -> None:
        self._inputs, self._options, self._warn = inputs, options, warn
        self._loaded: dict[str, tuple[str, bytes]] | None = None
        self._loading = threading.Lock()

    @property
    def outline(self) -> list[str]:
        return [line for line, _ in self._load().values()]

    def files(self) -> dict[str, bytes]:
        return {f"{TABLES}/{name}.pickle": content for name, (_, content) in self._load().items()}

    def _load(self) -> dict[str, tuple[str, bytes]]:
        with self._loading:
            if self._loaded is None:
                loaded, room = {}, _MOST_BYTES
                for path in sorted(filter(_may_be_table, self._inputs.rglob("*")))[:_MOST_TABLES]:
                    room -= path.stat().st_size
                    name = str(path.relative_to(self._inputs))
                    if (frame := self._read(path, room)) is not None:
                        columns = ", ".join(f"{column} ({_kind(cells)})" for column, cells in frame.items())
                        loaded[name] = (f"{name}, {len(frame):,} rows: {columns}", pickle.dumps(frame))
                self._loaded = loaded
            return self._loaded

    def _read(self, path: Path, room: int) -> pd.DataFrame | None:
        try:
            if room < 0:
                raise DsrayError(f"{path.name} is past the {_MOST_BYTES // 10**9} GB of tables that are kept loaded.")
            if path.suffix.lower() == ".json":
                with path.open(encoding="utf-8-sig") as file:
                    return pd.DataFrame(json.load(file))
            reader = TypedReader(without_totals(read_table(path, self._options), self._options), self._options)
            return pd.DataFrame({column: _typed(reader, column) for column in reader.table.frame})
        except DsrayError as error:
            self._warn(f"{error} Code can still read the file, but load_table can't.")
        except json.JSONDecodeError as error:
            self._warn(f"{path.name} is not JSON ({error}), so load_table can't read it.")
        except (ValueError, TypeError, RecursionError):  # JSON that is no table
            pass
        return None


def _may_be_table(path: Path) -> bool:
    return bool(TABLE_NAME.search(path.name)) and path.suffix.lower() != ".txt" and path.is_file()


def _typed(reader: TypedReader, column: str) -> pd.Series:
    if not reader.table.is_written(column):
        return reader.table.frame[column]
    text = reader.table.text(column)
    if text.str.lower().isin(["true", "false"]).all():
        return text.str.lower() == "true"
    kind = reader.kind(column)
    is_code = kind == "number" and (text.str.fullmatch(r"0\d+|\d{16,}").any() or reader.has_clock_times(column))
    if kind in ("number", "time") and not is_code:
        values, notes = reader.read_numbers(column) if kind == "number" else reader.read_times(column)
        if (notes == "").all():  # otherwise the column stays text, so that nothing of it is lost
            is_whole = kind == "number" and (values % 1 == 0).all() and values.abs().max() < 2**53
            return values.astype("int64") if is_whole else values
    return text.mask(is_gap(text))


def _kind(column: pd.Series) -> str:
    return {"i": "int", "f": "float", "b": "bool", "M": "time"}.get(
        column.dtype.kind, "str" if column.dtype == "str" else "object"
    )
