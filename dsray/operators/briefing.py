"""What a model is told that never changes during a run."""

import platform
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from typing import Any

import numpy as np

from dsray.core.code.needs import package_name
from dsray.core.events import TaskSummary
from dsray.core.node import Node
from dsray.core.options import Options
from dsray.core.utils.extras import has_extra
from dsray.journal.folder import RunFolder
from dsray.knowledge.entries import labels_in
from dsray.recipes.profile import profile_of
from dsray.scoring.steps_ahead import describe_backtests
from dsray.tasks.preview import (
    analyse_errors,
    describe_columns,
    describe_feature_sets,
    describe_rows,
    describe_series,
    describe_sides,
    describe_target,
    diagnose,
)
from dsray.tasks.scripts import ScriptTask
from dsray.tasks.task import Task

_LIBRARIES = (
    "numpy", "pandas", "scipy", "scikit-learn", "lightgbm", "xgboost", "catboost", "statsmodels", "torch",
    "torchvision", "torchaudio", "timm", "transformers", "pillow", "librosa", "soundfile", "pyarrow", "pydicom",
)  # fmt: skip
_WEIGHTS = {
    "vision": ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k", "timm/vit_small_patch14_dinov2.lvd142m"),
    "text": ("sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased", "google-t5/t5-small"),
}


@dataclass(frozen=True)
class Briefing:
    facts: dict[str, Any]  # variables of every prompt
    labels: frozenset[str]  # the kinds of task
    description: str  # what knowledge is matched against
    errors_of: Callable[[Node, RunFolder], str]


def brief(task: Task | ScriptTask, summary: TaskSummary, options: Options) -> Briefing:
    facts: dict[str, Any] = {
        "metric": summary.metric,
        "direction": summary.direction,
        "network": options.network,
        **libraries(),
    }
    facts["packages"] = [package_name(requirement) for requirement in options.allow_packages]
    facts["absent"] = [name for name in facts["absent"] if name not in facts["packages"]]
    facts["whole_designs"] = options.recipes_first and isinstance(task, Task)
    if isinstance(task, ScriptTask):
        facts |= {"script": True, "goal": task.goal, "files": task.listing, "graded": summary.verified, "diagnosis": ""}
        return Briefing(facts, labels_in(f"{task.goal} {task.listing}"), task.goal, lambda node, folder: "")

    def errors_of(node: Node, folder: RunFolder) -> str:
        rows = np.concatenate([task.folds[fold].held for fold in sorted(node.folds)])
        predicted = folder.held_predictions(node)
        backtests = describe_backtests(task, sorted(node.folds), predicted) if task.spec.series else ""
        return f"{backtests}\n{analyse_errors(task, rows, predicted)}".strip()

    profile = profile_of(task)
    facts |= {
        "script": False,
        "goal": task.spec.goal,
        "problem": task.spec.problem,
        "instructions": task.kind.instructions(),
        "classes": task.kind.classes,
        "targets": task.kind.targets,
        "weighted": task.weights is not None,
        "forward": task.dataset.splitter.times is not None,
        "media": sorted(set(task.spec.media.values())),
        "side_tables": describe_sides(task),
        "monotone": task.spec.monotone,
        "dated": bool(task.dataset.dated),
        "undated": len(task.spec.joins) > len(task.dataset.dated),
        "feature_sets": describe_feature_sets(task),
        "rows": len(task.folds[0].train),
        "series": task.spec.series,
        "series_shape": describe_series(task),
        "sizes": describe_rows(task),
        "target": describe_target(task),
        "columns": describe_columns(task),
        "validation": next(finding.value for finding in summary.findings if finding.what == "validation"),
        "diagnosis": diagnose(task) if options.diagnosis else "",
    }
    if not (profile.media or profile.texts or not task.kind.is_numeric):
        facts["weights"] = []
    kinds = {"tabular": profile.tabular, "text": profile.texts > 0, "time series": profile.forward_in_time}
    kinds |= {"image": bool(profile.images), "audio": bool(profile.sounds)}
    shape = f"{task.spec.problem}, {summary.metric}, {facts['validation']}. {', '.join(task.spec.targets[:5])} from"
    description = f"{task.spec.goal[:1500]}\n{shape} {', '.join(task.dataset.train.columns[:40])}"
    return Briefing(facts, frozenset(kind for kind, holds in kinds.items() if holds), description, errors_of)


def libraries() -> dict[str, Any]:
    installed, absent = [f"Python {platform.python_version()}"], []
    for name in _LIBRARIES:
        try:
            installed.append(f"{name} {metadata.version(name)}")
        except metadata.PackageNotFoundError:
            absent.append(name)
    weights = [name for extra, names in _WEIGHTS.items() if has_extra(extra) for name in names]
    return {"installed": installed, "absent": absent, "weights": weights}
