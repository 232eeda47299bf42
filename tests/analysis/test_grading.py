"""Reading questions, grading answers, and the rules of the question set."""

import build_questions
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsray.analysis.questions.grading import is_right, is_wholly_right
from dsray.analysis.questions.reading import Question, read_questions
from dsray.core.errors import DsrayError


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bad_lines_are_reported_and_the_others_read(tmp_path, encoding):
    lines = [
        '{"task_id": 5, "question": "Où?", "answer": "", "guidelines": "A code.", "level": "Easy"}',
        "",
        '{"task_id": "5", "question": "Again?"}',
        '{"task_id": "6", "question": ',
        "[1]",
        '{"task_id": "7", "question": " "}',
        '{"task_id": {}, "question": "What?"}',
        '{"task_id": "8", "question": "How\u2028much?", "answer": 1.50, "other": 1}',
        '{"task_id": "9", "question": "Which?", "answer": [0, "b"], "level": null}',
    ]
    (path := tmp_path / "q.jsonl").write_text("\r\n".join(lines), encoding=encoding)
    questions, faults = read_questions(path)
    assert questions == [
        Question("5", "Où?", "A code.", "easy", None),
        Question("8", "How\u2028much?", answer="1.50"),
        Question("9", "Which?", answer="0, b"),
    ]
    assert [fault.partition(":")[0] for fault in faults] == [f"q.jsonl, line {n}" for n in range(3, 8)]
    assert "line 1 has the task_id '5'" in faults[0]


def test_an_unreadable_file_or_line_is_named(tmp_path):
    with pytest.raises(DsrayError, match="No such file"):
        read_questions(path := tmp_path / "q.jsonl")
    path.write_bytes(b'{"task_id": 1, "question": "O\xf9?"}\n{"task_id": 2, "question": "Who?"}')
    questions, (fault,) = read_questions(path)
    assert questions == [Question("2", "Who?")] and "line 1: it is not UTF-8" in fault


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("0.12013", "0.120132"),
        ("12.914", "12.91"),
        ("12.9", "12.91"),
        ("9", "9.04"),
        ("336780", "336776"),
        ("$1,234.50", "1234.5"),
        ("12.91 EUR", "12.91"),
        ("73.15%", "73.15"),
        ("not applicable.", "Not Applicable"),
        ("A-320", "a-320"),
        ("['b'; 'a']", "A, B"),
        ("e: 13.571", "E:13.57"),
        ("[B: 2.004, A: 1]", "A: 1.0, B: 2.00"),
        ("[]", ""),
    ],
)
def test_right_answers(answer, expected):
    assert is_right(answer, expected) and is_wholly_right(answer, expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("-5", "5"),
        ("5 or 6", "5"),
        ("D:13.57", "E:13.57"),
        ("2013-01-05", "2013-05-01"),
        ("It is NL", "NL"),
        ("the largest merchants by volume", "the largest merchant by volume"),
    ],
)
def test_answers_that_the_official_scorer_passes_but_no_library_learns_from(answer, expected):
    assert is_right(answer, expected) and not is_wholly_right(answer, expected)


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("0.12", "0.120132"),
        ("9", "9.4"),
        ("0.004", "0.00"),
        ("12.92", "12.91"),
        ("1e-3", ".001"),
        ("125", "12.5"),
        ("E:1.357", "E:13.57"),
        ("1, 2", "1, 2, 3"),
        ("1, 1, 2", "1, 2, 2"),
        ("709,741,454", "454, 709, 741"),
        ("Crossfit Hanna", "Crossfit_Hanna"),
        ("", "Not Applicable"),
        ("nan", "1"),
    ],
)
def test_wrong_answers(answer, expected):
    assert not is_right(answer, expected) and not is_wholly_right(answer, expected)


@given(st.lists(st.text("ab01.e-: ", min_size=1, max_size=8), max_size=5))
def test_any_list_matches_itself_in_another_order(items):
    assert is_right("; ".join(items), "; ".join(reversed(items)))


def test_the_question_set_follows_its_manual():
    flights = {
        "carrier": "AA",
        "origin": "JFK",
        "dest": "LAX",
        "month": [12, 3, 8],
        "tailnum": ["N1", None, "N1"],
        "dep_time": [600, None, 2200],
        "sched_dep_time": [559, 600, 2100],
        "arr_delay": [120, None, 130],
        "distance": [699, 700, 1800],
        "time_hour": ["clear", "unrecorded", "wet"],
    }
    tables = {
        "flights": flights,
        "weather": {"origin": "JFK", "time_hour": ["clear", "wet"], "visib": 3, "precip": [0, 1], "wind_speed": 25},
        "planes": {"tailnum": ["N1"], "year": 2000, "seats": 200},
        "airlines": {"carrier": ["AA"], "name": "American"},
        "airports": {"faa": ["LAX"], "tzone": "West"},
    }
    rows = build_questions.by_the_manual({name: pd.DataFrame(table) for name, table in tables.items()})
    assert list(rows.season) == ["winter", "spring", "summer"]
    assert list(rows.compensation) == [200 * 0.8 * 20, 120 * 0.8 * 35, 0]
    rule = {"origin": None, "size": None, "haul": None, "night": None, "fixed": 10, "per_seat": 0}
    rules = [rule, rule | {"size": "large", "haul": "long", "night": True, "per_seat": 0.5}]
    assert list(build_questions.fees(rules, rows)) == [10, 0, 120]
