import contextlib
import gzip
import json
import re
import sqlite3

import pandas as pd
import PIL.Image
import pytest
from pdfs import pdf_of

from dsray.agent.outlines import files as outlines
from dsray.agent.outlines.detector import describe_files

SALES = pd.DataFrame({"city": ["Oslo", "Köln", "Rome", "Bern"], "units": [3, 4, 5, 6], "price": [1.5, 2.25, 3.0, 4.5]})


def read_as_told(folder):
    calls = re.findall(r"Read it with (pd\.read_\w+\(.*?\))\.", describe_files(folder, 5000))
    with contextlib.chdir(folder):
        return [eval(call) for call in calls]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.csv", SALES.to_csv(index=False).encode("utf-8-sig")),
        ("german.CSV", ("Sales 2024\r\n\r\n" + SALES.to_csv(index=False, sep=";", decimal=",")).encode()),
        ("title.csv", ('"Sales\nof 2024",,\n,,\n' + SALES.to_csv(index=False)).encode()),
        ("excel.txt", SALES.to_csv(index=False, sep="\t").encode("utf-16")),
        ("spaced.csv", SALES.to_csv(index=False).replace(",", ", ").encode()),
        ("trailing.csv", SALES.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1).encode()),
        ("packed.csv.gz", gzip.compress(SALES.to_csv(index=False, sep="|").encode(), mtime=0)),
        ("columns.parquet", SALES.to_parquet()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_call_that_is_given_reads_the_table(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    pd.testing.assert_frame_equal(*read_as_told(tmp_path), SALES)
    assert "'price': float64, 1.5 to 4.5" in describe_files(tmp_path, 5000)


def test_points_between_thousands_are_not_read_as_decimals(tmp_path):
    (tmp_path / "a.csv").write_text("day;units;price\n15.01.2024;4.000;1.200,5\n16.01.2024;3;2,25\n")
    assert read_as_told(tmp_path)[0].iloc[0].to_list() == ["15.01.2024", 4000, 1200.5]


def test_each_sheet_of_a_workbook_is_described(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        SALES.to_excel(book, sheet_name="North", index=False)
        SALES.to_excel(book, sheet_name="South", index=False, startrow=3)
        book.sheets["South"]["A2"] = "Sales"
        book.book.create_sheet("Blank")
    assert [table.equals(SALES) for table in read_as_told(tmp_path)] == [True, True]


def test_every_kind_of_file_is_described_and_none_is_changed(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop?.db")) as database:
        database.executescript(
            """PRAGMA journal_mode=WAL; CREATE TABLE shops(id INTEGER PRIMARY KEY); INSERT INTO shops VALUES (1), (2);
            CREATE TABLE "a ""b"(shop INT REFERENCES shops(id));
            CREATE VIEW endless AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT i FROM n;"""
        )
    SALES.to_feather(tmp_path / "sales.feather")
    PIL.Image.new("RGB", (30, 20)).save(tmp_path / "logo.png")
    for name, content in {
        "fees.json": json.dumps([{"id": 1, "tags": ["a"]}, {"id": None}]).encode(),
        "log.jsonl": b'{"at": 1.5}\n{"at": 2.5}\n',
        "broken.json": b'{"a": ',
        "report.pdf": pdf_of("Annual report", "More"),
        "notes.txt": b"Dear all, hello.\nThat is all.\n",
        "money.csv": b'day,cost\n01/02/2024,"$1,200"\n03/04/2024,$5\n',
        "old.csv": SALES.to_csv().encode("cp1252"),
        "torn.parquet": b"PAR1",
        "nothing.csv": b"",
        ".env": b"private",
    }.items():
        (tmp_path / name).write_bytes(content)
    before, text = sorted(tmp_path.iterdir()), describe_files(tmp_path, 8000)
    for expected in [
        "table 'shops', 2 rows: id INTEGER key",
        "0 rows: shop INT -> shops.id",
        "view 'endless': i",
        "4 rows and 3 columns. Read it with pd.read_feather",
        "a PNG image, 30 x 20 pixels",
        "list of 2 {'id': int or null, 'tags'?: list of 1 str}",
        "JSON lines: list of 2 {'at': float}",
        "not valid JSON",
        "a PDF of 2 pages. It reads:\n  Annual report",
        "text, 2 lines. It reads:\n  Dear all",
        "'day': str (dates, with the day or the month first)",
        "'cost': str (numbers as text)",
        "It is not UTF-8",
        "torn.parquet (4 bytes): can't be read",
        "nothing.csv (0 bytes): empty",
    ]:
        assert expected in text
    assert "private" not in text and sorted(tmp_path.iterdir()) == before


def test_only_the_start_of_a_large_file_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(outlines, "_SAMPLE_BYTES", 5000)
    (tmp_path / "long.csv").write_text("a,b\n" + '1,"two\nlines"\n' * 10_000)
    (tmp_path / "longer.csv").write_text("a,b\n" + "1,2\n" * 50_000)
    (tmp_path / "long.json").write_text(json.dumps([{"a": 1}] * 10_000, indent=1))
    (tmp_path / "long.jsonl").write_text('{"b": 1}\n' * 10_000)
    text = describe_files(tmp_path, 5000)
    assert "about 50,000 rows" in text and text.count("rows only") == 2
    assert re.search(r"JSON: list of \d+ {'a'\??: int}\. Counts are of the file's start", text)
    assert re.search(r"JSON lines: list of \d+ {'b': int}", text)


def test_many_files_fit_any_size(tmp_path):
    for number in range(500):
        (tmp_path / f"day{number:03}.csv").write_text("a,b\n1,2\n")
    for letter in "abcdefgh":
        (tmp_path / f"{letter}.md").write_text("word " * 2000)
    for size in (0, 10, 200, 1000, 3000):
        assert len(text := describe_files(tmp_path, size)) <= size
    assert "the first of 500 files up to day499.csv" in text and "h.md" in text and "'a': int64" in text
