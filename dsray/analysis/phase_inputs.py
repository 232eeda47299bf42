"""What AutoKaggle's phases may read: nothing of the holdout."""

import shutil

from dsray.core.errors import DsrayError
from dsray.core.utils.files import write_durably
from dsray.journal.folder import RunFolder
from dsray.tasks.scripts import ScriptTask
from dsray.tasks.task import Task

LABEL = "__y__"


def check_task(task: Task | ScriptTask) -> None:
    if isinstance(task, Task) and len(task.folds) > 1:
        raise DsrayError(
            "autokaggle keeps one holdout from all its phases. Leave out --folds and any folds of your own."
        )


def write_inputs(task: Task | ScriptTask, folder: RunFolder) -> None:
    folder.inputs.mkdir(exist_ok=True)
    if isinstance(task, ScriptTask):
        for name, path in task.files().items():
            (copy := folder.inputs / name.removeprefix("input/")).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        return
    rows = task.folds[0].train
    train, labels = task.dataset.train.take(rows).reset_index(drop=True), task.labels[rows]
    columns = {LABEL: labels} if labels.ndim == 1 else {f"{LABEL}{n}": column for n, column in enumerate(labels.T)}
    for name, frame in {"train": train.assign(**columns), "test": task.dataset.test}.items():
        if len(frame):
            write_durably(folder.inputs / f"{name}.parquet", frame.to_parquet())
    for side in folder.task.glob("side/*.parquet"):
        write_durably(folder.inputs / "side" / side.name, side.read_bytes())
