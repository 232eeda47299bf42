"""The files that a user takes away: submission.csv, best_solution.py and the model."""

import numpy as np
import pandas as pd

from dsray.core.code.needs import Needs, package_name, read_needs
from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.engine.tables.solution import solution_source
from dsray.journal.folder import RunFolder
from dsray.journal.migrations import solution_of_format_1
from dsray.predictor.card import ModelCard, write_model
from dsray.predictor.mixtures import final_predictions, mixture_of
from dsray.scoring.bands import Bands, fit_bands, task_facts
from dsray.scoring.scores import fit_rule
from dsray.tasks.task import Task

QUANTILES = "quantiles.csv"
_CLEAR_LEAD = 1.05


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
    submission, rule = submission_of(folder, tree, task, winner)
    bands = None
    if task.spec.quantiles:
        bands = fit_bands(task, sorted(winner.folds), folder.held_predictions(winner), task.spec.quantiles)
        with_bands = submission.join(_quantiles_of(folder, tree, task, winner, bands))
        if task.spec.has_sample:  # which fixes the submission's columns
            folder.own_files.write(QUANTILES, _as_csv(with_bands))
        submission = submission if task.spec.has_sample else with_bands
    folder.own_files.write(folder.submission.name, _as_csv(submission))
    folder.own_files.write(folder.best_solution.name, solution_source(folder, tree, winner, task.spec.targets))
    mixture, stored_rule = mixture_of(tree, task, winner), None if rule is None else rule.tolist()
    members = {model.node for model in mixture.models()}
    codes = {node: folder.read_code(node) for node in sorted(members)}
    needs = list(map(_downloads, codes.values()))
    packages = {name for need in needs for name in need.packages}
    card = ModelCard(
        winner=winner.name,
        task=task.spec,
        mixture=mixture,
        rule=stored_rule,
        bands=bands,
        threads=tree.threads,
        side_file_readers=[node for node in codes if task.spec.joins and "side_files" in codes[node]],
        reads_side_rows=any("side_rows" in code for code in codes.values()),
        pretrained=sorted({name for need in needs for name in need.pretrained}),
        packages=tuple(one for one in tree.options.get("allow_packages", ()) if package_name(one) in packages),
    )
    write_model(folder, tree, card)


def _quantiles_of(folder: RunFolder, tree: Tree, task: Task, node: Node, bands: Bands) -> pd.DataFrame:
    """Return the quantiles of the submission's rows."""
    final = final_predictions(folder, tree, task, node) if task.has_test else folder.held_predictions(node)
    facts = task_facts(task, slice(None), task.dataset.test) if task.spec.series else None
    return bands.table(task.spec.targets[0], final, facts).take(task.layout.rows).reset_index(drop=True)


def recognise_files(folder: RunFolder, tree: Tree, task: Task) -> None:
    """Record what an earlier version wrote for the winner so far, so that only a user's edits are kept aside."""
    if folder.own_files.is_unrecorded and (winner := pick_winner(tree, task)) and folder.has_predictions(winner):
        folder.own_files.record(folder.submission.name, _as_csv(submission_of(folder, tree, task, winner)[0]))
        folder.own_files.record(folder.best_solution.name, solution_of_format_1(folder.read_code(winner.id), winner))


def _as_csv(submission: pd.DataFrame) -> str:
    return str(submission.to_csv(index=False, lineterminator="\n"))


def _downloads(code: str) -> Needs:
    return read_needs(code) if "PRETRAINED" in code or "PACKAGES" in code else Needs()


def submission_of(folder: RunFolder, tree: Tree, task: Task, node: Node) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Return a node's submission, and the rule that turned its predictions into labels."""
    rows = np.concatenate([task.folds[fold].held for fold in sorted(node.folds)])
    held = folder.held_predictions(node)
    final = final_predictions(folder, tree, task, node) if task.has_test else held
    return task.layout.fill(final, rule := fit_rule(task, rows, held)), rule
