"""A blend's members share what is the same in them, and nothing else."""

import pytest

from dsray.core.code.merging import merge_modules
from dsray.core.code.source import join_statements
from dsray.core.code.space import read_space, with_defaults

PLAIN = "import math\nSCALE = {}\ndef root(x):\n    return math.sqrt(x)\ndef fit():\n    return root(4) * SCALE\n"


def merged(*codes):
    result = merge_modules(dict(enumerate(codes)), {number: ["fit"] for number in range(len(codes))}, [])
    exec(source := join_statements(result.statements), module := {})
    return source, [eval(fit, module)() for (fit,) in result.exports.values()]


def test_a_shared_definition_is_written_once():
    source, results = merged(PLAIN.format(1), PLAIN.format(5), PLAIN.format(1) + "def unused(): pass")
    assert results == [2, 10, 2] and source.count("def root(") == source.count("import math") == 1
    assert source.count("def fit_") == 2 and "unused" not in source


@pytest.mark.parametrize(
    "other",
    [
        "seen = []\ndef fit():\n    seen.append(1)\n    return len(seen) + 2",
        "class A:\n    seen = []\ndef fit():\n    A.seen.append(1)\n    return len(A.seen) + 2",
        "n = 2\ndef fit():\n    global n\n    n += 1\n    return n",
        "import cmath as math\ndef fit():\n    return abs(math.sqrt(-9))",
        "def root(x): return 3\ndef fit():\n    return (lambda root: root)(root=root(0))",
        "SCALE = 3\ndef fit():\n    return int(f'''\n{SCALE}''')",
        "SCALE = 1\nSCALE += 2\ndef fit(): return SCALE",
        "from math import *\ndef fit(): return sqrt(9)",
        "def abs(x): return 3\nfit_1 = 0\ndef fit(): return abs(fit_1)",
        "A = 1; B = 2\ndef fit(): return A + B",
    ],
)
def test_members_never_disturb_each_other(other):
    assert merged(PLAIN.format("abs(-1)"), other, other)[1] == [2, 3, 3]


def test_tuned_values_go_in_place():
    code = """SPACE = {
    "é": {"low": 1, "high": 9, "default": 2},  # kept
    "b": {"choices": ["x", None, "'y"]},
    "c": {"low": 0.0, "high": 1.0,},
}"""
    for params in ({"é": 7, "b": "'y", "c": 0.25}, {"é": 2, "b": None, "c": 0.5}):
        tuned = with_defaults(code, params)
        assert {name: dimension.start for name, dimension in read_space(tuned).items()} == params
        assert "# kept" in tuned and tuned.count("SPACE") == 1 and with_defaults(tuned, params) == tuned
