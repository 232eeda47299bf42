"""A file as people save it reads like the clean one, or gets a message that names the cause."""

import datetime
import gzip
import json

import openpyxl
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from dsray import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.formats import read_table
from dsray.data.tables import from_frame
from dsray.data.totals import without_totals
from dsray.data.typed_reader import TypedReader

CLEAN = 'id,price,day,note\n007,1234.5,2024-03-25,"a, b"\n008,2.25,2024-04-01,None\n009,,2024-12-31,c\n'
SAVED = {
    "semicolons and decimal commas": "id;price;day;note\n007;1.234,5;25.03.2024;a, b\n008;2,25;01.04.2024;None\n"
    "009;;31.12.2024;c\n",
    "tabs and American dates": "id\tprice\tday\tnote\n007\t1,234.50\t3/25/2024\ta, b\n008\t$2.25\t4/1/2024\tNone\n"
    "009\tN/A\t12/31/2024\tc\n",
    "months in words": CLEAN.replace("2024-03-25", "25 Mar 2024").replace("2024-04-01", '"April 1, 2024"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Prices, as exported\n\n" + CLEAN,
    "padded title": "Prices,,,\n,,,\n" + CLEAN,
    "empty rows": CLEAN.replace("None\n", "None\n\n,,,\n") + "\n\n",
    "total row": CLEAN + "Total,1236.75,,\n",
    "units": CLEAN.replace("1234.5", "1234.5 kg").replace("2.25", "2.25 kg"),
    "empty column": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", ", ").replace("a,  b", "a, b"),
}


def typed(path, **options):
    reader = TypedReader(without_totals(read_table(path, given := TaskOptions(**options)), given), given)
    read = {"number": reader.numbers, "time": reader.times, "category": reader.table.text}
    frame = pd.DataFrame({name: read[reader.kind(name)](name) for name in reader.table.frame})
    return frame.assign(id=reader.table.text("id"))


def saved(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


def test_the_clean_file(tmp_path):
    frame = typed(saved(tmp_path, CLEAN))
    assert list(frame.id) == ["007", "008", "009"]
    assert list(frame.price.fillna(-1)) == [1234.5, 2.25, -1]
    assert list(frame.day.dt.month) == [3, 4, 12]
    assert list(frame.note) == ["a, b", "None", "c"]


@pytest.mark.parametrize("how", SAVED)
def test_other_ways_of_saving_it(tmp_path, how):
    pd.testing.assert_frame_equal(typed(saved(tmp_path, SAVED[how], "other.csv")), typed(saved(tmp_path, CLEAN)))


def test_compressed_and_parquet(tmp_path):
    clean = typed(saved(tmp_path, CLEAN))
    clean.to_parquet(tmp_path / "table.parquet")
    pd.read_csv(tmp_path / "table.csv", dtype=str, na_filter=False).to_csv(tmp_path / "table.csv.zip", index=False)
    saved(tmp_path, gzip.compress(CLEAN.encode()), "table.csv.gz")
    for name in ("table.parquet", "table.csv.zip", "table.csv.gz"):
        pd.testing.assert_frame_equal(typed(tmp_path / name), clean)


def test_feather_and_json_lines(tmp_path):
    clean = typed(saved(tmp_path, CLEAN))
    clean.to_feather(tmp_path / "table.feather")
    clean.set_index("id").to_parquet(tmp_path / "indexed.parquet")
    lines = clean.to_json(orient="records", lines=True, date_format="iso")
    saved(tmp_path, gzip.compress(f"\n{lines}\n".encode()), "table.jsonl.gz")
    for name in ("table.feather", "indexed.parquet", "table.jsonl.gz"):
        pd.testing.assert_frame_equal(typed(tmp_path / name), clean)


def test_json_keeps_long_ids_and_flattens_objects(tmp_path):
    rows = [{"id": 10**24 + 1, "car": {"doors": 3}, "tags": ["a", "b"]}, {"id": None, "tags": []}]
    table = read_table(saved(tmp_path, "\n".join(map(json.dumps, rows)), "rows.jsonl"), TaskOptions())
    assert [table.text(name)[0] for name in ("id", "car.doors", "tags")] == [str(10**24 + 1), "3", "a;b"]
    with pytest.raises(DsrayError, match="line 2 is not JSON"):
        read_table(saved(tmp_path, '{"a": 1}\n{"a": \n', "rows.jsonl"), TaskOptions())


def test_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read the second sheet"])
    sheet = book.create_sheet("Prices")
    for row in (
        ["Prices, as exported"],
        [],
        [None, "id", " price ", "day", "note"],
        [None, "007", 1234.5, datetime.date(2024, 3, 25), "a, b"],
        [None, "008", 2.25, datetime.datetime(2024, 4, 1), "None "],
        [],
        [None, "009", None, "2024-12-31", "c"],
        [None, "Total", 1236.75],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "table.xlsx")
    pd.testing.assert_frame_equal(typed(path), clean := typed(saved(tmp_path, CLEAN)))
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(DsrayError, match="several sheets: 'Prices', 'Prices Copy'"):
        typed(path)
    pd.testing.assert_frame_equal(typed(path, sheet="prices"), clean)


@pytest.mark.parametrize(
    ("encoding", "word", "named"),
    [("utf-16", "Привет", None), ("cp1252", "München", "cp1252"), ("cp1251", "Привет", "windows-1251")],
)
def test_encodings(tmp_path, encoding, word, named):
    table = read_table(saved(tmp_path, f"id,city\n1,{word}\n".encode(encoding)), TaskOptions(encoding=named))
    assert table.text("city")[0] == word


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path):
    gigabyte = saved(tmp_path, gzip.compress(b"0" * 10**7) * 100, "table.csv.gz")
    with pytest.raises(DsrayError, match="unpacks to over"):
        read_table(gigabyte, TaskOptions())


def test_an_unclear_date_needs_its_option(tmp_path):
    path = saved(tmp_path, "id,day\n1,01/02/2024\n2,03/04/2024\n")
    with pytest.raises(DsrayError, match=r"'01/02/2024' in column 'day'.*day_first"):
        typed(path)
    assert list(typed(path, day_first=True).day.dt.month) == [2, 4]
    assert list(typed(path, day_first=False).day.dt.month) == [1, 3]


def test_an_unclear_number_needs_its_option(tmp_path):
    path = saved(tmp_path, "id;price\n1;1.234\n2;7\n")
    with pytest.raises(DsrayError, match=r"'1\.234' in column 'price'.*decimal"):
        typed(path)
    assert [typed(path, decimal=mark).price[0] for mark in ".,"] == [1.234, 1234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("a,b\n", "has no rows"),
        (",,\n,,\n", "has no rows"),
        ("a,a\n1,2\n", "several columns named 'a'"),
        ("a,b\n1,2\n3,4\n5,6,7\n8,9\n", "line 4"),
        ("имя,b\nПривет мир,2\n".encode("cp1251"), "not UTF-8.*encoding="),
        pytest.param("a,b\n1," + "x" * 1_000_001, "Row 1 .* 1,000,001 characters in 'b'", id="long cell"),
        pytest.param("a," * 40_000 + "\n" + "1," * 40_000, "40,001 columns", id="wide"),
    ],
)
def test_a_broken_file_names_its_fault(tmp_path, content, message):
    with pytest.raises(DsrayError, match=message):
        read_table(saved(tmp_path, content), TaskOptions())


def test_kinds_of_column():
    frame = pd.DataFrame(
        {
            "flag": [True, False] * 20,
            "review": [f"this is review number {n} of many" for n in range(40)],
            "brand": ["big red barn co", "small blue shed co"] * 20,
            "version": ["1.2.3", "10.4.1"] * 20,
            "zoned": ["2024-01-01T10:00:00+02:00", "2024-01-01 09:00", "", "2024-01-02"] * 10,
        }
    )
    reader = TypedReader(from_frame("frame", frame), TaskOptions())
    assert [reader.kind(name) for name in frame] == ["category", "text", "category", "category", "time"]
    assert list(reader.times("zoned").dt.hour.fillna(-1)[:4]) == [8, 9, -1, 0]


def test_small_files_that_would_fill_the_memory_are_refused(tmp_path):
    saved(tmp_path, "\n".join(json.dumps({f"c{n}": 1}) for n in range(35_001)), "wide.jsonl")
    saved(tmp_path, "\n".join(json.dumps({"a": {f"c{n}": 1}}) for n in range(20_000)), "sparse.jsonl")
    repeated = pd.DataFrame({"a": pd.Categorical.from_codes([0] * 10_000, ["x" * 900_000])})
    parquet.write_table(pyarrow.table(repeated), tmp_path / "long.parquet", compression="zstd", store_schema=False)
    for name in ("wide.jsonl", "sparse.jsonl", "long.parquet"):
        with pytest.raises(DsrayError, match=r"35,001 columns|GB of memory"):
            read_table(tmp_path / name, TaskOptions())


def test_a_stray_cell_far_from_a_sheets_table_costs_no_memory(tmp_path):
    book = openpyxl.Workbook()
    for row in (["id", "day"], [1, datetime.date(2024, 3, 25)], [2, datetime.date(2024, 3, 26)]):
        book.active.append(row)
    book.active["XFD1048576"] = "stray"  # as a grid, this sheet would take 500 GB
    book.save(tmp_path / "table.xlsx")
    assert list(typed(tmp_path / "table.xlsx").day.dt.day[:2]) == [25, 26]
