"""Tells a model what a folder's files hold and how to read them, from their first parts only."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

from dsray.agent.outlines import Outline
from dsray.agent.outlines.files import outline
from dsray.agent.tools.folder import MOST_ENTRIES, Folder, FolderEntry, format_size
from dsray.agent.tools.texts import clip
from dsray.core.utils.strings import encodable

_SECONDS = 30.0
_MOST_OPENED = 100
_LEAST_ROOM = 150  # for a file to be worth opening
_SMALLEST_SERIES = 6
_MEDIA = re.compile(r"\.(png|jpe?g|gif|webp|bmp|tiff?|dcm|wav|flac|ogg|mp3|mp4)", re.IGNORECASE)


def describe_files(root: Path, most_characters: int) -> str:
    """Describe the files under `root`. With less room each gets less detail, and then only a name or a count."""
    folder = Folder(root)
    entries = list(folder.walk())
    groups = _groups(entry for entry in entries if entry.kind != "folder")
    deadline, outlines = time.monotonic() + _SECONDS, list[Outline]()
    for first, *alike in groups[: min(_MOST_OPENED, max(1, most_characters // _LEAST_ROOM))]:
        if (seconds := deadline - time.monotonic()) < 1:
            break
        versions = outline(folder, first.path, seconds) if first.kind == "file" else ("",)
        outlines.append(tuple(f"{_title(first, alike)}: {version}".removesuffix(": ") for version in versions))
    closing = f"Only the first {MOST_ENTRIES:,} entries were counted. " if len(entries) >= MOST_ENTRIES else ""
    if others := [entry for group in groups[len(outlines) :] for entry in group]:
        closing += f"{len(others):,} more files: " + ", ".join(str(entry.path) for entry in others[:500])
    closing = clip(closing, most_characters // 5)
    parts = [*_fitted(outlines, most_characters - len(closing)), closing]
    return clip(encodable("\n\n".join(filter(None, parts))) or "There are no files.", most_characters)


def _groups(entries: Iterable[FolderEntry]) -> list[list[FolderEntry]]:
    """Group a folder's images, and files whose names differ only in digits, so that one can stand for the rest."""
    series: dict[tuple[object, str], list[FolderEntry]] = {}
    for entry in entries:
        name = entry.path.suffix if _MEDIA.fullmatch(entry.path.suffix) else re.sub(r"\d+", "0", entry.path.name)
        series.setdefault((entry.path.parent, name), []).append(entry)
    return [
        group
        for alike in series.values()
        for group in ([alike] if len(alike) >= _SMALLEST_SERIES else [[entry] for entry in alike])
    ]


def _title(first: FolderEntry, alike: list[FolderEntry]) -> str:
    if not alike:
        return f"{first.path} ({first.remark})"
    size = format_size(first.size + sum(entry.size for entry in alike))
    return f"{first.path} ({first.remark}; the first of {len(alike) + 1:,} files up to {alike[-1].path.name}, {size})"


def _fitted(outlines: list[Outline], room: int) -> list[str]:
    """Choose each outline's length. All get their briefest, and the room that is left buys detail."""
    chosen = [""] * len(outlines)
    by_length = sorted(range(len(outlines)), key=lambda place: len(outlines[place][-1]))
    for done, place in enumerate(by_length):
        chosen[place] = clip(outlines[place][-1], room // (len(outlines) - done) - 2)
        room -= len(chosen[place]) + 2
    while steps := [
        (len(version) - len(chosen[place]), place, version)
        for place, versions in enumerate(outlines)
        for version in versions
        if 0 < len(version) - len(chosen[place]) <= room
    ]:
        cost, place, chosen[place] = min(steps)
        room -= cost
    return chosen
