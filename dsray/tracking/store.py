"""Opens an MLflow store, finds what dsray has written there, and writes values that MLflow accepts."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException

from dsray.core.utils.files import locked
from dsray.tracking.moving import ARTIFACTS, follow_move
from dsray.tracking.settings import is_server, sqlite_file

RUN_TAG, NODE_TAG, PARENT_TAG, NOTE_TAG = "dsray.run_id", "dsray.node", "mlflow.parentRunId", "mlflow.note.content"
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # so that the dashboard opens on the runs
_LONGEST_VALUE = 5000
_MARKUP = str.maketrans({letter: f"&#{ord(letter)};" for letter in "\\`*_[]<>&#|~"})


def open_store(uri: str, name: str, beside: Path) -> tuple[MlflowClient, str]:
    """Return a client and the experiment's id. Artifacts go beside an SQLite file, or else into `beside`."""
    home = file.parent if (file := sqlite_file(uri)) else beside
    # Two runs that create one database at once break it.
    with contextlib.nullcontext() if is_server(uri) else locked(home):
        client = MlflowClient(uri)
        if file:
            client.search_experiments(max_results=1)  # a new file gets its tables here
            follow_move(file)
        if (experiment := client.get_experiment_by_name(name)) is None:
            artifacts = None if is_server(uri) else (home / ARTIFACTS).as_uri()
            try:
                return client, client.create_experiment(name, artifacts, _KIND)
            except MlflowException:
                if (experiment := client.get_experiment_by_name(name)) is None:  # or else another run was first
                    raise
    if experiment.lifecycle_stage != "active":  # a deleted experiment keeps its name, and takes no runs
        raise RuntimeError(f"Restore MLflow's experiment {name!r}, or set MLFLOW_EXPERIMENT_NAME.")
    return client, experiment.experiment_id


def tagged_runs(client: MlflowClient, experiment: str, tag: str, value: str) -> Iterator[Run]:
    token = None
    while True:
        page = client.search_runs([experiment], f"tags.`{tag}` = '{value}'", ViewType.ACTIVE_ONLY, page_token=token)
        yield from page
        if not (token := page.token):
            return


def log(
    client: MlflowClient,
    run_id: str,
    metrics: Iterable[Metric] = (),
    params: Mapping[str, object] = {},
    tags: Mapping[str, object] = {},
) -> None:
    client.log_batch(
        run_id,
        list(metrics),
        [Param(name, str(value)[:_LONGEST_VALUE]) for name, value in params.items()],
        [RunTag(name, str(value)[:_LONGEST_VALUE]) for name, value in tags.items()],
        synchronous=True,
    )


def points(values: Mapping[str, float], time: float, step: int = 0) -> list[Metric]:
    """Make points with the journal's times. MLflow keeps one copy of equal points, so a second sync is harmless."""
    return [Metric(name, value, milliseconds(time), step) for name, value in values.items()]


def milliseconds(time: float) -> int:
    return int(time * 1000)


def flag(value: object) -> str:
    return str(bool(value)).lower()


def as_key(name: str) -> str:
    return "".join(letter if letter.isalnum() else "_" for letter in name)[:200]


def as_markdown(text: str) -> str:
    """Escape a text, so that it stays text in a run's description."""
    return text.translate(_MARKUP)
