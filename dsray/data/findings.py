"""Collects what was inferred about a task, and from what."""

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

    def warn(self, message: str) -> None:
        self.warnings.append(message)
