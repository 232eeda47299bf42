"""The portfolio and its policy, on stored results that the test makes up and on the bundled ones."""

import numpy as np
import pytest
from recipe_support import catalog_for
from support import Story, infer, make_rows

from dsray.core import events
from dsray.core.interfaces import Capacity
from dsray.core.node import Idea, Request
from dsray.core.options import Options
from dsray.operators.recipes import RecipeOperator
from dsray.policies.portfolio import PortfolioPolicy
from dsray.policies.tree import TreePolicy
from dsray.tuning.portfolio import Portfolio, StoredResults, bundled_results

NAMES = ["trees", "copy", "line", "trees: deeper", "trees: values 1"]
RANDOM = np.random.default_rng(0)
NOISE, OF_TREES, OF_LINE, OF_DEEPER = RANDOM.normal(size=(4, 20_000))
# On the first task a line helps the trees, and on the second only deeper trees do.
ERRORS = NOISE + np.array(
    [
        [OF_TREES, OF_TREES, OF_LINE, OF_TREES * 1.2, OF_TREES * 1.2],
        [OF_TREES, OF_TREES, OF_TREES * 3, OF_DEEPER, OF_TREES * 1.2],
    ]
)


def portfolio(shape):
    squares, distances = (ERRORS**2).mean(axis=2), ((ERRORS[:, :, None] - ERRORS[:, None]) ** 2).mean(axis=3)
    values, shapes = '{"trees: values 1": {"depth": 3}}', np.array([[0.0], [10.0]])
    stored = StoredResults(np.array(NAMES), values, shapes, np.ones((2, 5)), np.sqrt(squares), squares, distances)
    return Portfolio(stored, [shape], rows=10**9)


class Ideas:
    def __init__(self, drafts=("trees", "copy", "line"), seconds=None):
        self.drafts, self.seconds = drafts, seconds or {}

    def ideas(self, step, parent, tree):
        tried = {node.request.idea.name for node in tree.nodes}
        names = {"draft": self.drafts, "improve": ["deeper"] * (parent is tree.nodes[0]) if parent else []}.get(
            step, []
        )
        return (
            Idea(kind="recipe", name=name, fold_seconds=self.seconds.get(name, 1))
            for name in names
            if name not in tried
        )


def second_request(shape, ideas=None, capacity=None, **options):
    story, options = Story(seconds=60), Options(**{"recipes": ["all"], "cost_aware": True} | options)
    policy = PortfolioPolicy(options, ideas or Ideas(), portfolio(shape))
    story.finish(story.request(policy.decide(story.tree, Capacity())), 1.0, seconds=1)
    return policy.decide(story.tree, capacity or Capacity())


def test_a_gain_is_that_of_the_best_blend_and_a_copy_adds_nothing():
    forecast, (trees, _, line, *_) = portfolio(0).forecast(["trees"], {}), ERRORS[0]
    least = min((((1 - share) * trees + share * line) ** 2).mean() for share in np.linspace(0, 1, 101))
    assert forecast["line"].gains[0] == pytest.approx(1 - least / (trees**2).mean(), rel=1e-3)
    assert forecast["copy"].expected < 1e-6


def test_results_so_far_tell_tasks_of_one_shape_apart():
    deeper = [portfolio(5).forecast(["trees"], {"trees": 1, "line": loss})["trees: deeper"] for loss in (1, 2.2)]
    assert deeper[0].expected < 0.01 < 0.2 < deeper[1].expected


def test_optuna_takes_the_step_that_helped_on_tasks_of_this_shape():
    line, deeper = second_request(0), second_request(10)
    assert (line.step, line.idea.name) == ("draft", "line") and "lower the blend's loss by 2" in line.reason
    assert (deeper.step, deeper.parent, deeper.idea.name) == ("improve", 0, "deeper")


def test_time_counts_against_an_idea_and_one_that_cannot_finish_is_left():
    assert second_request(5.1, Ideas(seconds={"deeper": 50})).idea.name == "line"
    assert second_request(4.9, Ideas(seconds={"line": 50})).idea.name == "deeper"
    assert second_request(0, Ideas(seconds={"line": 9}), Capacity(fold_seconds=5)).idea.name != "line"


def test_recipes_that_the_user_names_or_wrote_are_drafted_first():
    assert second_request(10, recipes=["trees", "line"]).step == "draft"
    assert second_request(10, Ideas(("trees", "line", "mine.py"))).idea.name == "mine.py"
    assert second_request(0, allocator="rank").idea.name == "line"  # and not the copy, which is listed before it


def test_the_bundled_results_name_the_recipes_as_they_are():
    tasks = [infer(make_rows(problem, 600), target="y")[0] for problem in ("regression", "binary")]
    facts = {"skewed_target": True, "metric": "mae", "numbers": 20}
    catalogs = [catalog_for(task, **facts) for task in tasks]
    declared = {key for catalog in catalogs for key in catalog.recipes}
    changes = {f"{k}: {c.name}" for catalog in catalogs for k, one in catalog.recipes.items() for c in one.improvements}
    stored = set(bundled_results().names)
    assert declared <= stored and len(catalogs[0].data.shape) == bundled_results().shapes.shape[1]
    assert {name for name in stored if ": " in name and ": values" not in name} <= changes


def test_another_seed_is_offered_for_as_long_as_it_gains():
    catalog, story = catalog_for(infer(make_rows(), target="y")[0], ["lightgbm"]), Story()
    operator, codes = RecipeOperator(catalog), set()
    story.add(1.0, state={"recipe": "lightgbm", "settings": catalog.recipes["lightgbm"].settings})
    for gain in (0.01, 0, 0.01, 0, 0):
        (idea,) = (idea for idea in operator.ideas("improve", story.tree.nodes[0], story.tree) if idea.repeats)
        node = story.finish(story.request(Request(step="improve", parent=0, idea=idea)), 1.1)
        story.record(events.NodeBlended(node=node.id, gain=gain, members=(0,)))
        codes.add(operator.propose(node, story.tree).code)
    assert len(codes) == 5 and not any(
        idea.repeats for idea in operator.ideas("improve", story.tree.nodes[0], story.tree)
    )


@pytest.mark.parametrize(
    ("options", "limits", "rows", "gain", "nodes"),
    [
        ({"patience": "auto"}, {"seconds": 600}, 100, 0, 31),
        ({"patience": "auto"}, {"seconds": 600}, 10_000, 0, 61),
        ({"patience": 5}, {"nodes": 500}, 10_000, 0, 6),
        ({"patience": "auto"}, {"seconds": 600}, 100, 0.001, 31),  # as chance would give
        ({"patience": "auto"}, {"seconds": 600}, 10_000, 0.001, None),
        ({"patience": "auto"}, {"nodes": 500}, 100, 0, None),
        ({"patience": "never"}, {"seconds": 600}, 100, 0, None),
    ],
)
def test_the_search_stops_once_it_gains_no_more_than_chance(options, limits, rows, gain, nodes):
    class Endless:
        def ideas(self, step, parent, tree):
            return iter([Idea()] * (parent is not None or not tree.nodes))

    story, policy = Story(**limits), TreePolicy(Options(allocator="greedy", **options), "builtin", Endless(), rows)
    while len(story.tree.nodes) < 80 and (decision := policy.decide(story.tree, Capacity())) != "converged":
        node = story.finish(story.request(decision), 1.0)
        story.record(events.NodeBlended(node=node.id, gain=gain if node.id else 0.5, members=(0,)))
    assert len(story.tree.nodes) == (nodes or 80)
    story.record(events.RunResumed(limits=story.tree.limits))
    assert policy.decide(story.tree, Capacity()) != "converged"


def test_the_first_recipe_follows_a_users_start_and_one_too_slow_blocks_nothing():
    story, ideas = Story(seconds=60), Ideas(("trees", "line", "mine.py"), {"trees": 3, "mine.py": 99})
    policy = PortfolioPolicy(Options(recipes=["all"], num_drafts=9), ideas, portfolio(0))
    story.finish(story.request(Request(step="draft", idea=Idea(kind="start", name="start 1, own.py"))), 1.0)
    for expected in ("trees", "line", "deeper"):
        request = policy.decide(story.tree, Capacity(fold_seconds=5))
        assert story.finish(story.request(request), 1.0).request.idea.name == expected
