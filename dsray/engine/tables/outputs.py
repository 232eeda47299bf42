"""The files that a user takes away: submission.csv, best_solution.py and the model."""

import numpy as np
import pandas as pd

from dsray.core.code.needs import Needs, package_name, read_needs
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.engine.tables.solution import solution_source
from dsray.journal.folder import RunFolder
from dsray.journal.history import score_of, size_and_time
from dsray.journal.migrations import solution_of_format_1
from dsray.predictor.card import ModelCard, write_model
from dsray.predictor.mixtures import final_predictions, mixture_of
from dsray.scoring.adjustments import Adjustment
from dsray.scoring.bands import fit_bands, task_facts
from dsray.scoring.scores import fit_adjustment, fit_rule
from dsray.scoring.selection import corrected_score
from dsray.tasks.task import Task

QUANTILES = "quantiles.csv"
_CLEAR_LEAD = 1.05
_MOST_ROWS_FOR_BANDS, _MOST_TARGETS = 2_000_000, 50  # past these, bands are too slow to fit unasked


def pick_winner(tree: Tree, task: Task) -> Node | None:
    """Return the best complete node. If time ran out before any was, the partial one that got furthest."""
    partial = (node for node in tree.nodes if node.status == "partial" and node.folds and task.has_test)
    if task.spec.series:  # a partial node has only backtests, whose models forecast from too early
        return _forecaster(tree)
    return tree.best or max(partial, key=lambda node: len(node.folds), default=None)


def _forecaster(tree: Tree) -> Node | None:
    """Return the latest blend, unless one node is clearly better. A narrow lead on a few backtests seldom lasts."""
    blend = next((node for node in reversed(tree.nodes) if node.step == "blend" and node.score), None)
    is_close = blend and tree.best and not tree.blend_is_stale and tree.loss_ratio(blend, tree.best) < _CLEAR_LEAD
    return blend if is_close else tree.best


def write_winner(folder: RunFolder, tree: Tree, task: Task, winner: Node) -> None:
    card = card_of(folder, tree, task, winner)
    final = card.adjustment.apply(_submitted(folder, tree, task, winner))
    submission = task.submission(final, card.decision_rule)
    if task.spec.quantiles:
        with_bands = submission.join(_quantiles_of(task, card, final))
        if task.spec.has_sample:  # which fixes the submission's columns
            folder.own_files.write(QUANTILES, _as_csv(with_bands))
        submission = submission if task.spec.has_sample else with_bands
    folder.own_files.write(folder.submission.name, _as_csv(submission))
    folder.own_files.write(folder.best_solution.name, solution_source(folder, tree, winner, task.spec.targets))
    write_model(folder, tree, card, folder.model)


def card_of(folder: RunFolder, tree: Tree, task: Task, node: Node) -> ModelCard:
    """Return all that makes a node's trained models into predictions for new rows."""
    held, adjustment, rule = _fitted(folder, task, node)
    mixture = mixture_of(tree, task, node)
    codes = {member: folder.read_code(member) for member in sorted({model.node for model in mixture.models()})}
    needs = list(map(_downloads, codes.values()))
    packages = {name for need in needs for name in need.packages}
    is_long = task.spec.series and len(task.labels) > _MOST_ROWS_FOR_BANDS and not task.spec.quantiles
    has_bands = task.spec.problem == "regression" and task.kind.targets <= _MOST_TARGETS and not is_long
    return ModelCard(
        winner=node.name,
        task=task.spec,
        mixture=mixture,
        rule=None if rule is None else rule.tolist(),
        adjustment=adjustment,
        bands=fit_bands(task, sorted(node.folds), held) if has_bands else [],
        score=(node is tree.best and corrected_score(tree, node)) or score_of(node),
        predict_seconds=size_and_time(tree, node)[1],
        threads=tree.threads,
        side_file_readers=[member for member in codes if task.spec.joins and "side_files" in codes[member]],
        reads_side_rows=any("side_rows" in code for code in codes.values()),
        pretrained=sorted({name for need in needs for name in need.pretrained}),
        packages=tuple(one for one in tree.options.get("allow_packages", ()) if package_name(one) in packages),
    )


def submission_of(folder: RunFolder, tree: Tree, task: Task, node: Node) -> pd.DataFrame:
    _, adjustment, rule = _fitted(folder, task, node)
    return task.submission(adjustment.apply(_submitted(folder, tree, task, node)), rule)


def adjustment_of(folder: RunFolder, task: Task, node: Node) -> Adjustment:
    return _fitted(folder, task, node)[1] if task.spec.adjusts else Adjustment()


def _fitted(folder: RunFolder, task: Task, node: Node) -> tuple[np.ndarray, Adjustment, np.ndarray | None]:
    """Return a node's adjusted held-out predictions, the adjustment, and the rule that turns them into labels."""
    rows, held = np.concatenate([task.folds[fold].held for fold in sorted(node.folds)]), folder.held_predictions(node)
    held = (adjustment := fit_adjustment(task, rows, held)).apply(held)
    return held, adjustment, fit_rule(task, rows, held)


def _submitted(folder: RunFolder, tree: Tree, task: Task, node: Node) -> np.ndarray:
    return final_predictions(folder, tree, task, node) if task.has_test else folder.held_predictions(node)


def _quantiles_of(task: Task, card: ModelCard, final: np.ndarray) -> pd.DataFrame:
    """Return the quantiles of the submission's rows."""
    rows = task.dataset.test if task.has_test else task.dataset.train.take(task.scored_rows)
    facts = task_facts(task, slice(None), rows) if task.spec.series else rows
    table = card.bands[0].table(task.spec.targets[0], task.spec.quantiles, final, facts)
    return table.take(task.layout.rows).reset_index(drop=True)


def recognise_files(folder: RunFolder, tree: Tree, task: Task) -> None:
    """Record what an earlier version wrote for the winner so far, so that only a user's edits are kept aside."""
    if folder.own_files.is_unrecorded and (winner := pick_winner(tree, task)) and folder.has_predictions(winner):
        folder.own_files.record(folder.submission.name, _as_csv(submission_of(folder, tree, task, winner)))
        folder.own_files.record(folder.best_solution.name, solution_of_format_1(folder.read_code(winner.id), winner))


def _as_csv(submission: pd.DataFrame) -> str:
    return str(submission.to_csv(index=False, lineterminator="\n"))


def _downloads(code: str) -> Needs:
    return read_needs(code) if "PRETRAINED" in code or "PACKAGES" in code else Needs()
