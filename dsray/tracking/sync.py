"""Brings MLflow up to date with a run, in this process, and finds the run's pages."""

import fcntl
import json
import logging
import os
from typing import NamedTuple

from dsray.core.errors import DsrayError
from dsray.core.utils.strings import one_line
from dsray.core.utils.urls import without_password
from dsray.journal.folder import RunFolder
from dsray.journal.history import is_in_use
from dsray.tracking.settings import client_environment

_COLUMNS = ("metrics.`cost`", "metrics.`seconds`", "params.`operator`", "params.`branch`", "tags.`status`")


class Pages(NamedTuple):
    """A run's pages, as paths that follow the dashboard's address."""

    run: str
    nodes: str


def sync(folder: RunFolder, store_uri: str, with_view: bool = False) -> Pages:
    """Bring MLflow up to date. `with_view` also saves a view of the run's nodes, with their scores as columns."""
    os.environ.update(client_environment(folder.path.parent) | {"MLFLOW_TRACKING_URI": store_uri})
    logging.disable(logging.WARNING)
    try:
        return _sync(folder, with_view)
    except DsrayError:
        raise
    except Exception as error:  # noqa: BLE001 - any store can fail in its own way
        shown = without_password(store_uri)
        cause = one_line(str(error).replace(store_uri, shown))[:200] or type(error).__name__
        raise DsrayError(
            f"MLflow at {shown} can't be written: {cause}\nThe run folder lacks nothing. Try again once MLflow works."
        ) from None


def _sync(folder: RunFolder, with_view: bool) -> Pages:
    from mlflow.exceptions import MlflowException

    from dsray.tracking.mirror import Mirror, Source
    from dsray.tracking.parent import MODE, ranking
    from dsray.tracking.winner import describe_model, log_model

    source = Source(folder)
    with folder.mlflow_log.open("ab") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB * is_in_use(folder))
            followed = False
        except BlockingIOError:  # a run that is going writes itself
            followed = True
        last = not is_in_use(folder)
        source.read()
        has_model = last and not followed and describe_model(folder.model)
        mirror = Mirror(source)
        for _ in () if followed else mirror.sync(last):
            pass
        if has_model:
            log_model(mirror.client, mirror.experiment, mirror.parent, folder.model)
    home = f"#/experiments/{mirror.experiment}/runs"
    if not mirror.parent:
        return Pages(home, home)
    pages = Pages(f"{home}/{mirror.parent}?{MODE}", f"{home}?{MODE}")
    if not with_view:
        return pages
    search = ranking(source.tree, mirror.parent)
    first = search["orderByKey"] if source.tree.start.task.scored else "metrics.`rating`"
    view: dict[str, object] = {
        **search,
        "orderByAsc": search["orderByAsc"] == "true",
        "selectedColumns": [first, *_COLUMNS],
    }
    try:
        mirror.client.set_experiment_tag(mirror.experiment, f"mlflow.sharedViewState.{mirror.parent}", json.dumps(view))
    except MlflowException:  # a shared server may not let this user change the experiment
        return pages
    return Pages(pages.run, f"{pages.nodes}&viewStateShareKey={mirror.parent}")
