"""What a candidate may declare and return."""

import numpy as np
import pytest

from dsray.core.code.space import InvalidCandidate, read_space
from dsray.problems import KINDS, InvalidPredictions


def test_space_is_read_without_running_the_module():
    space = read_space(
        "raise SystemExit\n"
        "SPACE: dict = {'a': {'low': 1, 'high': 100, 'log': True}, 'b': {'choices': ['x', None]},\n"
        "               'c': {'low': 0, 'high': 0.5, 'default': 0.1}}"
    )
    assert {name: part.start for name, part in space.items()} == {"a": 10, "b": "x", "c": 0.1}
    assert space["a"].whole and not space["c"].whole
    assert read_space("x = 1") == {}


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def fit(:", "SyntaxError"),
        ("SPACE = dict(a=1)", "must be a literal"),
        ("SPACE = {'a': {'low': 2, 'high': 1}}", r"SPACE\['a'\].*below"),
        ("SPACE = {'a': {'low': 0, 'high': 1, 'log': True}}", "above 0"),
        ("SPACE = {'a': {'low': 0, 'high': 1, 'default': 7}}", "default"),
        ("SPACE = {'a': {'low': 0, 'hi': 1}}", "hi"),
        ("SPACE = {'gaps': {'strategy': 'median'}}", r"'strategy'.*An entry is .*low.*choices"),
    ],
)
def test_a_bad_space_is_explained(code, message):
    with pytest.raises(InvalidCandidate, match=message):
        read_space(code)


@pytest.mark.parametrize(
    ("problem", "classes", "given", "stored"),
    [
        ("binary", 2, [0.2, 0.9], [0.2, 0.9]),
        ("binary", 2, [[0.8, 0.2], [0.1, 0.9]], [0.2, 0.9]),
        ("multiclass", 3, [[0.1, 0.1, 0.2], [1, 0, 0]], [[0.25, 0.25, 0.5], [1, 0, 0]]),
        ("ordinal", 3, [[0, 0.5, 0.5], [1, 0, 0]], [1.5, 0]),
        ("ordinal", 3, [-0.2, 2.4], [-0.2, 2.4]),
        ("regression", 0, [[5], [7]], [5, 7]),
    ],
)
def test_allowed_forms_are_stored_alike(problem, classes, given, stored):
    np.testing.assert_allclose(KINDS[problem](classes).check(given, 2), stored)


@pytest.mark.parametrize(
    ("problem", "classes", "given", "message"),
    [
        ("regression", 0, [1, 2, 3], r"shape \(3,\); expected values of shape \(2,\)"),
        ("regression", 0, [1, np.nan], "1 of predict's values are NaN.*expected finite"),
        ("regression", 0, [1, np.inf], "infinite"),
        ("regression", 0, None, "NoneType"),
        ("binary", 2, ["yes", "no"], "not numeric; expected probabilities"),
        ("binary", 2, [-3, 2], "between 0 and 1"),
        ("multiclass", 3, [0, 2], r"expected probabilities of shape \(2, 3\)"),
        ("multiclass", 3, [[0, 0, 0], [1, 0, 0]], "row of zeros"),
    ],
)
def test_bad_predictions_say_what_was_expected(problem, classes, given, message):
    with pytest.raises(InvalidPredictions, match=message):
        KINDS[problem](classes).check(given, 2)
