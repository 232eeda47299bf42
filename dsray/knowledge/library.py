"""The knowledge that one run draws on, ranked once for its task."""

from dataclasses import dataclass
from pathlib import Path

from dsray.core.options import WritingOptions
from dsray.knowledge.cases import CaseFolder
from dsray.knowledge.embeddings import Embeddings
from dsray.knowledge.entries import KnowledgeEntry, load_tricks, rank, shared_words

_CASES_IN_USE = 3


@dataclass(frozen=True)
class Knowledge:
    tricks: list[KnowledgeEntry]
    cases: list[KnowledgeEntry]


def open_library(options: WritingOptions, labels: frozenset[str], description: str, fingerprint: str) -> Knowledge:
    """Load and rank the tricks and cases. The embedding model is fetched only when there is a case to retrieve."""
    tricks = [trick for trick in load_tricks() if trick.labels & labels or not labels] if options.trick_prob else []
    cases: list[KnowledgeEntry] = []
    if options.case_dir and options.enable_rag:
        folder = CaseFolder(Path(options.case_dir))
        stored = list(folder.entries(fingerprint if options.exclude_same_task else None))
        cases = rank(stored, labels, description, Embeddings(folder.vectors))[:_CASES_IN_USE]
    return Knowledge(rank(tricks, labels, description, shared_words), cases)
