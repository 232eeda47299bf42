"""A folder of solved tasks: `cases/`, `vectors/` and `metadata.json`."""

import json
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from dsray.core.errors import DsrayError
from dsray.core.utils.files import locked, write_durably
from dsray.knowledge.entries import KnowledgeEntry, labels_in

CASE_FORMAT = 1
_LONGEST_CASE, _MATCHED_BY = 60_000, 2000


class Case(BaseModel):
    task: str
    fingerprint: str
    labels: list[str]
    description: str
    metric: str
    score: float
    verified: bool


class _Metadata(BaseModel):
    version: int = CASE_FORMAT
    cases: dict[str, Case] = {}  # by file name in cases/


class CaseFolder:
    """Made on demand. Several runs may share one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.vectors = path / "vectors"
        try:
            with locked(path):
                self.vectors.mkdir(exist_ok=True)
                (path / "cases").mkdir(exist_ok=True)
                if not (path / "metadata.json").exists():
                    self._write_metadata(_Metadata())
                self._metadata()
        except OSError as error:
            raise DsrayError(f"The case folder {path} can't be used: {error.strerror}. Check case_dir.") from None

    def entries(self, without_fingerprint: str | None = None) -> Iterator[KnowledgeEntry]:
        """Yield the stored runs, and any loose .py and .md files."""
        known = self._metadata().cases
        for file in sorted([*self.path.iterdir(), *(self.path / "cases").iterdir()]):
            if file.suffix.lower() not in (".py", ".md") or not file.is_file():
                continue
            with file.open(encoding="utf-8-sig", errors="replace") as opened:
                text = opened.read(_LONGEST_CASE)
            if (case := known.get(file.name)) is None:
                yield from (
                    [KnowledgeEntry(file.stem, labels_in(text), text[:_MATCHED_BY], text)] if text.strip() else []
                )
            elif case.fingerprint != without_fingerprint:
                yield KnowledgeEntry(file.stem, frozenset(case.labels), case.description, text)

    def add(self, name: str, case: Case, text: str) -> None:
        """Store a case. It replaces one of the same name, as after a resume."""
        with locked(self.path):
            metadata = self._metadata()
            write_durably(self.path / "cases" / f"{name}.md", text)
            metadata.cases[f"{name}.md"] = case.model_copy(update={"description": case.description[:_MATCHED_BY]})
            self._write_metadata(metadata)

    def add_log(self, name: str, text: str) -> None:
        write_durably(self.path / "logs" / f"{name}.md", text)

    def _write_metadata(self, metadata: _Metadata) -> None:
        write_durably(self.path / "metadata.json", metadata.model_dump_json(indent=2))

    def _metadata(self) -> _Metadata:
        path = self.path / "metadata.json"
        try:
            fields = json.loads(path.read_bytes())
            if fields["version"] > CASE_FORMAT:
                raise DsrayError(f"{self.path} has case format {fields['version']}. Upgrade dsray to use it.")
            return _Metadata.model_validate(fields)
        except (ValidationError, ValueError, KeyError, TypeError):
            raise DsrayError(f"{path} is damaged or not dsray's. Move it away, or choose another case_dir.") from None
