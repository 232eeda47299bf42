"""The tools of a run, and those that each of its agents is given."""

import contextlib
import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from dsray.agent.dialects import schema_of
from dsray.agent.history import size_of
from dsray.agent.notebook import Notebook
from dsray.agent.tools.files import file_tools
from dsray.agent.tools.retrieval import Citations, Documents
from dsray.agent.tools.servers import mcp_tools
from dsray.agent.tools.skills import Skills
from dsray.agent.tools.tool import Output, Tool, Toolbox, tool_from
from dsray.agent.tools.web import web_tools
from dsray.core.code.user_code import load_named
from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options import Options
from dsray.core.options.agents import FUNCTION
from dsray.core.utils.files import write_durably
from dsray.core.utils.strings import encodable

BUILTIN = ("python", "notebook", "files", "fetch_url", "retrieval", "skills", "search_models")
Wanted = Sequence[str | Callable[..., Any]]

_MOST_FOR_TOOLS = 0.7
_STORED = TypeAdapter(tuple[Output], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


@dataclass
class AgentTools:
    """One agent's."""

    tools: list[Tool] = field(default_factory=list)
    notebook: Notebook | None = None
    skills: str = ""
    sees_files: bool = False


class Toolkit:
    """Making it finds every mistake in `wanted`, which has a list for each agent. Close it to stop the MCP servers."""

    def __init__(self, options: Options, wanted: Iterable[Wanted]) -> None:
        self.search: Callable[[Path], Tool] | None = None  # for a workspace
        self.documents = Documents(options.documents) if options.documents else None
        self._skills = Skills(options.skills)
        self._outside: dict[object, list[Tool]] = {"fetch_url": web_tools(options.allow_private_addresses)}
        self._servers = contextlib.ExitStack()
        lists = list(wanted)
        try:
            for name in itertools.chain(*lists):
                if name not in self._outside and name not in BUILTIN:
                    self._outside[name] = self._open(name, options)
                if name == "retrieval" and not self.documents:
                    raise DsrayError(
                        "The tool retrieval has nothing to search. Name your files in the option documents."
                    )
            for names in lists:
                Toolbox(tool for name in dict.fromkeys(names) for tool in self._outside.get(name, ()))
        except BaseException:
            self.close()
            raise

    def equip(
        self,
        wanted: Wanted,
        workspace: Path,
        notebook: Callable[[], Notebook],
        citations: Citations | None,
        memory: Path,
    ) -> AgentTools:
        """Return one agent's tools. `memory` is a folder for this conversation alone."""
        setup = AgentTools()
        if "python" in wanted or "notebook" in wanted:
            setup.notebook = notebook()
            setup.tools += setup.notebook.tools(editing="notebook" in wanted)
        if "files" in wanted:
            setup.tools += file_tools(workspace)
        if "search_models" in wanted and self.search:
            setup.tools.append(self.search(workspace))
        setup.sees_files = bool(setup.tools)
        if "retrieval" in wanted and citations:
            setup.tools.append(citations.tool())
        if "skills" in wanted:
            setup.tools, setup.skills = setup.tools + self._skills.tools(), self._skills.listing()
        outside = [_remembered(tool, memory) for name in dict.fromkeys(wanted) for tool in self._outside.get(name, ())]
        own = {tool.name for tool in outside}
        setup.tools = [tool for tool in setup.tools if tool.name not in own] + outside
        return setup

    def check_room(self, agent: str, wanted: Wanted, room: int) -> None:
        """Refuse tools whose schemas would leave too little of `room` tokens for the work."""
        sizes = {name: size_of(json.dumps([*map(schema_of, self._outside.get(name, ()))])) for name in wanted}
        if sum(sizes.values()) > room * _MOST_FOR_TOOLS:
            largest = max(sizes, key=sizes.__getitem__)
            raise DsrayError(
                f"The tools of {agent} take {sum(sizes.values()):,} of the {room:,} tokens that its prompts may have, "
                f"and {getattr(largest, '__name__', largest)} takes the most. "
                "Choose fewer with an MCP server's allowed_tools, or raise context_tokens."
            )

    def close(self) -> None:
        self._servers.close()

    def _open(self, name: str | Callable[..., Any], options: Options) -> list[Tool]:
        if not isinstance(name, str):
            return [tool_from(name)]
        if name in options.mcp:
            return self._servers.enter_context(mcp_tools({name: options.mcp[name]}))
        if name.startswith(FUNCTION):
            raise DsrayError(
                f"The run's tool {name.removeprefix(FUNCTION)} is a function of the program that started it. "
                "Give it again: --set tools=FILE:FUNCTION."
            )
        if ":" not in name:
            advice = did_you_mean(name, [*BUILTIN, *options.mcp])
            raise DsrayError(f"There is no tool {name!r}. {advice} Write one of your own as FILE:FUNCTION.")
        return [tool_from(load_named(name, "tool"))]


def _remembered(tool: Tool, memory: Path) -> Tool:
    """Wrap a tool so that a resumed conversation gets its stored results, and nothing is done twice."""
    counts: defaultdict[str, Any] = defaultdict(itertools.count)

    def run(arguments: dict[str, Any]) -> Output:
        digest = hashlib.sha256(json.dumps([tool.name, arguments], sort_keys=True).encode()).hexdigest()[:16]
        if (path := memory / f"{digest}-{next(counts[digest])}.json").exists():
            return _STORED.validate_json(path.read_bytes())[0]
        output = tool.run(arguments)
        output = replace(output, text=encodable(output.text))
        write_durably(path, _STORED.dump_json((output,)))
        return output

    return replace(tool, run=run)
