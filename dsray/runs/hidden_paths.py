"""What generated code must not read, even where it lies among the installed software."""

from collections.abc import Iterable
from pathlib import Path

from dsray.journal.folder import RunFolder


def hidden_paths(folder: RunFolder, task_files: Iterable[Path] = ()) -> tuple[Path, ...]:
    """Return what jobs must not read. Runs beside or around this one hold the same labels, and `.env` holds keys."""
    beside = (journal.parent for journal in folder.path.parent.glob("*/journal.jsonl"))
    around = (path for path in folder.path.parents if RunFolder(path).journal.exists())
    return (*task_files, folder.path, *beside, *around, *filter(Path.exists, [Path(".env").resolve()]))
