"""A helper library's folder: helper.py, the seed questions that test it, notes, and every earlier version."""

import contextlib
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from dsray.core.errors import DsrayError
from dsray.core.node import Record
from dsray.core.utils.files import locked, write_durably
from dsray.llm.replies import syntax_fault

FORMAT = 1
CACHE = "cache"
_ABOUT, _HELPER, _SEEDS, _NOTES = "library.json", "helper.py", "seeds.jsonl", "notes.md"
_START = '''"""Helpers for questions about this data. Edit them freely, then run `dsray qa check`.

Wherever they run, `pd`, `np` and `load_table(name)` are defined.
"""
'''


class Seed(Record, coerce_numbers_to_str=True):
    """A regression test: `solution` is code that must give `answer`."""

    task_id: str
    question: str
    guidelines: str = ""
    answer: str
    solution: str


@dataclass(frozen=True)
class Library:
    helper: str = _START
    seeds: tuple[Seed, ...] = ()
    notes: str = ""

    @property
    def digest(self) -> str:
        """The hash of the library, which changes with any edit."""
        return hashlib.sha256(json.dumps(self._texts()).encode()).hexdigest()[:16]

    @classmethod
    def read(cls, folder: Path, must_exist: bool = True) -> "Library":
        if not (folder / _HELPER).is_file():
            if must_exist:
                raise DsrayError(f"{folder} is no helper library: it has no {_HELPER}. Make one with `dsray qa learn`.")
            if folder.exists() and (folder.is_file() or any(folder.iterdir())):
                raise DsrayError(f"{folder} holds other things than a helper library. Give --library a new folder.")
            return cls()
        _history(folder)
        helper, lines, notes = (_text(folder / name) for name in (_HELPER, _SEEDS, _NOTES))
        if fault := syntax_fault(helper):
            raise DsrayError(f"{folder / _HELPER} does not parse: {fault}. Mend it, or take a copy from versions/.")
        seeds = []
        for number, line in enumerate(lines.split("\n"), 1):
            try:
                seeds += [Seed.model_validate_json(line)] if line.strip() else []
            except ValidationError:
                fields = "task_id, question, answer and solution"
                raise DsrayError(f"Line {number} of {folder / _SEEDS} is not a JSON object with {fields}.") from None
        return cls(helper, tuple(seeds), notes)

    def write(self, folder: Path) -> None:
        for name, text in self._texts().items():
            write_durably(folder / name, text)

    def publish(self, folder: Path, why: str) -> int:
        """Make this the folder's newest version, and return its number. An edit by hand is first kept as one too."""
        with locked(folder):
            history, versions = _history(folder), [(self, why)]
            with contextlib.suppress(DsrayError):
                if (present := Library.read(folder)).digest not in [version["digest"] for version in history]:
                    versions.insert(0, (present, why if present == self else "edited by hand"))
            for library, reason in versions:
                if not history or history[-1]["digest"] != library.digest:
                    history.append({"version": len(history) + 1, "digest": library.digest, "why": reason})
                    library.write(folder / "versions" / f"{len(history):04d}")
            write_durably(folder / _ABOUT, json.dumps({"format": FORMAT, "versions": history}, indent=2) + "\n")
            self.write(folder)
        return len(history)

    def _texts(self) -> dict[str, str]:
        seeds = "".join(f"{seed.model_dump_json()}\n" for seed in self.seeds)
        return {_HELPER: self.helper, _SEEDS: seeds, _NOTES: self.notes}


def is_library(path: Path) -> bool:
    return (path / _ABOUT).is_file() and (path / _HELPER).is_file()


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except (OSError, UnicodeError):
        raise DsrayError(f"{path} can't be read. Save it as UTF-8 text.") from None


def _history(folder: Path) -> list[dict[str, object]]:
    try:
        about = json.loads(_text(folder / _ABOUT) or '{"format": 1, "versions": []}')
        if about["format"] > FORMAT:
            raise DsrayError(
                f"{folder} has format {about['format']}, and this dsray reads up to {FORMAT}. Upgrade dsray."
            )
        return [{**version, "digest": version["digest"]} for version in about["versions"]]
    except (ValueError, KeyError, TypeError):
        raise DsrayError(f"{folder / _ABOUT} is damaged. Restore it, or delete it and versions/.") from None
