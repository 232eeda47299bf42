"""A recipe in Python becomes one module, with only the code that its task and settings use."""

import ast
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from recipe_support import awkward_task, catalog_for, loss_of

from dsray import DsrayError
from dsray.core.code.source import split_statements
from dsray.core.utils.files import bundled
from dsray.recipes.bundler import Bundle
from dsray.recipes.files import built_in_names, gather_sources, open_recipes
from dsray.recipes.folding import fold, without_annotations
from dsray.recipes.profile import profile_of

BRANCHES = '''def f(x):
    out = []
    # about A
    if A:  # é
        out.append("é" if B else (1, 2))
    elif x > 0:
        out.append(A or B and x)
    elif B and x < -1:
        out.append("""one
        two""")
    elif not C:
        return [C and (x or 3), (lambda: 4)() if A else 5]
    else:
        if B:
            out.append("""six
            seven""")
    for _ in range(2):
        if C:
            out.append((x if x else 7) if B or A else -x)
    if B: out.append(8)
    if C == "c":
        return out
    return [*out, f"{9 if A else 10}"]
'''


@given(st.booleans(), st.booleans(), st.sampled_from(["", "c", "d"]))
def test_folding_changes_no_result(a, b, c):
    constants = {"A": a, "B": b, "C": c}
    folded = fold(BRANCHES, tuple(constants.items()))
    exec(BRANCHES, before := dict(constants))
    exec(folded, after := dict(constants))
    assert [after["f"](x) for x in (-2, -1, 0, 1)] == [before["f"](x) for x in (-2, -1, 0, 1)]
    assert "if A:" not in folded and "if C" not in folded


def test_annotations_go_except_from_fields():
    code = "class A:\n    n: int = 1\n    def f(self, x: int = 2, *y: 'é') -> list[int]:\n        z: int = x\n"
    assert without_annotations(code) == "class A:\n    n: int = 1\n    def f(self, x=2, *y):\n        z = x\n"


@pytest.mark.parametrize("facts", [{}, {"images": ('a "b"\n',), "sounds": ("c",), "gpus": 1, "seconds": 60}])
def test_every_built_in_is_self_contained_and_has_no_unused_definition(facts):
    data, sources = replace(profile_of(awkward_task("binary with text")), **facts), gather_sources([])
    recipes = open_recipes("all", sources, data)
    assert list(recipes) == built_in_names()
    for name, recipe in recipes.items():
        code = recipe.code(recipe.declaration().settings)
        statements = split_statements(code)
        defined, read = ({n for part in statements for n in getattr(part, kind)} for kind in ("defines", "reads"))
        assert "dsray" not in code and max(map(len, code.splitlines())) <= 120, name
        assert read - defined <= set(__builtins__) | {"__class__"}, name
        assert defined - read <= {"fit", "embed", "SPACE", "GPU", "PRETRAINED"}, name


def test_a_setting_brings_in_its_parts():
    catalog = catalog_for(awkward_task("values"), ["lightgbm"])
    assert "TargetEncoder" not in catalog.drafts["lightgbm"] and "ClassEncoder" not in catalog.drafts["lightgbm"]
    assert "class TargetEncoder" in catalog.code("lightgbm", {"MEANS": True})


def test_a_copy_of_a_built_in_file_works_beside_the_original(tmp_path):
    (copy := tmp_path / "linear.py").write_text(
        bundled("recipes/linear.py").read_text().replace("KNOTS = 6", "KNOTS = 3")
    )
    catalog = catalog_for(task := awkward_task("values"), [str(copy), "all"])
    assert "KNOTS = 3" in catalog.drafts["linear.py:linear"] and "KNOTS = 6" in catalog.drafts["linear"]
    assert loss_of(catalog.drafts["linear.py:linear"], {}, task, tmp_path) < 1.3


def test_a_recipe_may_build_on_parts_and_neighbours_as_it_is_imported(tmp_path):
    (tmp_path / "my_shift.py").write_text("SHIFT = 0.0\n")
    (tmp_path / "mine.py").write_text("""
import numpy as np
import my_shift
from dsray.ml.targets import TargetScaler

CALLS = 0
SHIFT = my_shift.SHIFT
np.zeros(1); scaler = TargetScaler()

class Mine(TargetScaler):
    pass

def fit(X, y, context):
    global CALLS
    CALLS += 1
    if CALLS:
        line = np.polyfit(X.x, scaler.fit_transform(y), 1)
    assert Mine()
    return lambda rows: scaler.inverse_transform(np.polyval(line, rows.x)) + SHIFT
""")
    catalog = catalog_for(task := awkward_task("values"), [str(tmp_path / "mine.py")])
    assert loss_of(catalog.drafts["mine.py"], {}, task, tmp_path) < 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@recipe\ndef mine(data): return Recipe('a', settings={'DEPTH': 2})", "sets DEPTH, but has no constant"),
        ("@recipe\ndef mine(data): return None", "must return a Recipe"),
        ("@recipe\ndef mine(data): return Recipe('a', gain=data.rowz)", "has a mistake: AttributeError.*rowz"),
        ("@recipe\ndef mine(data): return Recipe('a', gain=-1)", "is invalid: gain"),
        ("@recipe\ndef mine(data): return Recipe('a', extra='visoin')", "unknown extra.*vision"),
        ("def fit(:", "mistake on line 2"),
        ("from dsray.ml import encoders\ndef fit(): encoders", "Import a part by its own name"),
        ("import dsray.ml.encoders\ndef fit(): dsray", "Import a part by its own name"),
        ("from dsray.ml.nothing import A\ndef fit(): A", "dsray.ml.nothing, which does not exist"),
        ("from dsray.ml.columns import Columns\nTable = 1\ndef fit(): Columns, Table", "both define Table"),
    ],
)
def test_a_mistake_shows_before_the_run(tmp_path, text, message):
    (tmp_path / "mine.py").write_text(f"from dsray.recipes import Recipe, recipe\n{text}\n")
    with pytest.raises(DsrayError, match=message):
        catalog_for(awkward_task("values"), [str(tmp_path / "mine.py")])


@given(st.text(st.characters(codec="utf-8")))
def test_a_text_setting_stays_text(text):
    code = Bundle("a.py", {"a.py": "NAME = ''\ndef fit(): return NAME"}, {"NAME": text}).code()
    assert ast.literal_eval(ast.parse(code).body[0].value) == text
