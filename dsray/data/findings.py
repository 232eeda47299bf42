"""Collects what was inferred about a task, and from what."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dsray.core.events import Finding

FROM_OPTION = "your option"


@dataclass
class Findings:
    facts: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, what: str, value: str, source: str) -> None:
        self.facts.append(Finding(what=what, value=value, source=source))

    def revise(self, what: str, value: str, source: str) -> None:
        self.facts = [
            Finding(what=what, value=value, source=source) if fact.what == what else fact for fact in self.facts
        ]

    def give_sources(self, sources: Mapping[str, str]) -> None:
        """Replace the source of findings that came from options which dsray filled in."""
        self.facts = [
            fact.model_copy(update={"source": fact.source.replace(FROM_OPTION, sources.get(fact.what, FROM_OPTION), 1)})
            for fact in self.facts
        ]

    def warn(self, message: str) -> None:
        self.warnings.append(message)
