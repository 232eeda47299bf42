"""What generated code must not read, even where it lies among the installed software."""

from collections.abc import Iterable
from pathlib import Path

from dsray.journal.folder import RunFolder


def hidden_paths(folder: RunFolder, task_files: Iterable[Path] = ()) -> tuple[Path, ...]:
    """Runs beside this one, or around it, hold the same labels. `.env` holds keys."""
    beside = (journal.parent for journal in folder.path.parent.glob("*/journal.jsonl"))
    around = (path for path in folder.path.parents if RunFolder(path).journal.exists())
    return (*task_files, folder.path, *beside, *around, *filter(Path.exists, [Path(".env").resolve()]))
