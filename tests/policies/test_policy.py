"""The tree policy and real Optuna, on trees whose scores the test makes up."""

import logging
import math
import random
from collections import Counter

import pytest
from support import Story

from dsray.core.code.space import Dimension
from dsray.core.events import BranchDropped
from dsray.core.interfaces import Capacity
from dsray.core.node import Idea, Request
from dsray.core.options import Options
from dsray.policies.tree import TreePolicy
from dsray.tuning.params import suggest_params


class EndlessIdeas:
    def ideas(self, step, parent, tree):
        yield Idea(fold_seconds=parent and parent.fold_seconds)


def policy(**options):
    options = Options(**options)
    return TreePolicy(options, "builtin", EndlessIdeas())


def grow(levels, nodes, **options):
    """Each branch's nodes scatter around its level. A level of None always fails after its draft."""
    story, chosen, noise = Story(), policy(num_drafts=len(levels), **options), random.Random(0)
    while len(story.tree.nodes) < nodes:
        if isinstance(decision := chosen.decide(story.tree, Capacity()), BranchDropped):
            story.record(decision)
            continue
        node = story.request(decision)
        level = levels[story.tree.nodes[node].branch] or (1.0 if decision.step == "draft" else None)
        story.finish(node, level and level * noise.uniform(1, 1.01))
    return story.tree, [len(story.tree.branches[branch]) for branch in range(len(levels))]


@pytest.mark.parametrize("levels", [(1.0, 1.2, 1.4), (1.4, 1.2, 1.0)])
def test_the_sampler_alone_favours_the_best_branch_and_still_explores(levels):
    tree, counts = grow(levels, 60, branch_patience=1000)
    assert not tree.dropped
    assert counts[levels.index(1.0)] > 30 and min(counts) > 1
    assert all("TPE" in node.request.reason for node in tree.nodes[3:])


@pytest.mark.parametrize("levels", [(1.0, 1.01, 2.0, 3.0), (3.0, 2.0, 1.01, 1.0)])
def test_only_hopeless_branches_are_dropped_whatever_their_order(levels, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    tree, counts = grow(levels, 60, branch_patience=2)
    assert not caplog.records, "Optuna's announcements would land among the run's lines"
    assert {levels[branch] for branch in tree.dropped} == {2.0, 3.0}
    assert all(counts[branch] == 2 and "pruner" in reason for branch, reason in tree.dropped.items())


def test_a_branch_that_keeps_crashing_is_starved():
    _, (crashing, sound) = grow((None, 1.0), 60, debug_prob=0)
    assert crashing < sound / 3


def test_greedy_always_takes_the_best_node():
    tree, counts = grow((1.2, 1.0, 1.4), 20, allocator="greedy")
    assert counts == [1, 18, 1] and not tree.dropped


def test_round_robin_is_even_and_rank_leans_to_the_best():
    assert grow((1.2, 1.0, 1.4), 21, allocator="round_robin")[1] == [7, 7, 7]
    second, first, third = grow((1.2, 1.0, 1.4), 150, allocator="rank")[1]
    assert first > second > third > 10


def test_a_node_that_would_not_finish_gives_way_to_a_quicker_one():
    story = Story()
    for loss, seconds in ((1.0, 9), (1.1, 2)):
        story.finish(story.request(Request(step="draft")), loss, seconds=seconds)
    chosen = policy(num_drafts=2, allocator="greedy")
    requests = [chosen.decide(story.tree, Capacity(fold_seconds=seconds)) for seconds in (10, 5)]
    assert [(request.parent, request.idea.fold_seconds) for request in requests] == [(0, 9), (1, 2)]


def test_a_draft_that_would_not_finish_gives_way_to_a_later_one():
    class TwoRecipes:
        def ideas(self, step, parent, tree):
            return iter([Idea(name="slow", fold_seconds=9), Idea(name="quick", fold_seconds=2)])

    assert (
        TreePolicy(Options(), "builtin", TwoRecipes()).decide(Story().tree, Capacity(fold_seconds=5)).idea.name
        == "quick"
    )


def test_the_same_tree_gives_the_same_decision():
    tree, _ = grow((1.0, 1.0, 1.0), 12)
    assert policy(num_drafts=3).decide(tree, Capacity()) == policy(num_drafts=3).decide(tree, Capacity())
    assert len({policy(num_drafts=3, seed=seed).decide(tree, Capacity()).parent for seed in range(10)}) > 1


def test_pending_drafts_count_and_then_the_policy_waits():
    story, chosen = Story(), policy(num_drafts=3)
    for _ in range(3):
        story.request(chosen.decide(story.tree, Capacity()))
    assert [node.step for node in story.tree.nodes] == ["draft"] * 3
    assert chosen.decide(story.tree, Capacity()) == "wait"


def test_free_workers_spread_over_branches():
    story, chosen = Story(), policy(num_drafts=2)
    story.tree.workers = 8
    story.add(1.0), story.add(2.0)
    for _ in range(8):
        story.request(chosen.decide(story.tree, Capacity()))
    assert max(Counter(node.branch for node in story.tree.nodes[2:]).values()) <= 5


def test_the_last_nodes_wait_for_results():
    story = Story(nodes=8)
    for _ in range(4):
        story.add(1.0)
    story.request(Request(step="improve", parent=0)), story.request(Request(step="improve", parent=1))
    assert policy().decide(story.tree, Capacity(2)) == "wait"
    assert policy().decide(story.tree, Capacity(20)).step in ("improve", "tune")


def test_debugging_has_a_probability_and_a_depth():
    story = Story()
    story.add(1.0), story.add(None), story.add(None, parent=1, step="debug")
    repair = policy(num_drafts=2, debug_prob=1).decide(story.tree, Capacity())
    assert (repair.step, repair.parent) == ("debug", 2) and "broken" in repair.reason
    assert policy(num_drafts=2, debug_prob=0).decide(story.tree, Capacity()).parent == 0
    assert policy(num_drafts=2, debug_prob=1, max_debug_depth=1).decide(story.tree, Capacity()).parent == 0


@pytest.mark.parametrize(("chance", "step"), [(0, "improve"), (1, "tune")])
def test_tune_prob(chance, step):
    tree, _ = grow((1.0,), 6, tune_prob=chance)
    assert {node.step for node in tree.nodes[1:]} == {step}


def test_tuning_closes_in_on_the_best_value():
    story, space = Story(), {"rate": Dimension(low=1e-4, high=1.0, log=True)}
    story.add(5.0, space=space, params={"rate": 1.0})
    for seed in range(30):
        params = suggest_params(story.tree.leader, story.tree, seed)
        story.add(1 + (math.log10(params["rate"]) + 2) ** 2, story.tree.leader.id, "tune", space=space, params=params)
    assert sorted(node.score.loss for node in story.tree.nodes[-12:])[5] < 1.5  # random search's median is 2


def test_tuning_ends_when_every_choice_was_tried():
    story, space = Story(), {"kind": Dimension(choices=("a", "b"))}
    draft = story.add(1.0, space=space, params={"kind": "a"})
    assert suggest_params(draft, story.tree, 0) == {"kind": "b"}
    story.add(2.0, 0, "tune", space=space, params={"kind": "b"})
    assert suggest_params(draft, story.tree, 1) is None
