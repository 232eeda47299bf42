"""Describes a table as pandas will give it, with the call that reads it rightly."""

import csv
import io
from itertools import islice
from pathlib import PurePosixPath
from typing import IO, Any

import clevercsv
import pandas as pd
import webencodings
from pandas.api import types

from dsray.agent.outlines import SAMPLE_ROWS, Outline
from dsray.agent.tools.texts import clip
from dsray.core.errors import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.limits import check_width
from dsray.data.tables import ROWS_TO_INSPECT, Table, header_place
from dsray.data.typed_reader import TypedReader

_COMMA_NUMBER = r"-?(\d+|[1-9]\d?\d?(\.\d\d\d)+)(,\d+)?"
_MOST_COLUMNS = 60  # that are described. The others are only named.


def delimited(path: PurePosixPath, content: bytes, share: float | None, surely: bool) -> Outline:
    """Describe a text table from its start, which is `share` of the file. Prose gives nothing, unless `surely`."""
    text, encoding = webencodings.decode(content, "utf-8")
    text = text if share == 1 else text[: max(text.rfind("\n"), text.rfind("\r")) + 1] or text
    lines = list(islice(io.StringIO(text, newline=""), ROWS_TO_INSPECT))
    check_width(path.name, max(max(map(line.count, ",;\t|")) for line in lines))
    dialect = clevercsv.Detector().detect("".join(lines)[:10_000], delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","
    rows = list(csv.reader((line[:100_000] for line in lines), delimiter=separator, skipinitialspace=separator != "\t"))
    above = header_place(rows)
    widths = [len(row) for row in rows[above:] if row]
    if not surely and (len(widths) < 3 or len(set(widths)) > 1 or widths[0] < 2):
        return ()
    spaced = separator != "\t" and any(f"{separator} " in line for line in lines[above : above + 1])
    how: dict[str, Any] = {"sep": separator != "," and separator, "skiprows": above, "skipinitialspace": spaced}
    how = {name: value for name, value in how.items() if value}
    if len(widths) > 1 and set(widths[1:]) == {widths[0] + 1} and not any(row[-1] for row in rows[above + 1 :] if row):
        how["index_col"] = False  # pandas would shift the columns of rows that end in a separator
    count = text.count("\n") or text.count("\r")
    most = None if share == 1 else max(1, min(SAMPLE_ROWS, len(rows) * count // len(lines) // 2))
    how |= _number_marks(pd.read_csv(io.StringIO(text), nrows=min(2000, most or 2000), dtype="str", **how))
    frame = pd.read_csv(io.StringIO(text), nrows=most, low_memory=False, **how)
    if encoding.name != "utf-8":
        how["encoding"] = "utf-16"
    size = f"{len(frame):,}" if share == 1 else f"about {float(f'{count / share:.2g}'):,.0f}" if share else "many"
    remark = " It is not UTF-8, so add its encoding, such as encoding='cp1252'." if "\ufffd" in text else ""
    return _table(frame, size, share == 1, _call("read_csv", path, how) + remark)


def _number_marks(cells: pd.DataFrame) -> dict[str, Any]:
    """Find the decimal and thousands marks. A decimal comma needs a value such as 1,5, and none such as 1.5."""
    columns = {name: column.dropna().str.strip() for name, column in cells.iloc[:, :_MOST_COLUMNS].items()}
    numbers = {name for name, column in columns.items() if column.str.fullmatch(_COMMA_NUMBER).all()}
    if not any(columns[name].str.contains(r",(?:\d\d?|\d{4,})$|^-?0,|\..*,").any() for name in numbers):
        return {}
    dotted = [name for name, column in columns.items() if column.str.fullmatch(r"-?\d*(\.\d+)+").any()]
    others = [name for name in dotted if name not in numbers]
    if any(columns[name].str.fullmatch(r"-?\d*\.?\d+").all() for name in others):
        return {}
    if not any(columns[name].str.contains(".", regex=False).any() for name in numbers):
        return {"decimal": ","}
    # Without a type, a date such as 15.01.2024 would lose its points too.
    return {"decimal": ",", "thousands": "."} | ({"dtype": dict.fromkeys(others, "str")} if others else {})


def columnar(path: PurePosixPath, file: IO[bytes]) -> Outline:
    import pyarrow.ipc
    import pyarrow.parquet

    if path.suffix.lower() in (".parquet", ".pq"):
        reader = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20)
        function, schema, count = "read_parquet", reader.schema_arrow, reader.metadata.num_rows
        batch = next(reader.iter_batches(2000), None)
    else:
        reader = pyarrow.ipc.open_file(file)
        function, schema = "read_feather", reader.schema
        batch = reader.get_batch(0) if reader.num_record_batches else None
        count = None if reader.num_record_batches > 1 else len(batch or ())
    frame = (schema.empty_table() if batch is None else batch.slice(0, SAMPLE_ROWS)).to_pandas()
    return _table(frame, "many" if count is None else f"{count:,}", count == len(frame), _call(function, path, {}))


def workbook(path: PurePosixPath, sheets: dict[str, tuple[int, list[list[Any]]]], count: int) -> Outline:
    described: list[Outline] = []
    for name, (height, rows) in sheets.items():
        if not rows:
            described.append((f"sheet {name!r}: empty",) * 3)
            continue
        above = header_place([list(map(str, row)) for row in rows[:ROWS_TO_INSPECT]])
        header = [f"Unnamed: {place}" if cell == "" else cell for place, cell in enumerate(rows[above])]
        frame = pd.DataFrame(
            [[None if cell == "" else cell for cell in row] for row in rows[above + 1 :]], None, header
        )
        how = {"sheet_name": name, **({"skiprows": above} if above else {}), "engine": "calamine"}
        versions = _table(frame, f"{height - above - 1:,}", height == len(rows), _call("read_excel", path, how))
        described.append(tuple(f"sheet {name!r}: {version}".replace("\n", "\n  ") for version in versions))
    head = f"a workbook of {count:,} sheets."
    return tuple("\n  ".join([head, *(versions[level] for versions in described)]) for level in range(3))


def _call(function: str, path: PurePosixPath, how: dict[str, Any]) -> str:
    arguments = ", ".join([repr(str(path)), *(f"{name}={value!r}" for name, value in how.items())])
    return f"Read it with pd.{function}({arguments})."


def _table(frame: pd.DataFrame, rows: str, whole: bool, call: str) -> Outline:
    head = f"a table of {rows} rows and {frame.shape[1]:,} columns. {call}"
    filled = frame.dropna(how="all")
    if len(filled) < len(frame):
        head += " Drop its empty rows with .dropna(how='all')."
    if whole and filled.size and str(filled.iloc[-1, 0]).strip(" :").lower() in ("total", "totals", "grand total"):
        head += " Its last row is a total."
    names, shown = [clip(repr(name), 80) for name in frame.columns[:1000]], filled.iloc[:, :_MOST_COLUMNS]
    facts = [_column(cells) for _, cells in shown.items()]
    others = [f"and {', '.join(names[len(facts) :])}"] if len(names) > len(facts) else []
    sampled = "" if whole else f" The figures below are of its first {len(frame):,} rows only."
    full = [f"{name}: {kind}, {more}" for name, (kind, more) in zip(names, facts, strict=False)]
    typed = [f"{name} {kind}" for name, (kind, _) in zip(names, facts, strict=False)]
    return (
        "\n  ".join([head + sampled, *full, *others]),
        f"{head}\n  {', '.join(typed + others)}",
        f"{head}\n  {', '.join(names)}",
    )


def _column(cells: pd.Series) -> tuple[str, str]:
    """Return a column's type, and a summary of its values."""
    present, kind = cells.dropna(), str(cells.dtype)
    if present.empty:
        return kind, "empty"
    gaps = f", {cells.isna().sum():,} missing" if cells.hasnans else ""
    if types.is_any_real_numeric_dtype(cells) or types.is_datetime64_any_dtype(cells):
        ends = (f"{end:.8g}" if types.is_float_dtype(cells) else str(end) for end in (present.min(), present.max()))
        return kind, " to ".join(ends) + gaps
    counts = present.astype("str").value_counts()
    listed = ", ".join(repr(clip(value, 40)) for value in counts.index[: 6 if len(counts) <= 6 else 3])
    return kind + _disguise(present), f"{len(counts):,} distinct ({listed}{', ...' if len(counts) > 6 else ''}){gaps}"


def _disguise(cells: pd.Series) -> str:
    """Return a note if a text column holds numbers or dates."""
    sample = cells.head(300).astype("str").str[:100].reset_index(drop=True)
    if not sample.str.match(r"\W*\d|.*\d{4}").mean() > 0.5:
        return ""
    try:
        kind = TypedReader(Table("", sample.to_frame("cells")), TaskOptions()).kind("cells")
    except DsrayError:
        return " (dates, with the day or the month first)"
    return {"number": " (numbers as text)", "time": " (dates)"}.get(kind, "")
