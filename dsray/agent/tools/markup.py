"""HTML as readable text, with its headings, lists, tables and links."""

import re
from html.parser import HTMLParser
from urllib.parse import urljoin

HTML_SUFFIXES = (".html", ".htm")
_UNSEEN = {"script", "style", "template", "svg", "noscript", "nav"}
_BLOCKS = re.compile(
    "p|div|br|hr|tr|table|caption|ul|ol|li|d[ltd]|h[1-6]|pre|title|section|article|main|aside|header|footer|blockquote"
    "|form|option|figure|figcaption|details|summary"
)
_MARKS = {"li": "- ", "title": "# "} | {f"h{level}": "#" * level + " " for level in range(1, 7)}


def html_as_text(html: str, address: str | None = None) -> str:
    """Convert HTML to text. Links are kept only if the page's own address is given."""
    reader = _Reader(address)
    reader.feed(html)
    reader.close()
    reader.end_line()
    return "\n".join(reader.lines)


class _Reader(HTMLParser):
    def __init__(self, address: str | None) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._address = address
        self._parts: list[str] = []
        self._mark = self._link = ""
        self._unseen: list[str] = []
        self._verbatim = self._in_row = False

    def end_line(self) -> None:
        text = "".join(self._parts)
        if text.strip():
            self.lines.append(self._mark + (text.strip("\n") if self._verbatim else " ".join(text.split())))
            self._mark = ""
        self._parts = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _UNSEEN:
            self._unseen.append(tag)
        if self._unseen:
            return
        self._break_at(tag, opens=True)
        if tag in ("td", "th"):
            self._parts.append(" | ")
        elif tag == "img" and (alternative := dict(attrs).get("alt")):
            self._parts.append(f" {alternative} ")
        elif tag == "a" and self._address:
            self._link = _target(self._address, dict(attrs).get("href") or "#")

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            if tag in self._unseen:
                del self._unseen[self._unseen.index(tag) :]
        elif tag == "a" and self._link:
            self._parts.append(f" ({self._link})")
            self._link = ""
        else:
            self._break_at(tag, opens=False)

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._parts.append(data)

    def _break_at(self, tag: str, opens: bool) -> None:
        if tag in ("tr", "table"):
            self.end_line()
            self._in_row = opens and tag == "tr"
        elif _BLOCKS.fullmatch(tag) and self._in_row:  # a row stays on one line
            self._parts.append(" ")
        elif _BLOCKS.fullmatch(tag):
            self.end_line()
            self._verbatim = opens if tag == "pre" else self._verbatim
            if tag in _MARKS:
                self._mark = _MARKS[tag] if opens else ""


def _target(address: str, link: str) -> str:
    try:
        target = "" if link.startswith("#") else urljoin(address, link)
    except ValueError:
        return ""
    return target if target.startswith(("http://", "https://")) else ""
