"""Turns files and pages into text, and cuts text into parts that a model can take."""

import io
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import webencodings

from dsray.agent.tools.tool import ToolError
from dsray.core.utils.strings import encodable

MOST_CHARACTERS = 8000  # in one result, so that a conversation never has to cut its middle out
MOST_PDF_BYTES = 100_000_000
_MOST_SCANNED = 200_000_000


def decode(content: bytes, encoding: str = "utf-8") -> str:
    """Decode bytes. A byte-order mark overrules the encoding."""
    return str(webencodings.decode(content, webencodings.lookup(encoding) or "utf-8")[0])


def is_text(start: bytes) -> bool:
    return "\0" not in decode(start[:8000])


def is_pdf(start: bytes) -> bool:
    return start.startswith(b"%PDF-")


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: max(0, most - 3)] + "..."[: max(0, most)]


def lines_of(file: BinaryIO, longest: int = MOST_CHARACTERS) -> Iterator[str]:
    """Yield a file's lines. Past `longest` characters, parts of a line may be left out to save memory."""
    newlines, line = io.IncrementalNewlineDecoder(None, translate=True), ""
    for block in webencodings.iter_decode(iter(lambda: file.read(1 << 18), b""), "utf-8")[0]:
        *whole, line = (line + newlines.decode(block)).split("\n")
        yield from whole
        line = line[: longest + 1]
        if file.tell() > _MOST_SCANNED:
            yield line
            raise ToolError(f"Only a file's first {_MOST_SCANNED // 10**6} MB can be read this way. Use code.")
    if line:
        yield line


def excerpt(lines: Iterable[str], first: int = 1, last: int | None = None) -> str:
    """Return the lines from `first` to `last` that fit in one result, and where to go on if some don't."""
    shown: list[str] = []
    room, number = MOST_CHARACTERS, 0
    for number, line in enumerate(lines, 1):
        if number < first:
            continue
        if shown and len(line) >= room:
            return "\n".join([*shown, f"[Lines {first} to {number - 1}. For more, pass start_line={number}.]"])
        if len(line) > room:
            return f"{line[:room]}\n[Line {number} is cut here. For any next line, pass start_line={number + 1}.]"
        shown.append(line)
        room -= len(line) + 1
        if number == last:
            break
    if number and not shown:
        raise ToolError(f"There are only {number} lines. Pass a smaller start_line.")
    return "\n".join(shown) or "[Empty.]"


def listing(lines: list[str], advice: str) -> str:
    """Join as many of the lines as fit in one result."""
    room = MOST_CHARACTERS
    for count, line in enumerate(lines):
        if (room := room - len(line) - 1) < 0:
            return encodable("\n".join([*lines[:count], f"[{len(lines) - count:,} more. {advice}]"]))
    return encodable("\n".join(lines))


def pdf_pages(content: bytes) -> tuple[int, Iterator[str]]:
    """Return the number of pages, and their texts. Use it only inside `run_bounded`."""
    import pypdf

    reader = pypdf.PdfReader(io.BytesIO(content))
    if reader.is_encrypted and not reader.decrypt(""):
        raise ToolError("it needs a password.")
    return len(reader.pages), (encodable(page.extract_text().strip()) for page in reader.pages)


def pdf_excerpt(content: bytes, first: int, last: int | None = None) -> str:
    """Return an `excerpt` of a PDF, reading only the pages that it needs. Call it through `run_bounded`."""
    count, texts = pdf_pages(content)
    pages = (f"[Page {n} of {count}]\n{text or '[No text: it may be a scan.]'}" for n, text in enumerate(texts, 1))
    return excerpt((line for page in pages for line in page.split("\n")), first, last)
