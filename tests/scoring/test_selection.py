"""What keeps a score true when the winner is chosen among many."""

import numpy as np
import pytest
from support import Story, facts, infer, make_rows

from dsray.core import events
from dsray.core.node import Request, Score
from dsray.scoring.blending import Mixer
from dsray.scoring.selection import corrected_score


def tree_of(losses, direction="minimize"):
    story = Story()
    task = story.tree.start.task.model_copy(update={"folds": len(losses[0]), "direction": direction})
    story.tree.start = story.tree.start.model_copy(update={"task": task})

    def scored(loss):
        return Score(value=loss if direction == "minimize" else 1 - loss, loss=loss)

    for by_fold in losses:
        node = story.request(Request(step="draft"))
        for fold, loss in enumerate(by_fold):
            story.record(events.FoldScored(node=node, fold=fold, score=scored(loss)))
        story.record(events.NodeFinished(node=node, status="complete", score=scored(np.mean(by_fold))))
    return story.tree


@pytest.mark.parametrize(("direction", "true"), [("minimize", 0.3), ("maximize", 0.7)])
def test_the_best_of_equal_nodes_is_corrected_to_their_true_score(direction, true):
    random = np.random.default_rng(0)
    trees = [tree_of(random.normal(0.3, 0.05, (30, 5)), direction) for _ in range(40)]
    assert abs(np.mean([tree.best.score.value for tree in trees]) - true) > 0.04
    corrected = [corrected_score(tree, tree.best) or tree.best.score.value for tree in trees]
    assert np.mean(corrected) == pytest.approx(true, abs=0.012)


def test_a_clear_winner_and_a_single_fold_are_not_corrected():
    for tree in (tree_of([[0.1, 0.2, 0.3], [0.3, 0.4, 0.5]]), tree_of([[0.1], [0.2]])):
        assert corrected_score(tree, tree.best) is None


def test_a_blend_of_few_rows_spreads_its_weight_over_equal_members():
    task, random = infer(make_rows(rows=60), target="y")[0], np.random.default_rng(0)
    truth = task.labels[task.scored_rows] + random.normal(size=60)
    weights = Mixer(task, task.scored_rows, [truth + random.normal(0, 0.1, 60) for _ in range(4)]).weights()
    assert weights.min() > 0.15


@pytest.mark.parametrize(("rows", "seconds", "folds"), [(240, 300, 15), (1000, 300, 10), (240, 60, 5), (2000, 300, 5)])
def test_a_small_table_is_cut_several_times_if_there_is_time(rows, seconds, folds, tmp_path):
    make_rows(rows=rows).to_csv(tmp_path / "train.csv", index=False)
    make_rows(rows=20, seed=1).drop(columns="y").assign(id=range(9000, 9020)).to_csv(tmp_path / "test.csv", index=False)
    task, summary = infer(tmp_path, seconds, target="y")
    assert len({tuple(fold.held) for fold in task.folds}) == folds and f"{folds} folds" in facts(summary)["validation"]
    assert set(np.bincount(task.scored_rows)) == {folds // 5}
