"""Each switch of the search changes the policy's decisions."""

from collections import Counter

import pytest
from support import Story

from dsray.core import events
from dsray.core.events import BranchDropped, NodeBlended
from dsray.core.interfaces import Capacity
from dsray.core.node import Idea, Request
from dsray.core.options import Options
from dsray.policies.paired import PairedPolicy, _AfterRecipes
from dsray.policies.tree import TreePolicy


class EndlessIdeas:
    def ideas(self, step, parent, tree):
        yield Idea()


def decide(story, author="builtin", **options):
    options = Options(**{"num_drafts": 2, "tune_prob": 0, "branch_patience": 1000} | options)
    return TreePolicy(options, author, EndlessIdeas()).decide(story.tree, Capacity())


def funded(story, **options):
    return Counter(story.tree.nodes[decide(story, seed=seed, **options).parent].branch for seed in range(60))


def two_branches(first, second, **limits):
    story = Story(**limits)
    story.add(first), story.add(second)
    for _ in range(8):
        story.add(first, 0), story.add(second, 1)
    return story


def test_greedy_prob_and_mcts():
    story = two_branches(1.0, 1.1)
    assert funded(story, allocator="greedy") == {0: 60}
    assert 5 < funded(story, allocator="greedy", greedy_prob=0.8)[1] < 20
    assert funded(story, allocator="mcts") == {0: 60}
    for _ in range(30):
        story.request(Request(step="improve", parent=0))
    assert funded(story, allocator="mcts") == {1: 60}


def test_a_gain_for_the_blend_earns_nodes():
    story = two_branches(1.0, 1.02)
    for node in story.tree.branches[1]:
        story.record(events.NodeBlended(node=node, gain=0.01, members=(0, node)))
    assert funded(story, blend_reward=True)[1] > 30 > funded(story, blend_reward=False)[1]


def test_of_two_equals_the_cheaper_is_funded():
    story = two_branches(1.0, 1.001, seconds=100)
    for node in story.tree.nodes:
        story.record(events.NodeRefitted(node=node.id, seconds=0.1 if node.branch else 10))
    assert funded(story, cost_aware=True)[1] > 30 > funded(story, cost_aware=False)[1]


def test_late_in_the_run_only_the_best_is_funded():
    story = two_branches(1.0, 1.02, nodes=20)
    assert funded(story, late_focus=True) == {0: 60} != funded(story, late_focus=False)


@pytest.mark.parametrize(
    ("options", "step", "idea"),
    [
        ({}, "improve", "free"),
        ({"reflect_on_stall": True}, "improve", "rethink"),
        ({"merge_on_stall": True}, "merge", "free"),
        ({"merge_on_stall": True, "stall_after": 6}, "improve", "free"),
    ],
)
def test_a_stall(options, step, idea):
    story = Story()
    for parent, loss in [(None, 1.0), (None, 2.0)] + [(0, 1.5)] * 4:
        request = Request(step="draft" if parent is None else "improve", parent=parent, author="model")
        story.finish(story.request(request), loss)
    request = decide(story, "model", **options)
    assert (request.step, request.idea.kind) == (step, idea)


@pytest.mark.parametrize(("useful", "drafts"), [(True, 3), (True, 0), (False, 3)])
def test_a_model_gets_the_share_that_it_earns(useful, drafts):
    story = Story(nodes=100)
    options = Options(num_drafts=2, model_drafts=drafts, allocator="greedy")
    policy = PairedPolicy(options, TreePolicy(options, "builtin", EndlessIdeas()), EndlessIdeas())
    for number in range(100):
        request = policy.decide(story.tree, Capacity())
        story.finish(story.request(request), 1.0 if request.author == "builtin" else 0.99**number if useful else None)
    own = [node for node in story.tree.nodes if node.request.author == "model"]
    assert len(own) > 50 if useful else len(own) < 20
    assert (own[0].step == "draft") == bool(drafts) and sum(node.step == "draft" for node in own) == drafts


@pytest.mark.parametrize("paying", ["draft", "improve"])
def test_calls_go_to_the_step_that_pays_and_never_to_a_weak_parent(paying):
    story = Story()
    story.finish(story.request(Request(step="draft")), 1.0)
    weak = story.finish(story.request(Request(step="draft")), 1.2)
    policy = _AfterRecipes(Options(), "model", EndlessIdeas())
    for _ in range(40):
        request = policy.decide(story.tree, Capacity())
        if isinstance(request, BranchDropped):
            story.record(request)
            continue
        node = story.finish(story.request(request), 1.01)
        story.record(NodeBlended(node=node.id, gain=0.01 * (request.step == paying), members=(0,)))
    own = story.tree.nodes[2:]
    assert sum(node.step == paying for node in own) > 0.6 * len(own) and all(node.parent != weak.id for node in own)
