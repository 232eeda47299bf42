"""Finds and reads images, sounds and signals, in folders and in archives. No large one is held whole in memory."""

import contextlib
import itertools
import os
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Literal, NamedTuple, get_args

from dsray.core.errors import DsrayError
from dsray.data.archives import ARCHIVE_NAME, SEQUENTIAL_NAME, member_names, read_members
from dsray.data.formats import TABLE_NAME
from dsray.data.limits import check_unpacked
from dsray.data.locate import is_visible

MediaKind = Literal["image", "audio", "signal"]
MEDIA_KINDS: tuple[MediaKind, ...] = get_args(MediaKind)

_IMAGES, _SOUNDS = "jpe?g|png|bmp|gif|tiff?|webp|p[gp]m|dcm|dicom", "wav|flac|ogg|opus|mp3|aiff?"
MEDIA_NAME = re.compile(rf"\.(?:({_IMAGES})|{_SOUNDS})$", re.IGNORECASE)
FILE_NAME = re.compile(rf"\.(?:{_IMAGES}|{_SOUNDS}|npy|csv|parquet)$", re.IGNORECASE)  # signals too
USUAL_FOLDER = re.compile(
    r"(?i).*(train|test|image|img|photo|picture|jpe?g|png|audio|sound|clip|wav|media|files|signal|recording).*"
)
_STARTS = {
    "image": re.compile(rb"\xff\xd8\xff|\x89PNG|BM|GIF8|II[*+]\0|MM\0[*+]|RIFF....WEBP|P[1-6]\s|.{128}DICM", re.DOTALL),
    "audio": re.compile(rb"(RIF[FX]|RF64)....WAVE|fLaC|OggS|ID3|\xff[\xe0-\xff]|FORM....AIF", re.DOTALL),
    "signal": re.compile(rb"\x93NUMPY|PAR1|[^\0]+\Z"),
}
_NOT_DATA = ("journal.jsonl", "pyvenv.cfg")  # an earlier run, or an environment
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


class MediaFile(NamedTuple):
    name: str  # its path as the user sees it, in which an archive is a folder
    path: str  # of the file, or of the archive that holds it
    members: tuple[str, ...] = ()  # the way to it, through that archive and any zip within a zip

    @property
    def kind(self) -> MediaKind:
        return kind_of(self.name)

    @property
    def suffix(self) -> str:
        return self.name[self.name.rindex(".") :].lower()

    @property
    def is_dicom(self) -> bool:
        return self.suffix in (".dcm", ".dicom")


def kind_of(name: str) -> MediaKind:
    found = MEDIA_NAME.search(name)
    return "signal" if not found else "image" if found[1] else "audio"


def is_archive(name: str) -> bool:
    return bool(ARCHIVE_NAME.search(name)) and not TABLE_NAME.search(name)


def unpacked_name(archive: str) -> str:
    return ARCHIVE_NAME.sub("", archive)


def list_media(root: Path, prefix: str = "") -> Iterator[MediaFile]:
    """Yield the files in a folder or an archive, except in private and hidden folders."""
    if root.is_dir():
        yield from _in_folder(str(root), prefix, set())
        return
    if SEQUENTIAL_NAME.search(root.name):
        for name in sorted(filter(FILE_NAME.search, member_names(root))):
            if all(map(is_visible, (inside := PurePosixPath(name.lstrip("/"))).parts)):
                yield MediaFile(f"{prefix}{inside}", str(root), (name,))
        return
    try:
        with zipfile.ZipFile(root) as archive:
            yield from _in_archive(archive, str(root), (), prefix)
    except _DAMAGED as error:
        raise DsrayError(f"{root.name} can't be unpacked: {error}. Fetch it again, or move it away.") from None


def _in_folder(folder: str, prefix: str, above: set[str]) -> Iterator[MediaFile]:
    if (real := os.path.realpath(folder)) in above or not os.access(folder, os.R_OK | os.X_OK):
        return
    entries = {entry.name: entry for entry in os.scandir(folder) if is_visible(entry.name)}
    if above and any(name in entries for name in _NOT_DATA):
        return
    for name, entry in sorted(entries.items()):
        if entry.is_symlink() and "private" in Path(os.path.relpath(os.path.realpath(entry), real)).parts:
            continue
        if entry.is_dir():
            yield from _in_folder(entry.path, f"{prefix}{name}/", above | {real})
        elif FILE_NAME.search(name):
            yield MediaFile(prefix + name, entry.path)
        elif _is_worth_opening(name) and unpacked_name(name) not in entries:  # or else it has been unpacked already
            yield from list_media(Path(entry.path), f"{prefix}{unpacked_name(name)}/")


def _is_worth_opening(name: str) -> bool:
    """A tar must be read whole to be listed, so only one with a telling name is."""
    return is_archive(name) and (not SEQUENTIAL_NAME.search(name) or bool(USUAL_FOLDER.fullmatch(name)))


def _in_archive(archive: zipfile.ZipFile, path: str, way: tuple[str, ...], prefix: str) -> Iterator[MediaFile]:
    members = [member for member in archive.infolist() if all(map(is_visible, PurePosixPath(member.filename).parts))]
    wanted = [member for member in members if FILE_NAME.search(member.filename) or _is_zip(member.filename)]
    check_unpacked(Path(path).name, Path(path).stat().st_size, sum(member.file_size for member in wanted))
    for name in sorted(member.filename for member in wanted):
        if not _is_zip(name):
            yield MediaFile(prefix + name.replace("\\", "/"), path, (*way, name))
        elif not way:
            with archive.open(name) as content, zipfile.ZipFile(content) as inner:
                yield from _in_archive(inner, path, (name,), f"{prefix}{name[:-4]}/")


def _is_zip(name: str) -> bool:
    return is_archive(name) and not SEQUENTIAL_NAME.search(name)


def sizes_of(files: Iterable[MediaFile]) -> dict[MediaFile, int]:
    """Return the size of each file that can be opened, and that starts as its kind does."""
    sizes = {}
    for file, size, content in opened(files):
        with contextlib.suppress(*_DAMAGED):
            if _STARTS[file.kind].match(content.read(132)):
                sizes[file] = size
    return sizes


def copy_media(files: Mapping[str, MediaFile], folder: Path) -> None:
    """Copy each file under its key. A damaged member of a zip is kept as far as it can be read."""
    folder.mkdir(parents=True, exist_ok=True)
    names = {file: name for name, file in files.items()}
    for file, _, content in opened(names):
        with (folder / names[file]).open("wb") as copy, contextlib.suppress(zipfile.BadZipFile, zlib.error, EOFError):
            shutil.copyfileobj(content, copy)


def opened(files: Iterable[MediaFile]) -> Iterator[tuple[MediaFile, int, IO[bytes]]]:
    """Open each file, and yield it with its size. A zip is read in order, as a nested one can't step back."""
    ordered = sorted(files, key=lambda file: (file.path, file.members))
    for (path, way), group in itertools.groupby(ordered, lambda file: (file.path, file.members[:-1])):
        together = list(group)
        if together[0].members and SEQUENTIAL_NAME.search(path):
            by_member = {file.members[0]: file for file in together}
            yield from ((by_member[name], size, own) for name, size, own in read_members(Path(path), by_member))
            continue
        with contextlib.ExitStack() as stack:
            try:
                if not Path(path).is_file():  # a pipe would never answer
                    continue
                content: IO[bytes] = stack.enter_context(Path(path).open("rb"))
                for member in way:
                    content = stack.enter_context(zipfile.ZipFile(content).open(member))
                archive = zipfile.ZipFile(content) if together[0].members else None
            except _DAMAGED:
                continue
            if archive:
                yield from _members(archive, together)
                continue
            for file in together:
                content.seek(0)
                yield file, Path(path).stat().st_size, content


def _members(archive: zipfile.ZipFile, files: list[MediaFile]) -> Iterator[tuple[MediaFile, int, IO[bytes]]]:
    for file in sorted(files, key=lambda file: archive.getinfo(file.members[-1]).header_offset):
        try:
            content = archive.open(member := archive.getinfo(file.members[-1]))
        except _DAMAGED:
            continue
        with content:
            yield file, member.file_size, content
