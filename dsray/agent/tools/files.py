"""Read-only tools for the working folder."""

import mimetypes
import re
import stat
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import Field

from dsray.agent.tools.bounded import run_bounded
from dsray.agent.tools.folder import MOST_ENTRIES, Folder, FolderEntry, format_size
from dsray.agent.tools.images import encode_image
from dsray.agent.tools.texts import MOST_PDF_BYTES, excerpt, is_pdf, is_text, lines_of, listing, pdf_excerpt
from dsray.agent.tools.tool import Output, Tool, ToolError, tool_from

Line = Annotated[int, Field(ge=1)]
_Pattern = Annotated[str, Field(max_length=500)]

_PDF_SECONDS = 30.0
_SEARCH_SECONDS = 10.0
_MOST_MATCHES, _MOST_MATCHES_IN_FILE = 100, 20
_SHOWN_PER_FOLDER = 25


def file_tools(root: Path) -> list[Tool]:
    folder = Folder(root)

    def read_file(path: str, start_line: Line = 1, end_line: Line | None = None) -> str:
        """Read a text file or a PDF, or some of its lines. Paths start from the working folder."""
        return read_lines(folder, path, start_line, end_line)

    def read_media_file(path: str) -> Output:
        """Look at an image file."""
        with folder.open(path) as file:
            return encode_image(file, path)

    def list_directory(path: str = ".") -> str:
        """List a folder's files, with their sizes, and its folders."""
        lines = [_line(entry, entry.path.name) for entry in folder.entries(path)]
        return listing(lines, "Find the others with search_files.") or "The folder is empty."

    def directory_tree(path: str = ".", depth: Annotated[int, Field(ge=1, le=20)] = 3) -> str:
        """Show a folder and what lies below it, as a tree."""
        children: dict[PurePosixPath, list[FolderEntry]] = {}
        for entry in folder.walk(path, depth):
            children.setdefault(entry.path.parent, []).append(entry)
        lines = _tree(children, PurePosixPath(path))
        return listing(lines, "Name a folder, or a smaller depth.") or "The folder is empty."

    def search_files(pattern: _Pattern = "*", containing: _Pattern = "", path: str = ".") -> str:
        """Find files below a folder by name, with a pattern such as *.csv. With `containing`, a regular expression,
        show their lines that match it. Case is ignored."""
        in_one_file = not stat.S_ISDIR((status := folder.status(path)).st_mode)
        entries = [FolderEntry(PurePosixPath(path), "file", status.st_size)] if in_one_file else list(folder.walk(path))
        found = [entry for entry in entries if _is_named(entry.path, pattern)]
        if containing:
            files = [entry.path for entry in found if entry.kind == "file"]
            # It stops by itself in half the time, with what it has, unless one match takes all of it.
            seconds = _SEARCH_SECONDS
            lines = run_bounded("The search", seconds, _matching_lines, folder, files, containing, seconds / 2)
        else:
            lines = [_line(entry, str(entry.path)) for entry in found]
        result = listing(lines, "Narrow the search.") or "Nothing matches."
        return result + (
            f"\n[Only {MOST_ENTRIES:,} files were looked at. Name a folder.]" if len(entries) >= MOST_ENTRIES else ""
        )

    def get_file_info(path: str) -> str:
        """Give a file's or a folder's kind, size and time of last change."""
        status = folder.status(path)
        if stat.S_ISDIR(status.st_mode):
            facts = f"a folder with {len(folder.entries(path)):,} entries"
        elif stat.S_ISREG(status.st_mode):
            media_type, packing = mimetypes.guess_type(PurePosixPath(path).name)
            kind = " in ".join(filter(None, (media_type, packing))) or "unknown type"
            facts = f"a file, {kind}, {status.st_size:,} bytes"
        else:
            facts = "a pipe, a socket or a device"
        return f"{path}: {facts}, changed {datetime.fromtimestamp(status.st_mtime, UTC):%Y-%m-%d %H:%M:%S} UTC"

    functions = (read_file, read_media_file, list_directory, directory_tree, search_files, get_file_info)
    return [tool_from(function) for function in functions]


def read_lines(folder: Folder, path: str, first: int, last: int | None = None) -> str:
    if last is not None and last < first:
        raise ToolError(f"end_line must be at least start_line, which is {first}.")
    with folder.open(path) as file:
        start = file.read(8000)
        file.seek(0)
        if is_pdf(start):
            if len(content := file.read(MOST_PDF_BYTES + 1)) > MOST_PDF_BYTES:
                raise ToolError(f"{path} is over {format_size(MOST_PDF_BYTES)}. Read it with code.")
            return run_bounded(f"Reading {path}", _PDF_SECONDS, pdf_excerpt, content, first, last)
        if not is_text(start):
            raise ToolError(f"{path} is not text. Use read_media_file for an image, and code for other files.")
        return excerpt(lines_of(file), first, last)


def _line(entry: FolderEntry, name: str) -> str:
    return f"{name}/" if entry.kind == "folder" else f"{name} ({entry.remark})"


def _tree(children: dict[PurePosixPath, list[FolderEntry]], top: PurePosixPath, indent: str = "") -> list[str]:
    entries, lines = sorted(children.get(top, []), key=lambda entry: entry.kind != "folder"), []
    for entry in entries[:_SHOWN_PER_FOLDER]:
        lines += [indent + _line(entry, entry.path.name), *_tree(children, entry.path, indent + "  ")]
    return lines + (
        [f"{indent}[{len(entries) - _SHOWN_PER_FOLDER:,} more]"] if len(entries) > _SHOWN_PER_FOLDER else []
    )


def _is_named(path: PurePosixPath, pattern: str) -> bool:
    """Match a path. A bare word matches any name that has it, and a pattern with folders the end of the path."""
    pattern = pattern.lower().removeprefix("./").replace("**/", "*")
    if not re.search(r"[*?\[]", pattern):
        pattern = f"*{pattern}*"
    return (
        fnmatchcase(f"/{path}".lower(), f"*/{pattern}") if "/" in pattern else fnmatchcase(path.name.lower(), pattern)
    )


def _matching_lines(folder: Folder, files: list[PurePosixPath], expression: str, seconds: float) -> list[str]:
    try:
        wanted = re.compile(expression, re.IGNORECASE)
    except re.error as error:
        raise ToolError(f"`containing` is not a regular expression: {error}. Put \\ before a literal sign.") from None
    deadline, lines = time.monotonic() + seconds, list[str]()
    for path in files:
        if len(lines) >= _MOST_MATCHES or time.monotonic() > deadline:
            return [*lines, f"[Stopped before {path}. Narrow the search.]"]
        try:
            lines.extend(_matches_in(folder, path, wanted, deadline))
        except ToolError as error:
            lines.append(f"[{path}: {error}]")
    return lines


def _matches_in(folder: Folder, path: PurePosixPath, wanted: re.Pattern[str], deadline: float) -> Iterator[str]:
    with folder.open(path) as file:
        if not is_text(file.read(8000)):
            return
        file.seek(0)
        count = 0
        for number, line in enumerate(lines_of(file, longest=10_000_000), 1):
            if count == _MOST_MATCHES_IN_FILE or time.monotonic() > deadline:
                raise ToolError(f"not searched from line {number} on.")
            if match := wanted.search(line):
                count += 1
                yield f"{path}:{number}: {line[max(0, match.start() - 100) :][:240].strip()}"
