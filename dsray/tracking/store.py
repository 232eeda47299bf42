"""Opens an MLflow store, and finds what dsray has written there."""

from collections.abc import Iterator
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Run, ViewType

from dsray.core.files import locked


def open_store(uri: str, name: str, beside: Path) -> tuple[MlflowClient, str]:
    """The client, and the id of the experiment `name`. Artifacts go by an SQLite file, or else into `beside`."""
    home = Path(uri.removeprefix("sqlite:///")).resolve().parent if uri.startswith("sqlite:///") else beside
    with locked(home):  # two runs that create one database at once break it
        client = MlflowClient(uri)
        if experiment := client.get_experiment_by_name(name):
            if experiment.lifecycle_stage != "active":  # a deleted experiment keeps its name, and takes no runs
                raise RuntimeError(f"Restore MLflow's experiment {name!r}, or set MLFLOW_EXPERIMENT_NAME.")
            return client, experiment.experiment_id
        is_server = uri.startswith(("http", "databricks"))
        return client, client.create_experiment(name, None if is_server else (home / "mlflow-artifacts").as_uri())


def tagged_runs(client: MlflowClient, experiment: str, tag: str, value: str) -> Iterator[Run]:
    token = None
    while True:
        page = client.search_runs([experiment], f"tags.`{tag}` = '{value}'", ViewType.ACTIVE_ONLY, page_token=token)
        yield from page
        if not (token := page.token):
            return
