"""Optuna's choice of the next step: on which branch, of which kind, and whether with longer training."""

from collections.abc import Mapping, Sequence

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import create_trial

from dsray.tuning.studies import STUDY_NAME


def choose_arm(rewards: Mapping[str, Sequence[float]], seed: int) -> str:
    """Choose by TPE, from a study with a trial for each reward that an arm has had."""
    space = {"arm": CategoricalDistribution(list(rewards))}
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1)
    study = optuna.create_study(study_name=STUDY_NAME, direction="maximize", sampler=sampler)
    study.add_trials(
        create_trial(params={"arm": arm}, distributions=dict(space), value=reward)
        for arm, own in rewards.items()
        for reward in own
    )
    return str(study.ask(dict(space)).params["arm"])
