"""`load_model` and `predict`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dsray.core.utils.own_files import check_output
from dsray.results.table_files import check_out, write_table

if TYPE_CHECKING:
    import pandas as pd

    from dsray.predictor.predictor import Predictor, Rows


def load_model(folder: str | os.PathLike[str], *, retrain: bool = False) -> Predictor:
    """Load the winner of a run folder, or a copy of its `model` folder.

    With `retrain`, models that are missing or were saved under other versions are trained again from the run's code.
    """
    from dsray.predictor.predictor import NeedsRetraining, Predictor

    try:
        return Predictor(folder)
    except NeedsRetraining:
        if not retrain:
            raise
    from dsray.api.retraining import retrain_winner

    retrain_winner(Path(folder).expanduser())
    return Predictor(folder)


def predict(
    folder: str | os.PathLike[str],
    rows: Rows,
    out: str | os.PathLike[str] | None = None,
    *,
    retrain: bool = False,
    **how: Any,
) -> pd.DataFrame:
    """Load a run's winner, predict once, and write the result to `out` if it is given.

    The other arguments are those of `load_model` and `Predictor.predict`.
    """
    path = None if out is None else check_out(Path(out).expanduser())
    if path:
        check_output(path)
    with load_model(folder, retrain=retrain) as model:
        answer = model.predict(rows, **how)
    if path:
        write_table(answer, path)
    return answer
