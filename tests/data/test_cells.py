"""Columns and classes are read as they are meant, in training and in later rows."""

import datetime

import numpy as np
import pandas as pd
import pytest
from support import facts, infer, make_rows, submit, write_task

from dsray import DsrayError
from dsray.core.options import TaskOptions
from dsray.data.features import Column, build_features, read_features, reader_for
from dsray.data.findings import Findings
from dsray.data.tables import Table
from dsray.data.typed_reader import Spelling, TypedReader

NAN = float("nan")
AMOUNTS = [f"{n}.25" for n in range(20)]
DAYS = [f"2024-03-{day:02d}" for day in range(1, 21)]


def train_on(cells, separator=",", **options):
    table, options = Table("train", pd.DataFrame({"c": cells}), separator), TaskOptions(**options)
    return build_features(TypedReader(table, options), None, ["c"], options, Findings())[:2]


def read_later(columns, cells, separator=","):
    table = Table("new", pd.DataFrame({"c": cells}), separator)
    return read_features(reader_for(table, columns, TaskOptions()), columns, Findings())


def days(column):
    return list(column.dt.strftime("%Y-%m-%d"))


@pytest.mark.parametrize(
    ("cell", "number", "note"),
    [
        ("(829.79)", -829.79, None),
        ("($1,829.79)", -1829.79, None),
        ("829.79-", -829.79, None),
        ("1.5k", 1500, None),
        ("<0.5", 0.5, "<#"),
        ("< .5", 0.5, "< #"),
        (">-3", -3, ">#"),
        ("about 120", 120, "about #"),
        ("12 (estimated)", 12, "# (estimated)"),
        ("pending", NAN, "pending"),
    ],
)
def test_mostly_numbers_stay_numbers_and_odd_cells_keep_what_they_say(cell, number, note):
    columns, frame = train_on([cell] * 9 + AMOUNTS)
    for read in (frame, read_later(columns, [cell, "7"])):
        np.testing.assert_equal(read.c[0], number)
        assert list(read) == ["c", "c (note)"][: 1 + bool(note)]
        assert not note or (read["c (note)"][0] == note and pd.isna(read["c (note)"].iloc[-1]))


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        ([f"EUR {amount}" for amount in AMOUNTS], 0.25),
        ([f"EUR -{n},50" for n in range(1, 20)], -1.5),
        ([f"{n} months" for n in range(3, 20)], 3),
        (["<0.5"] * 30 + AMOUNTS, 0.5),
        (["14:30", "9:05", "23:59:30"], 52_200),
        (["2:30 PM", "12:10 AM"], 52_200),
        (["59:30", "1:02:10"], 3570),
    ],
)
def test_columns_without_a_bare_number(cells, first):
    columns, frame = train_on(cells)
    assert frame.c[0] == read_later(columns, cells[:1]).c[0] == first


@pytest.mark.parametrize("pattern", ["P{:03d}", "Store {}", "555-{:04d}", "20{0:02d}-{0:02d}", "May {}"])
def test_codes_stay_categories(pattern):
    assert train_on([pattern.format(n) for n in range(1, 30)])[0][0].kind == "category"


def test_a_number_in_another_unit_is_not_taken_for_the_trained_one():
    columns, _ = train_on([f"{amount} kg" for amount in AMOUNTS])
    np.testing.assert_equal(list(read_later(columns, ["3 kg", "3", "3 lb"]).c), [3, 3, NAN])


def test_a_stated_type_wins():
    assert train_on(AMOUNTS, column_types="C:category")[0][0].kind == "category"
    assert train_on(["P17", "x"], column_types={"c": "number"})[1].c[0] == 17
    assert days(train_on([20240131, 20240201], column_types="c:time")[1].c) == ["2024-01-31", "2024-02-01"]
    with pytest.raises(DsrayError, match="Did you mean 'colour'"):
        infer(make_rows(), target="y", column_types="color:text")


@pytest.mark.parametrize(
    ("trained", "later", "expected"),
    [
        (["20%", "55%", "90%"], [0.2, 1.0], [20, 100]),
        (["20%", "55%", "90%"], ["20", "50%"], [20, 50]),
        (["0.5%", "4%"], [0.5], [0.5]),
        ([0.2, 0.55, 0.9], ["20%"], [0.2]),
        ([20.0, 55.0, 90.0], ["20%"], [20]),
    ],
)
def test_a_percentage_is_the_same_in_a_workbook_and_in_text(trained, later, expected):
    assert list(read_later(train_on(trained)[0], later).c) == expected


def test_the_decimal_mark_follows_the_new_files_separator():
    columns, _ = train_on(["1.234,5", "2,25"], ";")
    assert [read_later(columns, ["2.125"], separator).c[0] for separator in ",;"] == [2.125, 2125]
    assert read_later(train_on(["2.25"])[0], ["2,125"], ";").c[0] == 2.125


@pytest.mark.parametrize("later", [["1", "0"], [1.0, 0.0], ["yes", "No"], [True, False], ["T", "F"]])
@pytest.mark.parametrize("trained", [["True", "False"], [True, False], ["Y", "N"], ["1", "0"], [1, 0]])
def test_flags_in_any_spelling(trained, later):
    columns, frame = train_on(trained)
    assert read_later(columns, later).equals(frame)


def test_a_test_tables_flags_are_the_trained_ones(tmp_path):
    rows = make_rows().assign(member=["True", "False"] * 100 + ["1", "0"] * 20)
    assert list(infer(write_task(tmp_path, rows))[0].dataset.test.member[:2]) == ["True", "False"]


@pytest.mark.parametrize(
    ("cell", "day"),
    [
        *((cell, "1950-01-01") for cell in ("Jan-1950", "January 1950", "1950 Jan", "01/1950", "1950/01", "1950M01")),
        *((cell, "1950-10-01") for cell in ("1950Q4", "Q4 1950", "Oct-50")),
        *((cell, "2024-01-31") for cell in ("31JAN2024", "31st of January 2024", "2024/1/31", "31-Jan-24", "1/31/24")),
    ],
)
def test_dates_in_any_spelling(cell, day):
    assert days(train_on([cell, day])[1].c) == [day, day]


def test_dates_that_stand_for_never_become_a_note():
    for cells in (["9999-12-31"] * 30 + DAYS, pd.to_datetime(["9999-12-31"] * 30 + DAYS), ["31/12/9999"] * 30 + DAYS):
        _, frame = train_on(cells)
        assert days(frame.c[30:]) == DAYS and frame.c[:30].isna().all() and frame["c (note)"][0] == "far future"
    assert train_on(["ongoing"] * 5 + DAYS)[1]["c (note)"][0] == "ongoing"


def test_dates_that_begin_with_the_year_are_never_swapped():
    cells = ["2024-01-02 03:05 PM", "2024/01/03", "04/01/2024"]
    assert days(train_on(cells, day_first=True)[1].c) == ["2024-01-02", "2024-01-03", "2024-01-04"]
    assert days(train_on([f"24-03-{day:02d}" for day in range(1, 29)])[1].c)[0] == "2024-03-01"


def test_two_digit_years_lie_together():
    columns, frame = train_on(["03/15/55", "09/29/77", "01/20/04"])
    assert list(frame.c.dt.year) == [1955, 1977, 2004]
    assert list(read_later(columns, ["03/15/40", "03/15/12"]).c.dt.year) == [1940, 2012]
    assert read_later(train_on(["1950-01-01", "1990-01-01"])[0], ["03/15/55"]).c[0].year == 1955
    soon = datetime.date.today().year + 3
    assert train_on([f"03/15/{soon % 100}", f"03/15/{soon % 100 - 5}"])[1].c[0].year == soon


def test_a_model_of_the_first_rules_reads_as_it_was_trained():
    old = Spelling.model_validate({"decimal": ".", "day_first": True, "unit": ""})
    numbers = read_later([Column(name="c", kind="number", spelling=old)], ["(5)", "5"])
    dates = read_later([Column(name="c", kind="time", spelling=old)], ["15/03/55", "2024-01-02 03:05 PM", "9999-12-31"])
    np.testing.assert_equal(list(numbers.c), [NAN, 5])
    assert days(dates.c) == ["2055-03-15", "2024-02-01", "9999-12-31"]


def with_target(*labels):
    return make_rows().assign(y=np.resize(np.array(labels, dtype=object), 240))


def test_an_odd_cell_in_a_target_is_named():
    rows = make_rows().astype({"y": "str"})
    rows.loc[4::10, "y"] = "<0.5"
    with pytest.raises(DsrayError, match=r"row 5 .* has '<0.5'"):
        infer(rows, target="y")
    rows.loc[4::10, "y"] = "(0.5)"
    assert infer(rows, target="y")[0].labels.min() == -0.5


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (("AA", "Aa", "aa"), ["AA", "Aa", "aa"]),
        (("AaBb", "aabb", "AABB"), ["AABB", "AaBb", "aabb"]),
        (("Y", "Y", "y", "N", "N", "n"), ["N", "Y"]),
        (("0", "1", "2", "3+"), ["0", "1", "2", "3+"]),
        (("yes", "no", "NA"), ["no", "yes"]),
        (("cat", "dog", "NA"), ["cat", "dog"]),
        (("cat", "dog", "fox", "?"), ["cat", "dog", "fox"]),
        (("EU", "APAC", "NA"), ["APAC", "EU", "NA"]),
        (("None", "Low", "High"), ["High", "Low", "None"]),
        (("Attached", "Detached", "Carport", "NA"), ["Attached", "Carport", "Detached", "NA"]),
    ],
)
def test_classes(labels, classes):
    assert infer(with_target(*labels), target="y")[0].spec.classes == classes


def test_na_is_a_class_where_the_user_names_it(tmp_path):
    rows = with_target("yes", "no", "NA")
    assert "NA" in infer(rows, target="y", column_types="y:category")[0].spec.classes
    assert "NA" in infer(write_task(tmp_path, rows, "The answer is yes, no or NA."))[0].spec.classes
    assert "NA" in infer(write_task(tmp_path, rows, sample={"yes": 0, "no": 0, "NA": 0}))[0].spec.classes


@pytest.mark.parametrize(
    ("order", "description", "options"),
    [
        (["poor", "fair", "good", "excellent"], "", {}),
        (["Low risk", "Medium risk", "High risk"], "", {}),
        (["<18", "18-25", "26-100", "100+"], "", {}),
        (["1 star", "2 stars", "10 stars"], "", {}),
        (["Stage II", "Stage IV", "Stage V", "Stage IX"], "", {}),
        (["egg", "larva", "pupa", "adult"], "Stages run egg < larva < pupa < adult.", {}),
        (["egg", "larva", "pupa", "adult"], "From youngest to oldest: egg, larva, pupa and adult.", {}),
        (["egg", "larva", "pupa", "adult"], "", {"class_order": "egg,Larva,pupa,adult"}),
    ],
)
def test_grades_in_words_keep_their_order(tmp_path, order, description, options):
    task, _ = infer(write_task(tmp_path, with_target(*order), description), metric="qwk", **options)
    assert task.spec.classes == order and list(task.labels[np.argsort(task.file_rows)][:3]) == [0, 1, 2]
    assert submit(task, [0.0] * 40, task.labels[task.scored_rows].astype(float)).y[0] == order[0]


def test_an_order_that_nothing_shows_is_asked_for():
    rows = with_target(*(order := ["egg", "larva", "pupa", "adult"]))
    with pytest.raises(DsrayError, match="class_order="):
        infer(rows, target="y", metric="qwk")
    _, summary = infer(rows.astype({"y": pd.CategoricalDtype(order, ordered=True)}), target="y", metric="qwk")
    assert facts(summary)["class order"] == " < ".join(order)
