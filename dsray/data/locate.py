"""Finds a task's files in a folder or an archive."""

import contextlib
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from dsray.core.errors import DsrayError, NoTable, some_of
from dsray.core.options import TaskOptions
from dsray.data.archives import ARCHIVE_NAME, SEQUENTIAL_NAME, member_names, read_members
from dsray.data.formats import TABLE_NAME, read_table
from dsray.data.json_files import JSON_NAME, find_json
from dsray.data.limits import check_unpacked

_DESCRIPTIONS = ("description.md", "description.txt", "overview.md", "readme.md", "readme.txt")
_NOT_DATA = re.compile(r"description(?!s$)|^readme$")  # `product_descriptions` is data
_NEVER_A_SIDE = re.compile(r"label|answer|solution|submission|prediction|dictionary|\.txt", re.IGNORECASE)
_LABELS = re.compile(r"(train(ing)?_?(set_)?)?(labels?|targets?)|(y|labels?|targets?)_train(ing)?")
# For each role, patterns of file names from the surest to the loosest.
_ROLES = {
    "sample": (
        r"sample_?submission",
        r".*sample.*sub.*|.*sub.*(sample|format|example).*",
        r".+_submission|sample|(random|example|sample)_?predictions?",
    ),
    "train": (r"train(ing)?", r"train(ing)?_?(data|set)", r"(.*_)?train(ing)?(_.*|\d+)?"),
    "test": (r"test(ing)?", r"test(ing)?_?(data|set)", r"(?!.*(label|answer|solution))(.*_)?test(ing)?(_.*|\d+)?"),
}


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
    labels: Path | None = None  # a table that may hold the training rows' targets
    is_coco: bool = False


@contextlib.contextmanager
def locate(source: Path, options: TaskOptions) -> Iterator[TaskFiles]:
    """Find a task's files. They last as long as the context, because they may be unpacked copies."""
    if not source.exists():
        raise DsrayError(f"{source} does not exist. Give a competition folder, an archive or a table.")
    if source.is_dir():
        yield _in_folder(public_part(source), options)
    elif source.suffix.lower() == ".md":
        raise NoTable(f"{source.name} is a description with no table.")
    elif source.suffix.lower() == ".zip" or (ARCHIVE_NAME.search(source.name) and not TABLE_NAME.search(source.name)):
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
    has_rows = _tables(folder) or any(folder.glob("train*.json"))
    wrapper = not has_rows and (not description_in(folder) or any(_matching("train", _tables(p)) for p in holders))
    return public_part(holders[0]) if len(holders) == 1 and wrapper else folder


def is_visible(name: str) -> bool:
    return name.lower() not in ("private", "__macosx") and not name.startswith((".", "~$"))


def _tables(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if TABLE_NAME.search(path.name) and is_visible(path.name))
    files = (path for path in files if path.is_file() and not JSON_NAME.search(path.name))
    return sorted(path for path in files if not _NOT_DATA.search(stem_of(path)))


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
    for role in ("sample", "test", "train"):  # each helps to choose the next
        if found[role] is None and (chosen := _choose(role, _matching(role, tables), found, options)):
            found[role] = chosen
            tables = [path for path in tables if stem_of(path) != stem_of(chosen)]
    if options.target is None:  # with nothing to say that it is a table, a .txt file is just text
        tables = [path for path in tables if ".txt" not in path.name.lower()]
    in_json = None if found["train"] else find_json(folder)
    if in_json := in_json if in_json and (in_json.test or in_json.is_coco or not tables) else None:
        found |= {"train": in_json.train, "test": found["test"] or in_json.test}
    if found["train"] is None and len(tables) != 1:
        seen = f"among {some_of(path.name for path in tables)}" if tables else "(CSV, Parquet, Feather, JSON or Excel)"
        absent = NoTable(f"Found no training table in {folder.name or folder} {seen}. Name it with --train.")
        return TaskFiles(absent, found["test"], found["sample"], sides, description_in(folder))
    if options.side_tables is None and found["train"]:
        plain = {stem_of(path): path for path in reversed(tables) if not _NEVER_A_SIDE.search(path.name)}
        sides = tuple(map(SideFile, sorted(plain.values())))
    labels = next((path for path in tables if found["train"] and _LABELS.fullmatch(stem_of(path))), None)
    train, is_coco = found["train"] or tables[0], bool(in_json and in_json.is_coco)
    return TaskFiles(train, found["test"], found["sample"], sides, description_in(folder), labels, is_coco)


def _choose(role: str, matches: list[Path], found: dict[str, Path | None], options: TaskOptions) -> Path | None:
    """Return the one file that has this role. Where several are named for it, the other files tell which."""
    if len(matches) < 2:
        return matches[0] if matches else None
    fitting, sample, test = matches, found["sample"], found["test"]
    if role == "test" and sample:  # those without the sample's ids are parts of side tables
        ids = read_table(sample, options).frame.columns[0]
        if not (fitting := [path for path in matches if read_table(path, options).find(ids)]):
            return None
    elif role == "train":
        fitting = [path for path in matches if test and stem_of(path) == stem_of(test).replace("test", "train")]
        has_labels_apart = fitting and any(_LABELS.fullmatch(stem_of(path)) for path in matches)
        if not has_labels_apart and (target := _target_name(sample, options)):
            fitting = [path for path in matches if read_table(path, options).find(target)] or fitting
    if len(fitting) != 1:
        names = some_of(path.name for path in fitting or matches)
        raise DsrayError(f"Any of {names} could be the {role} file. Name the right one with --{role}.")
    return fitting[0]


def _target_name(sample: Path | None, options: TaskOptions) -> str | None:
    if options.target:
        return options.target if isinstance(options.target, str) else options.target[0]
    return str(read_table(sample, options).frame.columns[-1]) if sample else None


def sample_in(folder: Path) -> Path | None:
    return next(iter(_matching("sample", _tables(folder))), None)


def description_in(folder: Path) -> Path | None:
    by_name = {path.name.lower(): path for path in folder.iterdir() if path.is_file()}
    return next((by_name[name] for name in _DESCRIPTIONS if name in by_name), None)


def read_description(path: Path | None) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path else ""


def unpack(archive: Path, folder: Path, everything: bool = False) -> Path:
    if SEQUENTIAL_NAME.search(archive.name):
        folder.mkdir(parents=True, exist_ok=True)
        names = [name for name in member_names(archive) if _is_wanted(PurePosixPath(name), everything)]
        for name, _, member in read_members(archive, names):
            (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as copy:
                shutil.copyfileobj(member, copy)
        return folder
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
