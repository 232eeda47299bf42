"""Brings MLflow up to date with a run, in this process, and finds the run's pages."""

import fcntl
import logging
import os
from typing import NamedTuple

from dsray.core.errors import DsrayError
from dsray.core.utils.strings import one_line
from dsray.core.utils.urls import without_password
from dsray.journal.folder import RunFolder
from dsray.journal.history import is_in_use
from dsray.tracking.settings import client_environment


class Pages(NamedTuple):
    """A run's pages, as paths that follow the dashboard's address."""

    run: str
    nodes: str


def sync(folder: RunFolder, store_uri: str) -> Pages:
    """Bring MLflow up to date."""
    os.environ.update(client_environment(folder.path.parent) | {"MLFLOW_TRACKING_URI": store_uri})
    logging.disable(logging.WARNING)
    try:
        return _sync(folder)
    except DsrayError:
        raise
    except Exception as error:  # noqa: BLE001 - any store can fail in its own way
        shown = without_password(store_uri)
        cause = one_line(str(error).replace(store_uri, shown))[:200] or type(error).__name__
        raise DsrayError(
            f"MLflow at {shown} can't be written: {cause}\nThe run folder lacks nothing. Try again once MLflow works."
        ) from None


def _sync(folder: RunFolder) -> Pages:
    from dsray.tracking.mirror import Mirror, Source
    from dsray.tracking.parent import MODE, nodes_page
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
            log_model(mirror.client, mirror.experiment, mirror.parent, folder, source.tree)
    home = f"#/experiments/{mirror.experiment}/runs"
    if not mirror.parent:
        return Pages(home, home)
    return Pages(
        f"{home}/{mirror.parent}?{MODE}", nodes_page(mirror.client, mirror.experiment, mirror.parent, source.tree)
    )
