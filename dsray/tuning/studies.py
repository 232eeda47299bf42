"""Optuna studies live in memory and are rebuilt from the tree for each decision, so the journal is all the state."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages import InMemoryStorage
from optuna.trial import TrialState, create_trial

from dsray.core.node import Node
from dsray.core.tree import Tree

_HISTORY, _PENDING = 100, 20  # trials in a rebuilt study
WORST = 1e6  # a failure's value. Told FAIL, a sampler learns nothing and keeps returning to what crashes.
STUDY_NAME = "dsray-decision"

# Optuna announces each new study. Setting its level would silence the user's own studies too.
logging.getLogger(InMemoryStorage.__module__).addFilter(lambda record: STUDY_NAME not in record.getMessage())


def value_of(node: Node, tree: Tree) -> float:
    return min(tree.relative_loss(node), WORST)


def rebuild_study(
    sampler: optuna.samplers.BaseSampler,
    space: Mapping[str, BaseDistribution],
    history: Iterable[tuple[Node, dict[str, Any], float]],
) -> optuna.Study:
    """Make a study with a trial for each node. Pending nodes are running trials, which the sampler avoids."""
    study = optuna.create_study(study_name=STUDY_NAME, direction="minimize", sampler=sampler)
    for node, params, loss in history:
        pending = node.status == "pending"
        state, value = (TrialState.RUNNING, None) if pending else (TrialState.COMPLETE, loss)
        study.add_trial(create_trial(params=params, distributions=dict(space), state=state, value=value))
    return study


def recent(nodes: list[Node], tree: Tree) -> list[Node]:
    """Return at most _HISTORY nodes that have ended, the latest and the best of the rest, and a few pending ones."""
    ended, pending = ([node for node in nodes if (node.status == "pending") == side] for side in (False, True))
    latest = math.ceil(_HISTORY * 0.8)
    return sorted(ended[:-latest], key=tree.relative_loss)[: _HISTORY - latest] + ended[-latest:] + pending[-_PENDING:]
