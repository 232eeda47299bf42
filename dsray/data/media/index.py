"""Works out which file a cell names."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path
from typing import Literal

from dsray.core.errors import DsrayError, some_of
from dsray.data.media.files import FILE_NAME, USUAL_FOLDER, MediaFile, is_archive, list_media, unpacked_name
from dsray.data.media.masks import masks_of_images

Part = Literal["train", "test"]

_PARTS: dict[Part, re.Pattern[str]] = {
    "train": re.compile(r"(?i)(?<![a-z])(train(ing)?|val(id(ation)?)?)(set|data|images?)?(?![a-z])"),
    "test": re.compile(r"(?i)(?<![a-z])test(ing)?(set|data|images?)?(?![a-z])"),
}


@dataclass(frozen=True)
class MediaIndex:
    """A cell is a path from `base`, or else the name of a file under one of the `roots`, with or without its suffix."""

    base: Path | None
    roots: tuple[tuple[Path, str], ...]  # each with the prefix of its files' names
    named: bool = False  # by the user

    @classmethod
    def of(cls, source: Path | None, named: Sequence[str] = ()) -> "MediaIndex":
        """Index a task's folder or archive. Beside a lone table, only the usual folders are searched."""
        source = source and source.resolve()
        base = Path.cwd() if source is None else source if source.is_dir() else source.parent
        if named:
            places = [_named_place(base, name) for name in named]
            return cls(None, tuple((place, _prefix(place)) for place in places), named=True)
        if source is None:
            return cls(base, ())
        if source.is_dir() or is_archive(source.name):
            return cls(source if source.is_dir() else None, ((source, ""),))
        beside = [path for path in sorted(base.glob("[!.]*")) if USUAL_FOLDER.fullmatch(path.name)]
        places = [
            p for p in beside if p.is_dir() or (is_archive(p.name) and not (base / unpacked_name(p.name)).exists())
        ]
        return cls(base, tuple((place, _prefix(place)) for place in places))

    @cached_property
    def files(self) -> list[MediaFile]:
        """The files that can be inputs."""
        masks = set(self.masks.values())
        return [file for file in self._listed if file not in masks]

    @cached_property
    def masks(self) -> dict[MediaFile, MediaFile]:
        """The mask of each image that has one."""
        return masks_of_images(self._listed)

    @cached_property
    def _listed(self) -> list[MediaFile]:
        found = (file for root, prefix in self.roots for file in list_media(root, prefix))
        return [file for file in found if self.named or "/" in file.name or file.kind != "signal"]  # or it is a table

    def find_masks(self, cells: Collection[str]) -> list[MediaFile | None]:
        by_name = {name: mask for mask in self.masks.values() for name in (mask.name.rpartition("/")[2], mask.name)}
        return [by_name.get(cell) or self._find(cell, "train") if cell else None for cell in cells]

    def find(self, cells: Collection[str], part: Part) -> list[MediaFile | None]:
        """Find a cell's files. Training and test files are often numbered alike, so its own `part` comes first."""
        found = {cell: self._find(cell, part) for cell in dict.fromkeys(cells)}
        return [found[cell] for cell in cells]

    def _find(self, cell: str, part: Part) -> MediaFile | None:
        cell = cell.replace("\\", "/").removeprefix("./")
        if file := self._as_path(cell):
            return file
        *folders, name = cell.casefold().split("/")
        alike = self._by_stem.get(_stem(name), [])
        if len(alike) == 1 and part_of(alike[0].name) in (part, None):
            return alike[0]
        ranked = [(_likeness(file, folders, name, part), file) for file in alike if self._may_be(file, folders, part)]
        best = [file for likeness, file in ranked if likeness == max(ranked)[0]]
        if len(best) > 1:
            raise DsrayError(
                f"{cell[:80]!r} could be any of {some_of(file.name for file in best)}. "
                "Write the paths in full, or name the right folders with --set media=FOLDER,FOLDER."
            )
        return best[0] if best else None

    def _as_path(self, cell: str) -> MediaFile | None:
        if not FILE_NAME.search(cell) or (self.base is None and not cell.startswith("/")):
            return None
        base = self.base or Path.cwd()
        if not os.path.isfile(path := os.path.realpath(base / cell)):  # noqa: PTH113 - it takes any name, however long
            return None
        hidden = not cell.startswith("/") and "private" in os.path.relpath(path, base).split("/")
        return None if hidden else MediaFile(cell, path)

    def _may_be(self, file: MediaFile, folders: list[str], part: Part) -> bool:
        if (own := part_of(file.name)) in (part, None) or part_of("/".join([*folders, ""])) == own:
            return True
        if part not in self._parts:  # all files lie in one folder
            return self.named or part == "test"
        return part == "test" and not re.search(r"/\d+\.\w+$", file.name)  # only plain numbers are reused by chance

    @cached_property
    def _parts(self) -> set[Part | None]:
        return {part_of(file.name) for file in self.files}

    @cached_property
    def _by_stem(self) -> dict[str, list[MediaFile]]:
        found: dict[str, list[MediaFile]] = {}
        for file in self.files:
            found.setdefault(_stem(file.name.rpartition("/")[2]), []).append(file)
        return found


def part_of(name: str) -> Part | None:
    """Return whether a path is for training or testing, by the innermost folder that says."""
    return _part_of_folder(name.rpartition("/")[0])


@cache
def _part_of_folder(path: str) -> Part | None:
    for folder in reversed(path.split("/")):
        if len(parts := [part for part, pattern in _PARTS.items() if pattern.search(folder)]) == 1:
            return parts[0]
    return None


def _likeness(file: MediaFile, folders: list[str], name: str, part: Part) -> tuple[int, ...]:
    """Rank the files of one name. Beside an image, a CSV is its annotation, and a DICOM its slower copy."""
    *own_folders, own_name = file.name.casefold().split("/")
    shared = len(list(takewhile(bool, map(str.__eq__, folders[::-1], own_folders[::-1]))))
    is_named = name in (own_name, own_name.rpartition(".")[0])
    is_meant = file.kind != "signal" or name == own_name
    return is_meant, shared, part_of(file.name) == part, is_named, not file.is_dicom


def _stem(name: str) -> str:
    """Return a name without its suffix and its leading zeros, which a spreadsheet drops."""
    stem = FILE_NAME.sub("", name).casefold()
    return stem.lstrip("0") or "0" if stem.isdecimal() else stem


def _prefix(place: Path) -> str:
    return f"{place.name if place.is_dir() else unpacked_name(place.name)}/"


def _named_place(base: Path, name: str) -> Path:
    for path in (base / name, Path(name).expanduser()):
        if path.is_dir() or (path.is_file() and is_archive(path.name)):
            return path.resolve()
    raise DsrayError(f"There is no folder or archive {name}. Check the option media.")
