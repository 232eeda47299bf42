"""Copies a node's workspace to the top of the run folder, where a person reads it."""

import contextlib
import fnmatch
import json
from pathlib import Path

from dsray.core.utils.files import write_durably
from dsray.core.utils.own_files import RECORD
from dsray.journal.folder import RESERVED, RunFolder
from dsray.sandbox.kernels.cells import RESULTS
from dsray.sandbox.kernels.files import list_files

_MANIFEST = "published.json"


def publish_workspace(folder: RunFolder, node: int | None) -> list[str]:
    """Copy a workspace to the top of the run folder, and return its files. Those that it lacks are removed."""
    manifest, workspace = folder.task / _MANIFEST, None if node is None else folder.workspace(node)
    before: dict[str, list[int]] = json.loads(manifest.read_bytes()) if manifest.exists() else {}
    stamps = list_files(workspace) if workspace and workspace.exists() else {}
    sources = {_place(name): name for name in stamps}
    for stale in before.keys() - sources.keys():
        folder.own_files.remove(stale)
    for place, name in sources.items():
        if workspace and before.get(place) != list(stamps[name]):
            with contextlib.suppress(FileExistsError, IsADirectoryError, NotADirectoryError):
                folder.own_files.write(place, (workspace / name).read_bytes())
    write_durably(manifest, json.dumps({place: stamps[name] for place, name in sources.items()}))
    return sorted(sources)


def recognise_published(folder: RunFolder) -> None:
    """Record what an earlier version published, so that only a user's edits are kept aside."""
    if not (folder.own_files.is_unrecorded and (folder.task / _MANIFEST).exists()):
        return
    for node in folder.path.glob("nodes/*"):
        names = list_files(workspace) if (workspace := node / "workspace").exists() else {}
        sources = {_place(name): workspace / name for name in names}
        for place, source in (sources | {file.name: file for file in node.glob("*.md")}).items():
            folder.own_files.record(place, source.read_bytes())


def _place(name: str) -> str:
    """Return where a file is published, which is never over the run's own files."""
    top = Path(name).parts[0].lower()
    return f"{RESULTS}/{name}" if any(fnmatch.fnmatch(top, pattern) for pattern in (*RESERVED, RECORD)) else name
