"""Search in the user's documents, and citations that can only point at what was retrieved."""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from dsray.agent.tools.bounded import run_bounded
from dsray.agent.tools.folder import Folder, format_size
from dsray.agent.tools.markup import HTML_SUFFIXES, html_as_text
from dsray.agent.tools.texts import clip, decode, is_pdf, is_text, pdf_pages
from dsray.agent.tools.tool import Tool, ToolError, tool_from
from dsray.agent.tools.word_index import WordIndex
from dsray.core.errors import DsrayError
from dsray.core.utils.strings import encodable

_SUFFIXES = (".txt", ".text", ".md", ".markdown", ".rst", *HTML_SUFFIXES, ".pdf")
_MOST_BYTES = 200_000_000
_PDF_SECONDS = 120.0
_CHUNK, _OVERLAP = 1000, 120  # characters
_BREAKS = ("\n\n", ". ", ".\n", "\n", "\u3002", " ")
_CITATION = re.compile(r"\[ ?ID ?: ?([^\[\]\n]{1,200})\]", re.IGNORECASE)
_CODE_OR_CITATION = re.compile(rf"```.*?```|`[^`\n]*`| ?{_CITATION.pattern}", re.IGNORECASE | re.DOTALL)
_OLD_SOURCES = re.compile(r"\n\nSources:(?:\n- \[ID:\d+\] .*)+\s*\Z")


@dataclass(frozen=True)
class Chunk:
    id: int  # the same for as long as the documents are
    source: str
    place: str  # a page or a heading, if there is one
    text: str

    @property
    def origin(self) -> str:
        return f"{self.source}, {self.place}" if self.place else self.source


class Documents:
    def __init__(self, paths: Iterable[str | os.PathLike[str]]) -> None:
        files = _files(Path(path).expanduser() for path in paths)
        if (size := sum(file.stat().st_size for file in files)) > _MOST_BYTES:
            limit = format_size(_MOST_BYTES)
            raise DsrayError(f"The documents are {format_size(size)}, and the limit is {limit}. Give fewer.")
        self.chunks: list[Chunk] = []
        for file, (source, named) in files.items():
            try:
                pieces = [(place, piece) for place, text in _sections(file) for piece in _pieces(text)]
                if not pieces:
                    raise ToolError("it has no text. A scan needs OCR first.")
            except (ToolError, OSError) as error:
                fault = f"The document {file} can't be used: {getattr(error, 'strerror', None) or error}"
                if named:
                    raise DsrayError(fault) from None
                logging.getLogger("dsray").warning("%s It is left out.", fault)
                continue
            for place, text in pieces:
                self.chunks.append(Chunk(len(self.chunks) + 1, *map(_inert, (source, place, text))))
        if files and not self.chunks:
            raise DsrayError("None of the documents has any text. Give text, Markdown, HTML or PDF files.")
        self._index = WordIndex(f"{chunk.origin}\n{chunk.text}" for chunk in self.chunks)

    def search(self, query: str, count: int = 5) -> list[Chunk]:
        return [self.chunks[place] for place in self._index.best(query, count)]


class Citations:
    """What one conversation has retrieved, and so may cite."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._retrieved: dict[str, Chunk] = {}

    def tool(self) -> Tool:
        def search_documents(query: str, count: Annotated[int, Field(ge=1, le=8)] = 5) -> str:
            """Find passages in the user's documents by key words. Cite a passage that you use by its [ID:n]."""
            return self.retrieve(query, count)

        return tool_from(search_documents)

    def retrieve(self, query: str, count: int = 5) -> str:
        chunks = self._documents.search(query, count)
        self._retrieved.update({str(chunk.id): chunk for chunk in chunks})
        return "\n\n".join(map(_formatted, chunks)) or "No passage has these words. Try others."

    def check(self, answer: str) -> tuple[str, list[str]]:
        """Return the answer with its sources listed and false citations removed, and the ids of those, such as "7"."""
        cited: dict[str, None] = {}

        def kept(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            ids = re.findall(r"[^\s,;]+", re.sub(r"(?i)\bID\b ?:?", " ", match[1]))
            cited.update(dict.fromkeys(ids))
            marks = "".join(f"[ID:{id_}]" for id_ in ids if id_ in self._retrieved)
            return marks and (" " if match[0].startswith(" ") else "") + marks

        answer, before = _OLD_SOURCES.sub("", answer), None
        while answer != before:  # removing one citation can close up another around it
            answer, before = _CODE_OR_CITATION.sub(kept, answer), answer
        if sources := [f"- [ID:{id_}] {self._retrieved[id_].origin}" for id_ in cited if id_ in self._retrieved]:
            answer = "\n".join([answer.rstrip(), "", "Sources:", *sources])
        return answer, [id_ for id_ in cited if id_ not in self._retrieved]


def _formatted(chunk: Chunk) -> str:
    return f"[ID:{chunk.id}] {chunk.origin}\n{chunk.text}"


def _inert(text: str) -> str:
    """Alter anything in a document that could pass for a chunk's id."""
    return _CITATION.sub(r"(ID:\1)", encodable(text))


def _files(paths: Iterable[Path]) -> dict[Path, tuple[str, bool]]:
    """Return each file, the name that it is cited by, and whether the user named it or only its folder."""
    files: dict[Path, tuple[str, bool]] = {}
    for path in paths:
        if path.is_dir():
            found = [e.path for e in Folder(path).walk() if e.kind == "file" and e.path.suffix.lower() in _SUFFIXES]
            if not found:
                raise DsrayError(f"{path} holds no documents. Give text, Markdown, HTML or PDF files.")
            sources = {path / inside: str(inside) for inside in found}
        elif path.is_file():
            sources = {path: path.name}
        else:
            raise DsrayError(f"The document {path} doesn't exist. Check its path.")
        taken = {source for source, _ in files.values()}
        for file, source in sources.items():
            files.setdefault(file.resolve(), (str(file) if source in taken else source, file == path))
    return files


def _sections(file: Path) -> Iterator[tuple[str, str]]:
    content = file.read_bytes()
    if is_pdf(content):
        pages = run_bounded("reading it", _PDF_SECONDS, _pages, content)
        yield from ((f"page {number}", text) for number, text in enumerate(pages, 1))
        return
    if not is_text(content):
        raise ToolError("it is not text, Markdown, HTML or PDF. Save it as one of those.")
    text = re.sub(r"\r\n?", "\n", decode(content))
    heading, lines, in_code = "", list[str](), False
    for line in (html_as_text(text) if file.suffix.lower() in HTML_SUFFIXES else text).split("\n"):
        in_code ^= line.startswith("```")
        if not in_code and re.match(r"#{1,6} +\S", line):
            if any(earlier.strip() and not earlier.startswith("#") for earlier in lines):
                yield heading, "\n".join(lines)
                lines = []
            heading = clip(line.strip("# "), 80)
        lines.append(line)
    yield heading, "\n".join(lines)


def _pages(content: bytes) -> list[str]:
    return list(pdf_pages(content)[1])


def _pieces(text: str) -> Iterator[str]:
    """Cut between paragraphs where it can be. Pieces overlap where one is cut, so that no phrase is lost."""
    text, start = text.strip(), 0
    while len(text) - start > _CHUNK:
        cuts = ((text.rfind(mark, start + _CHUNK // 2, start + _CHUNK), mark) for mark in _BREAKS)
        end, mark = next(((at + len(mark), mark) for at, mark in cuts if at >= 0), (start + _CHUNK, ""))
        if piece := text[start:end].strip():
            yield piece
        start = end if mark == "\n\n" else max(end - _OVERLAP, text.find(" ", end - _OVERLAP, end))
    if text:
        yield text[start:].strip()
