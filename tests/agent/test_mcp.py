import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pydantic
import pytest
from mcp_server import OVER_STDIO, over_http
from support import is_alive, wait_until

from dsray.agent.tools import servers
from dsray.agent.tools.bounded import python_command
from dsray.agent.tools.servers import mcp_tools
from dsray.agent.tools.tool import Toolbox, ToolError
from dsray.core.errors import DsrayError
from dsray.core.options.mcp_server import McpServer
from dsray.runs.analysis import prepare_analysis
from dsray.runs.presets import resolve_options


def processes_of(box):
    return [psutil.Process(int(pid)) for pid in box.call("local_processes", {}).text.split()]


def test_a_server_on_stdio_works_dies_hangs_and_leaves_nothing(monkeypatch):
    monkeypatch.setenv("MY_PASS", "correct-horse")
    server = OVER_STDIO.model_copy(update={"env": {"GIVEN": "is ${MY_PASS}"}, "timeout": 3})
    with mcp_tools({"local": server}) as tools:
        box = Toolbox(tools)
        assert (tools[0].description, tools[0].parameters["required"]) == ("Add two whole numbers.", ["a", "b"])
        with ThreadPoolExecutor(8) as pool:
            sums = pool.map(lambda a: box.call("local_add", {"a": a, "b": 1}).text, range(8))
            assert list(sums) == list("12345678")
        assert box.call("local_variable", {"name": "GIVEN"}).text == "is [key]"
        assert box.call("local_variable", {"name": "MY_PASS"}).text == "unset"
        assert box.call("local_draw", {}).images[0].media_type == "image/png"
        started = processes_of(box)
        for name, arguments, message in [
            ("local_refuse", {}, "no such city"),
            ("local_add", {"a": "one", "b": 1}, "integer"),
            ("local_die", {}, "'local' failed.*try again"),
        ]:
            with pytest.raises(ToolError, match=message):
                box.call(name, arguments)
        started += processes_of(box)
        with pytest.raises(ToolError, match="longer than 3 s"):
            box.call("local_dawdle", {})
        assert processes_of(box)[0] == started[2]  # a slow call leaves the server to its other callers
        with pytest.raises(ToolError, match="no answer in time"):
            box.call("local_hang", {})
    assert len(set(started)) == 4 and not any(map(is_alive, started))
    with pytest.raises(ToolError, match="shut down"):
        box.call("local_add", {"a": 1, "b": 1})


def test_a_server_over_http_gets_headers_and_is_reached_again_after_dying(monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    with over_http() as url:
        with (
            pytest.raises(DsrayError, match=r"no tool 'ad'\. Did you mean 'add'"),
            mcp_tools({"far": McpServer(url=url, allowed_tools=["ad"])}),
        ):
            pass
        server = McpServer(url=url, headers={"X-Team": "${TEAM}"}, allowed_tools=["add", "header", "die"])
        with mcp_tools({"far": server}) as tools:
            box = Toolbox(tools)
            assert [tool.name for tool in tools] == ["far_add", "far_header", "far_die"]
            assert box.call("far_header", {"name": "x-team"}).text == "blue"
            with pytest.raises(ToolError, match="'far' failed"):
                box.call("far_die", {})
            with pytest.raises(ToolError, match="did not start"):
                box.call("far_add", {"a": 1, "b": 2})
            with over_http(urlsplit(url).port):
                assert box.call("far_add", {"a": 1, "b": 2}).text == "3"


@pytest.mark.parametrize(
    ("server", "message"),
    [
        ({"command": "no-such-program"}, "no-such-program: No such file"),
        ({"command": "sh", "args": ["-c", "echo hello; echo bad licence >&2"]}, "bad licence"),
        ({"command": "sh", "env": {"A": "${DSRAY_UNSET}"}}, "needs DSRAY_UNSET"),
    ],
)
def test_a_server_that_cannot_start_is_reported(server, message):
    with pytest.raises(DsrayError, match=message), mcp_tools({"bad": McpServer(**server)}):
        pass


def test_a_silent_server_is_given_up(monkeypatch):
    monkeypatch.setattr(servers, "_START_SECONDS", 0)
    silent = McpServer(command="sh", args=["-c", "cat >/dev/null"], timeout=0.3)
    with pytest.raises(DsrayError, match="no answer in time"), mcp_tools({"silent": silent}):
        pass


def test_a_server_ends_when_its_driver_is_killed():
    start = "import os, subprocess, sys; subprocess.run([*sys.argv[1:], str(os.getpid()), 'sleep', '300'])"
    with subprocess.Popen([sys.executable, "-c", start, *python_command("dsray.agent.tools.server_process")]) as driver:
        family = psutil.Process(driver.pid)
        wait_until(lambda: len(family.children(recursive=True)) == 2)
        started = family.children(recursive=True)
        driver.kill()
    wait_until(lambda: not any(map(is_alive, started)), 20)


def test_odd_names_become_ones_that_providers_accept():
    names = [servers._tool_name("1 web", name) for name in ("a.b", "a/b", "x" * 90, "x" * 91)]
    assert len(Toolbox(servers.Tool(name, "", {}, print) for name in names).tools) == 4


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"command": "a", "url": "http://a"},
        {"url": "a"},
        {"command": "a", "arg": []},
        {"url": "http://a", "env": {"A": "1"}},
    ],
)
def test_a_mistaken_server_is_refused(fields):
    with pytest.raises(pydantic.ValidationError):
        McpServer(**fields)


def test_a_usual_mcp_json_is_read_and_its_folder_is_used(tmp_path):
    (tmp_path / "work").mkdir()
    server = {"type": "stdio", "command": OVER_STDIO.command, "args": OVER_STDIO.args, "cwd": "work"}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"local": server}}, indent="\t"))
    with mcp_tools(resolve_options("agent", {"mcp": str(file)}).mcp) as tools:
        assert processes_of(Toolbox(tools))[0].cwd() == str(tmp_path / "work")


def test_tools_that_would_fill_the_context_are_refused_before_any_call():
    def wordy() -> str:
        return ""

    wordy.__doc__ = "Do one of many things. " * 400
    options = resolve_options("agent", {"tools": [wordy], "max_tokens": 3000, "api_base": "http://127.0.0.1:1"})
    with (
        pytest.raises(DsrayError, match=r"wordy takes the most.*context_tokens"),
        prepare_analysis(options, {}, False, None),
    ):
        pass
