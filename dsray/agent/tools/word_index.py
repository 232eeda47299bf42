"""Ranks texts for a query by BM25 on stemmed words, with SQLite's full-text search."""

import re
import sqlite3
import threading
import unicodedata
import weakref
from collections.abc import Iterable

from dsray.core.utils.strings import encodable

_UNSPACED = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
# In a few short texts these are rare enough to outweigh the words that matter.
_FILLERS = re.compile("an?|and|are|be|by|do|does|for|how|i|in|is|it|of|on|or|that|the|to|was|what|when|which|who|with")


class WordIndex:
    def __init__(self, texts: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._database.execute("CREATE VIRTUAL TABLE texts USING fts5(text, content='', tokenize='porter unicode61')")
        self._database.executemany("INSERT INTO texts(rowid, text) VALUES (?, ?)", enumerate(map(_spaced, texts)))

    def best(self, query: str, count: int) -> list[int]:
        """Return the places of texts that share a word with the query, best first."""
        words = list(dict.fromkeys(re.findall(r"\w+", _spaced(query[:5000]).lower())))
        telling = [word for word in words if not _FILLERS.fullmatch(word)] or words
        if not telling:
            return []
        wanted = " OR ".join(f'"{word}"' for word in telling[:200])
        with self._lock:
            ranked = "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rank, rowid LIMIT ?"
            return [place for (place,) in self._database.execute(ranked, (wanted, max(0, count)))]


def _spaced(text: str) -> str:
    """Split scripts that have no spaces, so that each character and each pair of characters is a word."""

    def pieces(run: re.Match[str]) -> str:
        return "".join(f" {run[0][at]} {run[0][at : at + 2]} " for at in range(len(run[0])))

    return _UNSPACED.sub(pieces, unicodedata.normalize("NFKC", encodable(text)))
