"""Lets a model run cells and try its module before it hands in a node.

Cells and trials get labels only for rows that no fold is scored on. So nothing that the model learns there, or copies
into its code, can raise a score.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from dsray.agent.loop import Conversation, ConversationSetup
from dsray.agent.session import NodeSession
from dsray.agent.tools.tool import Output, ToolError, tool_from
from dsray.core.interfaces import TrialResult
from dsray.core.utils.units import format_score
from dsray.llm.model import CallSettings, NoReply
from dsray.llm.patches import apply_patch, has_patch
from dsray.llm.replies import Unusable, defines_fit, read_code, read_plan
from dsray.operators.consultation import Consultation, Written
from dsray.sandbox.kernels.cells import INPUTS

ROWS_FILE = f"{INPUTS}/rows.pickle"
TryModule = Callable[[str], TrialResult]

_SETUP = f'import numpy as np, pandas as pd\nglobals().update(pd.read_pickle("{ROWS_FILE}"))'
_TRY = re.compile(r"^[ \t]*# *try[ \t]*\n", re.MULTILINE | re.IGNORECASE)


class NodeConversation:
    """One node's turns. `base` is the code that edits apply to, and `rival` the code that trials are compared with."""

    def __init__(
        self, session: NodeSession, consultation: Consultation, try_module: TryModule, base: str, rival: str
    ) -> None:
        self._session, self._consultation, self._try_module = session, consultation, try_module
        self._base, self._rival = base, rival
        session.transcript = consultation.transcript  # which numbers the node's calls, some of which came before
        self._notebook = session.notebook(setup=[_SETUP])
        self._latest = Written("", "")  # the last module that was tried or handed in

    def write(self, prompt: str, turns: int, **variables: object) -> Written:
        """Return the module that the model hands in. Raises NoReply or Unusable if there is none."""
        system, goal = self._consultation.messages(prompt, 1.0, turns=turns, complaint="", **variables)
        setup = ConversationSetup(
            name="writer",
            label=prompt,
            system=system["content"],
            call_settings=CallSettings("code"),
            turns=turns,
            tools=[tool_from(self.run_python)],
            notebook=self._notebook,
            is_answer=lambda text: (defines_fit(text) or has_patch(text)) and not _TRY.search(text),
        )
        conversation, message = Conversation(self._session, setup), goal["content"]
        while (ending := conversation.run(message)).answer is not None:
            try:
                self._latest = self._read(ending.answer)
                failure = self._try_module(self._latest.code).failure if conversation.turns_left else None
                fault = failure and f"Your module failed:\n{failure.message}"
            except Unusable as error:
                fault = str(error)
            if not (fault and conversation.turns_left):
                break
            message = self._session.render("remarks", remark="module_failed", error=fault)
        if not self._latest.code:
            raise NoReply(ending.unfinished or f"It wrote no module in {turns} turns.")
        return self._latest

    def run_python(self, code: str) -> Output:
        """Run a cell of Python, in which X and y are defined. Or try a whole module that defines fit."""
        if not defines_fit(code):
            return self._notebook.run_python(code)
        self._latest = replace(self._latest, code=_TRY.sub("", code, count=1).strip() + "\n")
        result = self._try_module(self._latest.code)
        printed = f"It printed:\n{result.output[-3000:]}\n" if result.output.strip() else ""
        if result.failure:
            raise ToolError(f"{printed}It failed:\n{result.failure.message}")
        rival = self._try_module(self._rival) if self._rival else None
        name = "The current solution" if self._base else "The best solution so far"
        compared = f" {name} scores {format_score(rival.score)} there." if rival and not rival.failure else ""
        return Output(f"{printed}It scored {format_score(result.score)} in {result.seconds:.1f} s.{compared}")

    def _read(self, answer: str) -> Written:
        """Read an answer: a module, edits, or only a plan for the module that was last tried."""
        plan = read_plan(answer) or self._latest.plan
        if has_patch(answer) and (self._latest.code or self._base):
            return Written(apply_patch(self._latest.code or self._base, answer), plan)
        if self._latest.code and "```" not in answer and not defines_fit(answer):
            return Written(self._latest.code, plan)
        return Written(read_code(answer, needs_fit=True), plan)
