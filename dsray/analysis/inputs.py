"""Finds the files that a user gives to an analysis, and copies them, so that the originals are never touched."""

import hashlib
import itertools
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.data.locate import is_visible, unpack

Files = Mapping[str, Path | bytes]  # by their place under inputs/

_MOST_FILES = 100_000


def find_files(sources: Sequence[Path], left_out: Iterable[Path]) -> dict[str, Path]:
    """Return the files to copy. Folders are taken whole, less hidden files, `private` folders and dsray's runs."""
    found: dict[str, Path] = {}
    barred, tops = {path.resolve() for path in left_out}, set[str]()
    for source in dict.fromkeys(sources):
        if not (source.is_dir() or source.is_file()):
            raise DsrayError(f"{source} is not a file or a folder. Check the path.")
        if source.resolve() in barred:
            continue
        name = Path(os.path.abspath(source)).name.lstrip(".") or "files"  # noqa: PTH100 - a link keeps its own name
        numbered = (f"{Path(name).stem}-{number}{Path(name).suffix}" for number in itertools.count(2))
        tops.add(top := next(each for each in itertools.chain([name], numbered) if each not in tops))
        if source.is_file():
            found[top] = source
        for path in itertools.islice(_walk(source, barred), _MOST_FILES + 1):
            found[str(Path(top * (len(sources) > 1), path.relative_to(source)))] = path
        if len(found) > _MOST_FILES:
            raise DsrayError(f"{source} has over {_MOST_FILES:,} files, which is the limit. Give a part of it.")
    if unreadable := next((path for path in found.values() if not os.access(path, os.R_OK)), None):
        raise DsrayError(f"{unreadable} can't be read. Check its permissions.")
    return found


def fingerprint(files: Files) -> str:
    whole = hashlib.sha256()
    for name, source in sorted(files.items()):
        whole.update(os.fsencode(name))
        if isinstance(source, bytes):
            whole.update(source)
        else:
            with source.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()[:16]


def size_of_files(files: Files) -> int:
    return sum(len(source) if isinstance(source, bytes) else source.stat().st_size for source in files.values())


def copy_files(files: Files, inputs: Path) -> None:
    """Copy the files. A zip that is given alone is unpacked."""
    inputs.mkdir(exist_ok=True)
    if (size := size_of_files(files)) > shutil.disk_usage(inputs).free:
        raise DsrayError(f"There is no room in {inputs.parent} for a copy of {size / 1e9:.3g} GB of files. Make some.")
    for name, source in files.items():
        (inputs / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, bytes):
            (inputs / name).write_bytes(source)
        elif len(files) == 1 and source.suffix.lower() == ".zip":
            unpack(source, inputs, everything=True)
        else:
            shutil.copyfile(source, inputs / name)


def _walk(top: Path, barred: set[Path]) -> Iterator[Path]:
    def is_wanted(path: Path) -> bool:
        end = path.resolve() if path.is_symlink() else root / path.relative_to(top)
        # A link is followed, so it must not lead to what would be left out.
        seen = all(map(is_visible, end.parts[len(Path(os.path.commonpath([root, end])).parts) :]))
        return seen and is_visible(path.name) and barred.isdisjoint([end, *end.parents]) and path.name != "mlflow.db"

    root = top.resolve()
    barred = barred - {root, *root.parents}
    for place, folders, names in os.walk(top):
        inside = (Path(place, name) for name in sorted(folders))
        folders[:] = [path.name for path in inside if is_wanted(path) and not (path / "journal.jsonl").exists()]
        yield from (
            path for path in (Path(place, name) for name in sorted(names)) if path.is_file() and is_wanted(path)
        )
