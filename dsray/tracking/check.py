"""Asks the store in the environment for one experiment: `python -m dsray.tracking.check`."""

import subprocess
import sys
from pathlib import Path

from dsray.core.utils.strings import last_line, one_line
from dsray.core.utils.urls import without_password
from dsray.tracking.settings import client_environment, sqlite_file, tracking_uri

_PATIENCE = 60


def store_fault(runs: Path) -> str | None:
    """Return why MLflow can't be used for runs in this folder, without creating a database."""
    environment, uri = client_environment(runs), tracking_uri(runs)
    is_new = (file := sqlite_file(uri)) is not None and not file.exists()
    command = [sys.executable, "-P", "-m", __name__, *(["--import-only"] if is_new else [])]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return f"it gave no answer in {_PATIENCE} s"
    cause = last_line(done.stderr).replace(uri, without_password(uri))
    return (cause[:300] or "it crashed") if done.returncode else None


if __name__ == "__main__":
    from mlflow import MlflowClient

    try:
        if not sys.argv[1:]:
            MlflowClient().search_experiments(max_results=1)
    except Exception as error:  # noqa: BLE001 - any store can fail in its own way
        sys.exit(one_line(str(error)) or type(error).__name__)
