"""Finds a task's files in a folder or a zip."""

import contextlib
import re
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dsray.core.errors import DsrayError, some_of
from dsray.core.options import TaskOptions
from dsray.data.formats import TABLE_NAME
from dsray.data.limits import check_unpacked

_DESCRIPTIONS = ("description.md", "description.txt", "overview.md", "readme.md", "readme.txt")
_NOT_DATA = re.compile(r"description(?!s$)|^readme$")  # `product_descriptions` is data
_NEVER_A_SIDE = re.compile(r"label|answer|solution|submission|prediction|dictionary|\.txt", re.IGNORECASE)
# For each role, patterns of file names from the surest to the loosest.
_ROLES = {
    "sample": (r"sample_?submission", r".*sample.*sub.*|.*sub.*(sample|format|example).*", r".+_submission|sample"),
    "train": (r"train(ing)?", r"train(ing)?_?(data|set)", r"(.*_)?train(ing)?(_.*|\d+)?"),
    "test": (r"test(ing)?", r"test(ing)?_?(data|set)", r"(?!.*(label|answer|solution))(.*_)?test(ing)?(_.*|\d+)?"),
}


class NoTable(DsrayError):
    """The source holds no training table, so it can only be solved by free scripts."""


class SideFile(NamedTuple):
    path: Path
    keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class TaskFiles:
    train: Path | NoTable  # images or sounds can do without one
    test: Path | None = None
    sample: Path | None = None
    sides: tuple[SideFile, ...] = ()
    description: Path | None = None


@contextlib.contextmanager
def locate(source: Path, options: TaskOptions) -> Iterator[TaskFiles]:
    """Find a task's files. They last as long as the context, because they may be unpacked copies."""
    if not source.exists():
        raise DsrayError(f"{source} does not exist. Give a competition folder, a zip or a table.")
    if source.is_dir():
        yield _in_folder(public_part(source), options)
    elif source.suffix.lower() == ".md":
        raise NoTable(f"{source.name} is a description with no table.")
    elif source.suffix.lower() == ".zip":
        with tempfile.TemporaryDirectory(prefix="dsray-") as folder:
            yield _in_folder(public_part(unpack(source, Path(folder, source.name))), options)
    else:
        yield named_files(source, options)


def named_files(table: Path, options: TaskOptions) -> TaskFiles:
    """Return a lone table, and the files beside it that options name."""
    named = {role: _named_file(role, table.parent, getattr(options, role)) for role in _ROLES}
    return TaskFiles(named["train"] or table, named["test"], named["sample"], _named_sides(table.parent, options))


def _named_sides(folder: Path, options: TaskOptions) -> tuple[SideFile, ...]:
    """Find the side tables that are given as FILE or FILE:KEY. Several keys are joined by `+`."""
    parts = (entry.partition(":") for entry in options.side_tables or ())
    found = ((_named_file("side_tables", folder, file), keys) for file, _, keys in parts)
    return tuple(SideFile(path, tuple(filter(None, keys.split("+")))) for path, keys in found if path)


def _named_file(role: str, folder: Path, name: str | None) -> Path | None:
    """Return the file that an option names, in the task's folder or else from the current one."""
    if name is None:
        return None
    for path in (folder / name, Path(name).expanduser()):
        if path.is_file():
            return path
    raise DsrayError(f"The {role} file {name} does not exist. Check the path given for {role}.")


def public_part(folder: Path) -> Path:
    inside = {path.name.lower(): path for path in folder.iterdir() if is_visible(path.name)}
    for name in ("prepared", "public"):
        if name in inside and inside[name].is_dir() and not _matching("train", _tables(folder)):
            return public_part(inside[name])
    folders = [path for path in inside.values() if path.is_dir() and path.name != "runs"]
    holders = [path for path in folders if _matching("train", _tables(path))] or folders
    wrapper = not _tables(folder) and (
        not description_in(folder) or any(_matching("train", _tables(p)) for p in holders)
    )
    return public_part(holders[0]) if len(holders) == 1 and wrapper else folder


def is_visible(name: str) -> bool:
    return name.lower() not in ("private", "__macosx") and not name.startswith((".", "~$"))


def _tables(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if TABLE_NAME.search(path.name) and is_visible(path.name))
    return sorted(path for path in files if path.is_file() and not _NOT_DATA.search(stem_of(path)))


def stem_of(path: Path) -> str:
    return re.sub(r"[\s\-.]+", "_", TABLE_NAME.sub("", path.name).lower())


def _matching(role: str, tables: list[Path]) -> list[Path]:
    for pattern in _ROLES[role]:
        if found := [path for path in tables if re.fullmatch(pattern, stem_of(path))]:
            # train.csv beside train.csv.zip is one table
            return list({stem_of(path): path for path in sorted(found, key=lambda p: -len(p.name))}.values())
    return []


def _in_folder(folder: Path, options: TaskOptions) -> TaskFiles:
    found = {role: _named_file(role, folder, getattr(options, role)) for role in _ROLES}
    sides = _named_sides(folder, options)
    taken = {stem_of(path) for path in (*found.values(), *(side.path for side in sides)) if path}
    tables = [path for path in _tables(folder) if stem_of(path) not in taken]
    for role in _ROLES:
        if found[role] is None and (matches := _matching(role, tables)):
            if len(matches) > 1:
                names = some_of(path.name for path in matches)
                raise DsrayError(f"Any of {names} could be the {role} file. Name the right one with --{role}.")
            found[role] = matches[0]
            tables = [path for path in tables if stem_of(path) != stem_of(matches[0])]
    if options.target is None:  # with nothing to say that it is a table, a .txt file is just text
        tables = [path for path in tables if ".txt" not in path.name.lower()]
    if found["train"] is None and len(tables) != 1:
        seen = (
            f"among {some_of(path.name for path in tables)}"
            if tables
            else "(CSV, Parquet, Feather, JSON lines or Excel)"
        )
        absent = NoTable(f"Found no training table in {folder.name or folder} {seen}. Name it with --train.")
        return TaskFiles(absent, found["test"], found["sample"], sides, description_in(folder))
    if options.side_tables is None and found["train"]:
        plain = {stem_of(path): path for path in reversed(tables) if not _NEVER_A_SIDE.search(path.name)}
        sides = tuple(map(SideFile, sorted(plain.values())))
    return TaskFiles(found["train"] or tables[0], found["test"], found["sample"], sides, description_in(folder))


def description_in(folder: Path) -> Path | None:
    by_name = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    return next((by_name[name] for name in _DESCRIPTIONS if name in by_name), None)


def unpack(archive: Path, folder: Path, everything: bool = False) -> Path:
    try:
        with zipfile.ZipFile(archive) as content:
            wanted = [member for member in content.infolist() if _is_wanted(PurePosixPath(member.filename), everything)]
            check_unpacked(archive.name, archive.stat().st_size, sum(member.file_size for member in wanted))
            folder.mkdir(parents=True, exist_ok=True)
            content.extractall(folder, wanted)
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise DsrayError(f"{archive.name} can't be unpacked: {error}. Unpack it yourself, or fetch it again.") from None
    return folder


def _is_wanted(member: PurePosixPath, everything: bool) -> bool:
    readable = everything or TABLE_NAME.search(member.name) or member.name.lower() in _DESCRIPTIONS
    return bool(readable) and all(map(is_visible, member.parts))
