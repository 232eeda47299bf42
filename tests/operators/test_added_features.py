"""The recipes' feature changes, around code that they did not write."""

import numpy as np
import pytest
from recipe_support import awkward_task, catalog_for, loss_of
from support import Story, infer, make_rows

from dsray.core.code.space import read_space
from dsray.core.node import Request
from dsray.core.utils.files import write_durably
from dsray.journal.folder import RunFolder
from dsray.operators.added_features import WithAddedFeatures
from dsray.operators.recipes import RecipeOperator

# It can't take missing values, and its names are those of the wrapper's parts.
OWN = """
import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

SPACE = {"penalty": {"low": 0.01, "high": 10.0, "default": 1.0}}
SEED = "its own"


def Columns(rows):
    return np.arcsinh(rows.filter(regex="^(x|count|derived)").to_numpy(float))


def fit(X, y, context):
    assert SEED == "its own" and (X.index == range(len(X))).all()
    if context.problem == "regression":
        model = Ridge(context.params["penalty"]).fit(Columns(X), y)
        return lambda rows: model.predict(Columns(rows))
    model, seen = LogisticRegression().fit(Columns(X), y), np.unique(y)
    return lambda rows: model.predict_proba(Columns(rows)) @ np.eye(context.classes)[seen]


if __name__ == "__main__":
    raise SystemExit("not as part of another module")
"""


class Steps:
    def __init__(self, task, path, author="model"):
        self.story, self.folder, catalog = Story(), RunFolder(path), catalog_for(task, ["linear"])
        self.operator = WithAddedFeatures(RecipeOperator(catalog), catalog, self.folder)
        self.story.finish(self.story.request(Request(step="draft", author=author), params={"penalty": 2.0}), 1.0)
        write_durably(self.folder.code(0), OWN)

    def ideas(self, parent):
        return {
            idea.name: idea for idea in self.operator.ideas("improve", self.story.tree.nodes[parent], self.story.tree)
        }

    def improve(self, parent, name, loss=2.0):
        request, scratch = Request(step="improve", parent=parent, idea=self.ideas(parent)[name]), Story()
        scratch.tree.nodes = list(self.story.tree.nodes)
        candidate = self.operator.propose(scratch.tree.nodes[scratch.request(request)], self.story.tree)
        node = self.story.finish(self.story.request(request, **dict(candidate.proposal)), loss)
        write_durably(self.folder.code(node.id), candidate.code)
        assert candidate.proposal.params == {"penalty": 2.0} and read_space(candidate.code) == read_space(OWN)
        return candidate.code


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "author"), [("values", "model"), ("classes", "builtin")])
def test_every_change_runs_around_a_models_or_a_users_code(name, author, tmp_path):
    steps = Steps(task := awkward_task(name), tmp_path, author)
    assert len(steps.ideas(0)) >= 6
    for change in steps.ideas(0):
        code = steps.improve(0, change)
        assert loss_of(code, {}, task, tmp_path) < 1.5 * loss_of(OWN, {}, task, tmp_path) and "__main__" not in code
    assert list(steps.ideas(0)) == ["another seed"]


def test_changes_add_up_in_one_wrapper_and_lower_the_loss(tmp_path):
    rows = make_rows(rows=600).assign(y=lambda rows: rows.x * rows["count"] + 6.0 * (rows.colour == "red"))
    steps = Steps(task := infer(rows, target="y")[0], tmp_path)
    codes = [OWN, steps.improve(0, "target means", 0.9), steps.improve(1, "generated features")]
    losses = [loss_of(code, {}, task, tmp_path) for code in codes]
    assert (np.diff(losses) < -0.3).all() and codes[2].count("def fit_with_features") == 1
