"""`load_model` and `predict`."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsray.core.utils.own_files import check_output
from dsray.results.table_files import check_out, write_table

if TYPE_CHECKING:
    import pandas as pd

    from dsray.predictor.batch import Rows
    from dsray.predictor.predictor import Predictor


def load_model(folder: str | os.PathLike[str], *, node: int | None = None, retrain: bool = False) -> Predictor:
    """Load the winner of a run folder, or a copy of its `model` folder. `node` names another of the run's nodes.

    With `retrain`, models that are missing or were saved under other versions are trained again from the run's code.
    """
    if node is None:
        return _load(Path(folder).expanduser(), retrain)
    from dsray.results.view import RunView

    run, copy = RunView(folder), Path(tempfile.mkdtemp(prefix="dsray-"))
    try:
        run._write_model(node, copy)
        model = _load(copy, retrain)
    except BaseException:
        shutil.rmtree(copy, ignore_errors=True)
        raise
    model._own(copy)
    return model


def _load(folder: Path, retrain: bool) -> Predictor:
    from dsray.predictor.predictor import Predictor
    from dsray.predictor.runner import NeedsRetraining

    try:
        return Predictor(folder)
    except NeedsRetraining:
        if not retrain:
            raise
    from dsray.api.retraining import retrain_winner

    retrain_winner(folder)
    return Predictor(folder)


def predict(
    folder: str | os.PathLike[str],
    rows: Rows,
    out: str | os.PathLike[str] | None = None,
    *,
    node: int | None = None,
    retrain: bool = False,
    **how: Any,
) -> pd.DataFrame:
    """Load a run's winner, predict once, and write the result to `out` if it is given.

    The other arguments are those of `load_model` and `Predictor.predict`.
    """
    path = None if out is None else check_out(Path(out).expanduser())
    if path:
        check_output(path)
    with load_model(folder, node=node, retrain=retrain) as model:
        answer = model.predict(rows, **how)
    if path:
        write_table(answer, path)
    return answer
