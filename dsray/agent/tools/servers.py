"""The tools of MCP servers. The SDK is asynchronous, so its loop runs in a thread that all callers share."""

import base64
import contextlib
import io
import json
import logging
import math
import os
import re
import tempfile
import threading
import zlib
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TextIO

from dsray.agent.tools.bounded import python_command
from dsray.agent.tools.images import encode_image
from dsray.agent.tools.texts import clip, decode
from dsray.agent.tools.tool import Image, Output, Tool, ToolError
from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options.mcp_server import McpServer
from dsray.core.utils.strings import encodable, last_line, one_line
from dsray.llm.secrets import Redactor, settings

if TYPE_CHECKING:
    import anyio
    import mcp
    from anyio.abc import TaskStatus
    from anyio.from_thread import BlockingPortal

_START_SECONDS = 60.0  # at least, since npx and uvx download a server the first time
_CHECK_SECONDS = 2.0
_VARIABLE = re.compile(r"\$\{(\w+)\}")

# Otherwise the SDK prints a traceback for each stray line that a server writes.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@contextlib.contextmanager
def mcp_tools(servers: Mapping[str, McpServer]) -> Iterator[list[Tool]]:
    """Connect to the servers, and yield their tools. Each is named SERVER_TOOL, so that none replaces another."""
    from anyio.from_thread import start_blocking_portal

    with contextlib.ExitStack() as logs, start_blocking_portal() as portal:
        connections = [
            _Connection(name, server, portal, logs.enter_context(tempfile.TemporaryFile("a+")))
            for name, server in servers.items()
        ]
        tools = [tool for connection in connections for tool in connection.tools()]
        try:
            yield tools
        finally:
            for connection in connections:
                connection.close()


@dataclass(frozen=True)
class _Session:
    client: "mcp.Client"
    listed: list["mcp.Tool"]
    over: "anyio.Event"


class _Connection:
    def __init__(self, name: str, server: McpServer, portal: "BlockingPortal", log: TextIO) -> None:
        self._name, self._server, self._portal, self._log = name, server, portal, log
        self._lock = threading.Lock()
        self._session: _Session | None = None
        self._task: Future[None] | None = None
        self._closed = False
        known = settings()
        named = _VARIABLE.findall(
            " ".join([*server.args, *server.env.values(), *server.headers.values(), server.url or ""])
        )
        if missing := [variable for variable in named if variable not in known]:
            raise DsrayError(f"The MCP server {name!r} needs {missing[0]}. Set it in the environment or in .env.")
        self._variables = {variable: known[variable] for variable in named}
        self._redact = Redactor(value for value in self._variables.values() if not value.startswith("/"))

    def tools(self) -> list[Tool]:
        offered, allowed = {tool.name: tool for tool in self._connected().listed}, self._server.allowed_tools
        if not offered:
            raise DsrayError(f"The MCP server {self._name!r} offers no tools. Leave it out.")
        for name in allowed or ():
            if name not in offered:
                raise DsrayError(f"The MCP server {self._name!r} has no tool {name!r}. {did_you_mean(name, offered)}")
        return [
            Tool(
                _tool_name(self._name, name),
                encodable(tool.description or name),
                {"properties": {}} | tool.input_schema,
                partial(self._call, name),
            )
            for name, tool in offered.items()
            if allowed is None or name in allowed
        ]

    def close(self) -> None:
        self._closed = True
        if session := self._session:
            self._drop(session)

    def _connected(self) -> _Session:
        with self._lock:
            if self._closed:
                raise ToolError(f"The MCP server {self._name!r} has been shut down.")
            if self._session and self._task and not self._task.done():
                return self._session
            wait([self._task] if self._task else [])  # the old process may hold a port or a lock
            self._log.truncate(0)
            try:
                self._task, session = self._portal.start_task(self._hold)
            except Exception as error:  # noqa: BLE001 - the SDK passes on whatever its transports raise
                what = "command and args" if self._server.command else "url and headers"
                raise DsrayError(
                    f"The MCP server {self._name!r} did not start: {self._cause(error)}. Check its {what}."
                ) from None
            assert isinstance(session, _Session)
            self._session = session
            return session

    def _drop(self, session: _Session) -> None:
        if self._session is session:
            self._session = None
        with contextlib.suppress(RuntimeError):  # the loop has ended already
            self._portal.call(session.over.set)

    async def _hold(self, task_status: "TaskStatus[_Session]") -> None:
        """Keep the connection open. One task must both enter and leave the SDK's contexts."""
        import anyio
        import mcp

        with anyio.fail_after(max(_START_SECONDS, self._server.timeout)) as limit:
            async with mcp.Client(self._transport(), cache=None) as client:
                listed = list((page := await client.list_tools()).tools)
                while page.next_cursor:
                    listed += (page := await client.list_tools(cursor=page.next_cursor)).tools
                limit.deadline = math.inf
                task_status.started(session := _Session(client, listed, anyio.Event()))
                await session.over.wait()
                limit.deadline = anyio.current_time() + 5

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.sse import sse_client
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server, expand = self._server, partial(_VARIABLE.sub, lambda match: self._variables[match[1]])
        headers = {name: expand(value) for name, value in server.headers.items()}
        if server.command:
            python, *arguments = python_command("dsray.agent.tools.server_process")
            arguments += [str(os.getpid()), os.path.expanduser(server.command), *map(expand, server.args)]  # noqa: PTH111
            environment = {name: expand(value) for name, value in server.env.items()}
            how = StdioServerParameters(command=python, args=arguments, env=environment, cwd=server.cwd)
            async with stdio_client(how, errlog=self._log) as streams:
                yield streams
        elif server.type == "sse":
            async with sse_client(expand(server.url or ""), headers) as streams:
                yield streams
        else:
            async with (
                httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(None, connect=15)) as http,
                streamable_http_client(
                    expand(server.url or ""), http_client=http, keep_open_on_network_error=True
                ) as streams,
            ):
                yield streams

    def _call(self, name: str, arguments: dict[str, Any]) -> Output:
        import anyio
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        async def call() -> "mcp.types.CallToolResult":
            with anyio.fail_after(self._server.timeout):
                return await session.client.call_tool(name, arguments)

        try:
            session = self._connected()
        except DsrayError as error:
            raise ToolError(f"{error} Go on without it.") from None
        try:
            result = self._portal.call(call)
        except (Exception, CancelledError) as error:  # noqa: BLE001 - as above
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise ToolError(f"The server refused the call: {self._redact(error.message)[:2000]}") from None
            if isinstance(error, TimeoutError) and self._still_answers(session):  # others may be using it
                raise ToolError(
                    f"The call took longer than {self._server.timeout:g} s, and may or may not have had its effect. "
                    "Ask for less at once, or take another way."
                ) from None
            self._drop(session)
            raise ToolError(
                f"The MCP server {self._name!r} failed: {self._cause(error)}. The call may or may not have had its "
                "effect. The next call connects afresh, so try again or take another way."
            ) from None
        output = _output(result)
        if result.is_error:
            raise ToolError(self._redact(output.text))
        return Output(self._redact(output.text), output.images)

    def _still_answers(self, session: _Session) -> bool:
        import anyio

        async def ask() -> None:
            with anyio.fail_after(min(_CHECK_SECONDS, self._server.timeout)):
                await session.client.list_tools()

        try:
            self._portal.call(ask)
        except (Exception, CancelledError):  # noqa: BLE001 - as above
            return False
        return True

    def _cause(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "it gave no answer in time" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
        size = os.fstat(self._log.fileno()).st_size
        last = last_line(decode(os.pread(self._log.fileno(), 4000, max(0, size - 4000))))
        said = f" (its last output: {clip(self._redact(last), 300)})" if last else ""
        return clip(one_line(self._redact(cause)), 300).rstrip(".") + said


def _tool_name(server: str, tool: str) -> str:
    """Return a name that every provider accepts. One that had to change gets a checksum, to keep it unique."""
    name = f"{server}_{tool}"
    safe = re.sub(r"[^A-Za-z0-9_-]|^(?=[\d-])", "_", name)
    return name if safe == name and len(name) <= 64 else f"{safe[:59]}_{zlib.crc32(name.encode()) & 0xFFFF:04x}"


def _output(result: "mcp.types.CallToolResult") -> Output:
    texts, images = list[str](), list[Image]()
    for block in result.content:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "image":
            try:
                shown = encode_image(io.BytesIO(base64.b64decode(block.data)), "An image")
            except (ToolError, ValueError):
                shown = Output("[An image that can't be shown.]")
            texts.append(shown.text)
            images += shown.images
        elif block.type == "resource":
            texts.append(getattr(block.resource, "text", f"[Binary data at {block.resource.uri}.]"))
        else:
            texts.append(f"[{block.name}: {block.uri}]" if block.type == "resource_link" else f"[Unread {block.type}.]")
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return Output("\n".join(texts) or "[No content.]", tuple(images))
