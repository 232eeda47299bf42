"""A large file, which is read in batches, gives what the same rows give in a small one."""

import numpy as np
import pandas as pd
import pytest
from support import infer

from dsray.core.options import TaskOptions
from dsray.data import formats
from dsray.data.large_csv import Irregular


def rows(count=600):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"id": [f"{number / 100:.2f}" for number in range(count)], "size": random.normal(size=count)})
    return table.assign(
        count=random.integers(-(10**6), 10**6, count),
        code=[f"{number:05d}" for number in random.permutation(count)],
        price=[f"{value:.2f}" if value < 90 else "NA" for value in random.uniform(0, 100, count)],
        colour=random.choice(["red", "Red", "blue ", "", "a,\nb"], count),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 10**8, count), "s"),
        flag=random.integers(0, 2, count),
        y=random.choice(["low", "mid", "top", "NA"], count),
    )


def late(table, column, cell):
    return table.assign(**{column: table[column].astype(object).mask(table.index >= len(table) - 3, cell)})


SAVED = {
    "plain": lambda table: table.to_csv(index=False).encode(),
    "title and blank rows": lambda table: (
        b"Sales\n\n" + table.to_csv(index=False).replace("\n1.", "\n\n1.").encode() + b"\n"
    ),
    "semicolons": lambda table: (
        table.drop(columns="price").to_csv(index=False, sep=";", decimal=",").encode("utf-8-sig")
    ),
    "utf-16": lambda table: table.to_csv(index=False, sep="\t", lineterminator="\r\n").encode("utf-16"),
    "an empty column": lambda table: table.assign(**{"": ""}).to_csv(index=False).encode(),
    "a late word": lambda table: late(table, "size", "pending").to_csv(index=False).encode(),
    "a late fraction": lambda table: late(table, "count", 0.5).to_csv(index=False).encode(),
    "a short row": lambda table: table.to_csv(index=False).encode() + b"9.99,1\n",
}


@pytest.fixture
def as_large(monkeypatch):
    def switch():
        monkeypatch.setattr(formats, "LARGE_FILE", 0)
        monkeypatch.setattr("dsray.data.large_csv._BATCH_BYTES", 8000)

    return switch


@pytest.mark.parametrize("way", SAVED)
def test_the_task_is_the_same(way, tmp_path, as_large):
    (file := tmp_path / "train.csv").write_bytes(SAVED[way](rows()))
    small, small_summary = infer(file, target="y")
    numbers = formats.read_table(file, TaskOptions()).row_number(np.arange(600))
    as_large()
    large, summary = infer(file, target="y")
    table = formats.read_table(file, TaskOptions())
    assert (table.frame["flag"].dtype == "category") == (way != "a short row")
    assert list(table.row_number(np.arange(600))) == list(numbers) and table.text("id")[10] in ("0.10", "0,10")
    assert (large.spec, summary.findings, summary.warnings) == (
        small.spec,
        small_summary.findings,
        small_summary.warnings,
    )
    pd.testing.assert_frame_equal(large.dataset.train, small.dataset.train)
    pd.testing.assert_frame_equal(large.layout.template, small.layout.template)


@pytest.mark.parametrize("suffix", [".csv", ".csv.gz", ".parquet"])
def test_parts_add_up_to_the_file(suffix, tmp_path, as_large):
    table, file = rows(), tmp_path / f"rows{suffix}"
    table.to_parquet(file) if suffix == ".parquet" else table.to_csv(file, index=False)
    with pytest.raises(Irregular):
        next(formats.read_table_parts(file, TaskOptions(), 200, ()))
    as_large()
    parts = list(formats.read_table_parts(file, TaskOptions(), 200, ()))
    assert len(parts) == 3 and list(pd.concat([part.text("code") for part in parts])) == list(table.code)
    assert parts[-1].row_number(len(parts[-1].frame) - 1) == 600


def test_numbers_are_narrowed_only_where_that_is_exact(monkeypatch):
    monkeypatch.setattr("dsray.problems.dataset._LONG", 0)
    table = rows(1500)[["size", "count", "flag", "y"]]
    table = table.assign(single=table["size"].astype("float32").where(table.flag > 0), late=[1] * 1499 + [0.1])
    wide = infer(table, target="y")[0].dataset
    kinds = (narrow := wide.narrowed()).train.dtypes.astype(str).to_dict()
    assert kinds == {"size": "float64", "count": "float32", "flag": "int8", "single": "float32", "late": "float64"}
    pd.testing.assert_frame_equal(narrow.training_rows(), wide.train)


def test_a_long_column_is_judged_by_all_the_steps_of_its_cycle(monkeypatch):
    monkeypatch.setattr("dsray.data.typed_reader._MOST_VALUES", 250)
    table = pd.DataFrame({"reading": np.arange(999) % 4 * 1000 + np.arange(999) / 1000, "y": np.arange(999) % 7 / 2})
    assert infer(table, target="y")[0].spec.columns[0].spelling.largest == pytest.approx(3001, abs=1)
