"""One node's questions to the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dsray.llm.messages import Messages
from dsray.llm.model import Model, Role, Transcript
from dsray.llm.patches import apply_patch, has_patch
from dsray.llm.prompts import Prompts
from dsray.llm.replies import Unusable, read_code, read_plan


@dataclass(frozen=True)
class Written:
    code: str
    plan: str


@dataclass(frozen=True)
class Consultation:
    model: Model
    prompts: Prompts
    transcript: Transcript
    facts: Mapping[str, Any]
    variables: Mapping[str, Any]

    def messages(self, prompt: str, scale: float, **more: Any) -> Messages:
        return self.prompts.messages(prompt, scale, self.facts, {**self.variables, **more})

    def ask(self, role: Role, prompt: str, **more: Any) -> str:
        return self.model.ask(role, prompt, lambda scale: self.messages(prompt, scale, **more), self.transcript)

    def ask_for_code(self, prompt: str, base: str, patch: bool, **more: Any) -> Written:
        """Ask for code, or for edits to `base`. If the reply can't be used, ask once more, for a whole file.

        Raises Unusable if the second has no code either.
        """
        first = self.ask("code", prompt, patch=patch, complaint="", **more)
        try:
            return self._read(first, base)
        except Unusable as fault:
            second = self.ask("code", prompt, patch=False, complaint=str(fault), **more)
        try:
            return self._read(second, base)
        except Unusable as fault:
            if not fault.code:
                raise
            return Written(fault.code, read_plan(second))  # it will fail, and a debug step may mend it

    def _read(self, reply: str, base: str) -> Written:
        patched = base and has_patch(reply)
        return Written(
            apply_patch(base, reply) if patched else read_code(reply, not self.facts["script"]), read_plan(reply)
        )
