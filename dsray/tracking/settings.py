"""Which store a run goes to, and how MLflow is set up. It doesn't import MLflow."""

import os
from pathlib import Path

from dsray.core.utils import offline
from dsray.llm.secrets import dotenv_group, settings

STORE = "mlflow.db"


def tracking_uri(runs: Path) -> str:
    """Return the store's address. `runs` is the folder that holds the run folders."""
    return named_store() or f"sqlite:///{runs / STORE}"


def named_store() -> str | None:
    return settings().get("MLFLOW_TRACKING_URI")


def is_server(uri: str) -> bool:
    return uri.startswith(("http", "databricks"))


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix("sqlite:///")).resolve() if uri.startswith("sqlite:///") else None


def client_environment(runs: Path) -> dict[str, str]:
    fixed = {
        "MLFLOW_TRACKING_URI": tracking_uri(runs),
        "MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false",
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # a request that only seemed to fail would make a run twice
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
        "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    }
    from_file = dotenv_group(("MLFLOW_",), anchor="MLFLOW_TRACKING_URI")
    return {"MLFLOW_HTTP_REQUEST_TIMEOUT": "20"} | from_file | dict(os.environ) | offline.MLFLOW | fixed
