"""The one conversation loop: ask the model, do what it asks, show it the results."""

import errno
import json
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from dsray.agent.dialects import PYTHON, Dialect, ParsedReply, arguments_of, read_move, schema_of, signature_of
from dsray.agent.history import LONGEST_TEXT, History, Turn, size_of
from dsray.agent.notebook import Notebook
from dsray.agent.outputs import keep_whole
from dsray.agent.session import NodeSession
from dsray.agent.tools.tool import Output, Tool, Toolbox, ToolError
from dsray.agent.vision import describe
from dsray.core.errors import DiskFull
from dsray.core.events import Noticed
from dsray.core.interfaces import ModelUnavailable
from dsray.core.utils.strings import last_line, one_line
from dsray.core.utils.threads import in_background
from dsray.llm.messages import Messages, ToolCall
from dsray.llm.model import CallSettings, NoReply, ToolsRefused
from dsray.workers.cluster import Closed
from dsray.workers.kernel_pool import NoKernel

_MOST_CALLS = 16  # in one turn
_WARN_AT, _STOP_AT, _RECALLED = 2, 4, 12  # the same move with the same result, among the latest turns
_CELL_NUMBER = re.compile(r"[Cc]ell ?(In\[)?\d+|outputs/\S+")
_FATAL = (ModelUnavailable, Closed, DiskFull, NoKernel)


@dataclass(frozen=True)
class ConversationResult:
    answer: str | None = None
    unfinished: str = ""  # why the conversation stopped short


@dataclass(frozen=True)
class ConversationSetup:
    """The settings of one conversation. `label` is unique within its node."""

    name: str
    label: str
    system: str
    call_settings: CallSettings
    turns: int
    tools: Sequence[Tool] = ()
    side_by_side: frozenset[str] = field(default_factory=frozenset)  # tools whose calls may overlap
    notebook: Notebook | None = None
    dialect: Dialect | None = None
    is_answer: Callable[[str], bool] = lambda text: False  # though it has code that would otherwise be run


# After a turn's calls, given whether any failed: an ending, or something to tell the model, or nothing.
Judge = Callable[[bool], ConversationResult | str | None]


class Conversation:
    def __init__(self, session: NodeSession, brief: ConversationSetup, earlier: Sequence[tuple[str, str]] = ()) -> None:
        self.session, self.brief = session, brief
        self.turn = 0
        self.calls: list[str] = []  # a line for each
        self._history = History(earlier=earlier)
        self._toolbox = Toolbox(brief.tools)
        self._room = session.resources.model.sizes(brief.call_settings).prompt
        self._recent: deque[int] = deque(maxlen=_RECALLED)
        wanted, known = (
            session.options.tool_calls,
            session.resources.model.known_to_call_tools(brief.call_settings.model),
        )
        self._dialect: Dialect = brief.dialect or (wanted if wanted != "auto" else "native" if known else "both")

    @property
    def turns_left(self) -> int:
        return self.brief.turns - self.turn

    def run(self, message: str, judge: Judge = lambda failed: None, spare: int = 0) -> ConversationResult:
        """Converse until the model answers, `judge` ends it, or only `spare` turns are left. Call it again to go on."""
        history, say = self._history, self._say
        if history.goal:
            history.items.append(message)
        history.goal = history.goal or message
        while self.turns_left > spare:
            self.turn += 1
            if not self.turns_left and self.turn > 1:
                say("last_turn")
            try:
                move = self._ask()
            except NoReply as error:
                return ConversationResult(unfinished=f"The model gave no usable reply: {error}.")
            results, failed = self._act(move)
            history.items.append(Turn(self.turn, move, tuple(results)))
            if move.answer is not None:
                return ConversationResult(move.answer)
            if isinstance(verdict := judge(failed) if move.calls else None, ConversationResult):
                return verdict
            history.items += [verdict] if verdict else []
            if (repeats := self._repeats(move, results)) >= _STOP_AT:
                return ConversationResult(
                    unfinished=f"The model repeated the same step {repeats} times, so it was stopped."
                )
            if repeats >= _WARN_AT or not move.calls:
                say("repeating" if move.calls else "no_move")
        return ConversationResult(
            unfinished=f"The conversation reached its limit of {self.brief.turns} turns without an answer."
        )

    def _say(self, remark: str) -> None:
        self._history.items.append(self.session.render("remarks", remark=remark, dialect=self._dialect))

    def _ask(self) -> ParsedReply:
        session, brief, history, dialect = self.session, self.brief, self._history, self._dialect
        schemas = [schema_of(tool) for tool in brief.tools] if dialect in ("both", "native") else []
        listed = [signature_of(tool) for tool in brief.tools if tool.name != PYTHON]
        names = {tool.name for tool in brief.tools}
        protocol = session.render("protocol", dialect=dialect, python=PYTHON in names, tools=listed)
        system, room = "\n\n".join(filter(None, [brief.system, protocol])), self._room - size_of(json.dumps(schemas))
        history.compact(room - size_of(system), session.options.summarise_after, self._summarise)

        def messages(scale: float) -> Messages:
            return history.messages(system, dialect, int(room - self._room * (1 - scale)))

        arguments = {**brief.call_settings.arguments, **({"tools": schemas} if schemas else {})}
        call_settings = replace(brief.call_settings, arguments=arguments, continues=True)
        was_cut = history.goal_was_cut
        try:
            said = session.resources.model.converse(
                call_settings, f"{brief.label}/turn-{self.turn}", messages, session.transcript
            )
        except ToolsRefused:
            self._dialect = "text"
            return self._ask()
        if history.goal_was_cut and not was_cut:
            message = f"The middle of {brief.name}'s task was left out, to fit its context. Raise context_tokens."
            session.resources.record(Noticed(message=message))
        move = read_move(said, dialect, set() if brief.is_answer(said.text) else names)
        move = replace(move, said=replace(move.said, reasoning=said.reasoning))
        if dialect == "both" and move.calls:
            self._dialect = "native" if move.native else "text"
        return move

    def _summarise(self, past: str) -> str:
        session, brief = self.session, self.brief
        prompt = session.render("summary", goal=self._history.goal, past=past)
        try:
            summary = session.ask(brief.call_settings, f"{brief.label}/summary-{self.turn}", prompt)
        except NoReply:
            return past
        session.note(brief.name, "summarise", "The earlier turns are summarised.", summary)
        return summary

    def _act(self, move: ParsedReply) -> tuple[list[str], bool]:
        if move.native and move.said.text:
            self.session.note(self.brief.name, "think", move.said.text, move.said.text)
        apart = {
            place: in_background(self._call, call, place)
            for place, call in enumerate(move.calls)
            if call.name in self.brief.side_by_side
        }
        done = {place: self._call(call, place) for place, call in enumerate(move.calls) if place not in apart}
        outcomes = [done.get(place) or apart[place].result() for place in range(len(move.calls))]
        return [text for text, _ in outcomes], any(failed for _, failed in outcomes)

    def _call(self, call: ToolCall, place: int) -> tuple[str, bool]:
        session, brief, notebook = self.session, self.brief, self.brief.notebook
        if place >= _MOST_CALLS:
            return f"Not run: one turn may have {_MOST_CALLS} calls.", True
        before, failed, key = notebook.seconds if notebook else 0.0, False, f"{brief.label}/{self.turn}.{place}"
        try:
            output = self._toolbox.call(call.name, call.arguments)
        except ToolError as error:
            if isinstance(cause := error.__cause__, _FATAL) or getattr(cause, "errno", None) == errno.ENOSPC:
                raise cause from None  # type: ignore[misc]
            output, failed = Output(str(error)), True
        seconds = notebook.seconds - before if notebook and call.name not in brief.side_by_side else 0.0
        name = f"{session.node.id}-{key}".replace("/", "-")
        shown = keep_whole(output.text, min(LONGEST_TEXT, max(500, self._room * 2 // 3)), session.workspace, name)
        given = arguments_of(call)
        asked = str(next(iter(given.values()))) if len(given) == 1 else call.arguments
        summary = f"{one_line(asked)[:90]} -> {last_line(shown)}"
        self.calls.append(f"{call.name}: {summary[:300]}")
        work = {"seconds": seconds, "worker": notebook.kernel.worker if notebook and seconds else None}
        session.note(brief.name, call.name, summary, f"{asked}\n--->\n{shown}", failed=failed, **work)
        if output.images and (session.options.describe_plots or not seconds):
            shown += describe(session, brief.name, key, output.images, self._history.goal)
        return shown, failed

    def _repeats(self, move: ParsedReply, results: list[str]) -> int:
        asked = tuple((call.name, "".join(call.arguments.split())) for call in move.calls) or move.said.text
        self._recent.append(mark := hash((asked, _CELL_NUMBER.sub("", "".join(results)))))
        return self._recent.count(mark)
