"""The reasons to trust a run's result, and to doubt it."""

import math
from collections.abc import Iterator
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from dsray.core.node import Node
from dsray.core.tree import Tree
from dsray.core.utils.units import format_score
from dsray.journal.history import History
from dsray.report import words

_MOST_NOTICES = 20
_CLEAR = 2  # standard errors

Level = Literal["good", "note", "warning"]


class Check(NamedTuple):
    level: Level
    text: str


def checks(history: History) -> list[Check]:
    """Return the reasons to trust or doubt a result, the warnings first."""
    tree, winner = history.tree, history.tree.winner
    found = list(_of_score(tree, winner)) if winner and winner.folds else []
    if not tree.start.task.scored:
        found += _of_answer(winner)
    if tree.confined is False:
        risk = "a candidate could have read the labels" if tree.start.task.scored else "they could reach any file"
        found.append(Check("warning", f"Jobs ran unconfined, so {risk}."))
    elif tree.confined:
        found.append(Check("good", "Every job ran confined, with only its own inputs in reach."))
    found += [Check("warning", warning) for warning in tree.start.task.warnings]
    for message, times in history.notices.most_common(_MOST_NOTICES):
        found.append(Check("warning", message + (f" ({times} times)" if times > 1 else "")))
    if (others := len(history.notices) - _MOST_NOTICES) > 0:
        found.append(Check("warning", f"The journal has {words.count(others, 'more warning')}."))
    if tree.model_stop and tree.model_stop.reason == "model_error":
        found.append(Check("warning", tree.model_stop.message))
    return sorted(found, key=lambda check: ("warning", "good", "note").index(check.level))


def standard_error(values: list[float]) -> float | None:
    return stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None


def runner_up(tree: Tree, winner: Node) -> Node | None:
    """Return the winner's nearest rival: the best single node for a blend, and else the best of another branch."""
    rivals = (node for node in tree.nodes if node.score and node.branch not in (None, winner.branch))
    return min(rivals, key=tree.relative_loss, default=None)


def _of_answer(winner: Node | None) -> Iterator[Check]:
    yield Check("note", "An analysis has no score. Read its steps before you rely on its answer.")
    if winner and winner.status == "partial":
        yield Check("warning", f"Node {winner.id:03d} reached a limit before it had finished.")
    if winner and winner.accepted is not None:
        level: Level = "good" if winner.accepted else "warning"
        yield Check(level, f"Node {winner.id:03d} was {'accepted' if winner.accepted else 'rejected'} in its review.")


def _of_score(tree: Tree, winner: Node) -> Iterator[Check]:
    task, values = tree.start.task, [fold.value for fold in winner.folds.values()]
    if not task.verified:
        yield Check("warning", "Unverified: the script printed its own score, and nothing checked it.")
    elif tree.options.get("grader"):
        yield Check("good", "Verified: your grader computed the score.")
    else:
        scheme = "".join(f" ({finding.value})" for finding in task.findings if finding.what == "validation")
        yield Check("good", f"Verified: dsray computed the score, on labels that the winner never saw{scheme}.")
        if task.written_by_model:
            yield Check("warning", "A model wrote the metric and the reader. Check them in task_code.py.")
        if winner.score and abs(winner.score.loss) < 1e-9:
            yield Check("warning", "The score is perfect. Check that no column gives the target away.")
    if len(values) < task.folds:
        yield Check("warning", f"The winner ran only {len(values)} of {task.folds} folds before the run stopped.")
    if len(values) > 1:
        yield Check("note", f"Its folds score from {min(values):.4g} to {max(values):.4g}.")
        if winner.score and (rival := runner_up(tree, winner)):
            yield _margin(winner, rival)
    elif task.folds == 1:
        yield Check("note", "It was scored once, so the score's spread is unknown.")
    tried = sum(bool(node.folds) for node in tree.nodes)
    best = f"It is the best of {tried:,} nodes on the same rows"
    if tree.stop and tree.stop.score is not None and winner.score:
        own, corrected = format_score(winner.score.value), format_score(tree.stop.score)
        yield Check("note", f"{best}, so its own score of {own} is corrected to {corrected}.")
    elif tried > 1:
        yield Check("note", f"{best}, so expect a slightly worse score on new ones.")


def _margin(winner: Node, rival: Node) -> Check:
    gains = [rival.folds[fold].loss - own.loss for fold, own in winner.folds.items()]
    who = f"the best {'single node' if winner.branch is None else 'of another branch'} ({rival.id:03d})"
    lead = f"It beats {who} on {sum(gain > 0 for gain in gains)} of {len(gains)} folds"
    if fmean(gains) > _CLEAR * (standard_error(gains) or 0):
        return Check("good", f"{lead}, by {fmean(gains):.2g} on average: over twice the standard error.")
    return Check("note", f"{lead}. The gap is within the folds' noise, so either may do better on new rows.")
