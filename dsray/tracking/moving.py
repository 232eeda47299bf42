"""Keeps an SQLite store's files reachable after its folder was moved or copied.

MLflow records absolute paths, and has no way to change them.
"""

import contextlib
import sqlite3
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

ARTIFACTS = "mlflow-artifacts"
_LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "trace_tags": "value",
    "model_versions": "storage_location",
}


def follow_move(store: Path) -> None:
    """Point the store at the artifacts beside it, unless they were left behind at the old place."""
    new = store.parent / ARTIFACTS
    with contextlib.closing(sqlite3.connect(store, timeout=30)) as database, database:
        query = "SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (uri,) in database.execute(query, [f"file://%/{ARTIFACTS}"]).fetchall():
            old = Path(url2pathname(urlsplit(uri).path))
            if old != new and (new.exists() or not old.exists()):
                for table, column in _LOCATIONS.items():
                    _replace_start(database, table, column, uri, new.as_uri())
                _replace_start(database, "tags", "value", f"{old.parent}/", f"{new.parent}/", "key = 'folder'")


def _replace_start(database: sqlite3.Connection, table: str, column: str, old: str, new: str, only: str = "1") -> None:
    database.execute(
        f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
        f"WHERE substr({column}, 1, length(:old)) = :old AND {only}",
        {"old": old, "new": new},
    )
