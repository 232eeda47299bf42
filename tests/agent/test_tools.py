"""The toolbox, the file tools and fetch_url, which only ever reaches the server below."""

import gzip
import io
import os
import socket
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address

import pandas as pd
import PIL.Image
import pytest
from pdfs import pdf_of
from support import serving

from dsray.agent.tools import addresses, files, web
from dsray.agent.tools.files import file_tools
from dsray.agent.tools.tool import Toolbox, ToolError, tool_from
from dsray.core.errors import DsrayError


def stock(product: str, shelves: int = 1):
    """Count a product."""
    return {"pens": 4}[product] * shelves


def test_a_function_becomes_a_tool():
    async def table():
        return pd.DataFrame({"n": range(100)})

    box = Toolbox([tool := tool_from(stock), tool_from(table)])
    assert (tool.description, tool.parameters["required"]) == ("Count a product.", ["product"])
    assert box.call("stock", '{"product": "pens", "shelves": "3"}').text == "12"
    assert box.call("stock", {"product": "pens", "shelves": None}).text == "4"
    assert "\n50,50\n" in box.call("table", "").text
    with pytest.raises(DsrayError, match="Several tools are named 'stock'"):
        Toolbox([tool, tool])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("stok", {}, "Did you mean 'stock'"),
        ("stock", '{"product": "pe', "not valid JSON"),
        ("stock", "[1]", "not a JSON object"),
        ("stock", {}, "lacks 'product'"),
        ("stock", {"produce": "pens"}, "Did you mean 'product'"),
        ("stock", {"product": "pens", "shelves": "many"}, "shelves: .*integer"),
        ("stock", {"product": "ink"}, "KeyError: 'ink'"),
    ],
)
def test_a_bad_call_says_how_to_do_better(name, arguments, message):
    with pytest.raises(ToolError, match=message):
        Toolbox([tool_from(stock)]).call(name, arguments)


@pytest.fixture
def call(tmp_path):
    (root := tmp_path / "work/in").mkdir(parents=True)
    (tmp_path / "outside.txt").write_text("private")
    (root / "notes.txt").write_text("".join(f"line {n}\r\n" for n in range(1, 3001)), encoding="utf-16", newline="")
    (root / "report.pdf").write_bytes(pdf_of("First words", "Last words"))
    (root / ".env").write_text("private")
    (root / "out.txt").symlink_to(tmp_path / "outside.txt")
    (root / "up").symlink_to(tmp_path)
    (root / "same.txt").symlink_to("notes.txt")
    os.mkfifo(root / "pipe")
    PIL.Image.new("RGB", (3136, 100)).save(root / "wide.bmp")
    box = Toolbox(file_tools(root.parent))
    return lambda name, **arguments: box.call(name, arguments)


def test_files_are_read_listed_and_searched(call):
    assert call("read_file", path="in/same.txt", start_line=2, end_line=3).text == "line 2\nline 3"
    assert call("read_file", path="in/notes.txt").text.endswith("For more, pass start_line=901.]")
    assert call("read_file", path="in/report.pdf").text.endswith("[Page 2 of 2]\nLast words")
    assert PIL.Image.open(io.BytesIO(call("read_media_file", path="in/wide.bmp").images[0].content)).size == (1568, 50)
    assert call("list_directory").text == "in/"
    assert "\n  out.txt (link that can't be followed)\n" in call("directory_tree").text
    assert "application/pdf" in call("get_file_info", path="in/report.pdf").text
    found = call("search_files", containing="private|LINE 2999").text
    assert found == "in/notes.txt:2999: line 2999\nin/same.txt:2999: line 2999"
    with pytest.raises(ToolError, match=r"Did you mean 'in/notes\.txt'"):
        call("read_file", path="notes.txt")
    with pytest.raises(ToolError, match="pipe"):
        call("read_file", path="in/pipe")


@pytest.mark.parametrize(
    "path", ["../outside.txt", "{top}/outside.txt", "in/out.txt", "in/up", "in/up/outside.txt", "in/.env"]
)
def test_no_file_tool_leaves_the_folder(call, tmp_path, path):
    for tool in file_tools(tmp_path):
        with pytest.raises(ToolError, match="is refused"):
            call(tool.name, path=path.format(top=tmp_path))


def test_an_endless_search_is_stopped(call, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SEARCH_SECONDS", 0.5)
    (tmp_path / "work/a.txt").write_text("a" * 100)
    with pytest.raises(ToolError, match="was stopped"):
        call("search_files", containing="(a+)+b", path="a.txt")


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.path == "/slow":
            self.rfile.read(1)  # until the client hangs up
            return
        status, headers, body = {
            "/": (200, {"Content-Type": "text/html"}, b"<script>x</script><h1>Tea</h1><a href='/more'>More</a>"),
            "/moved": (302, {"Location": "/"}, b""),
            "/loop": (302, {"Location": "/loop"}, b""),
            "/file": (302, {"Location": "file:///nothing"}, b""),
            "/large": (200, {"Content-Encoding": "gzip"}, gzip.compress(b"a" * 11_000_000 * (self.path == "/large"))),
        }.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with serving(Pages) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        yield server


def test_a_page_is_fetched_as_text_in_time(site, monkeypatch):
    monkeypatch.delenv("DISABLE_NETWORK_ACCESS", raising=False)
    box = Toolbox(web.web_tools(allow_private=True))
    assert box.call("fetch_url", {"url": f"{site.url}/moved"}).text == f"# Tea\nMore ({site.url}/more)"
    monkeypatch.setattr(web, "_SECONDS", 0.5)
    with pytest.raises(ToolError, match="was stopped"):
        box.call("fetch_url", {"url": f"{site.url}/slow"})
    monkeypatch.setenv("DISABLE_NETWORK_ACCESS", "True")
    assert web.web_tools(allow_private=True) == []


@pytest.mark.parametrize(
    ("path", "message"),
    [("loop", "more than 5"), ("file", "is refused"), ("large", "larger than 10 MB"), ("no", "404")],
)
def test_fetching_has_limits(site, path, message):
    with pytest.raises(ToolError, match=message):
        web.fetch(f"{site.url}/{path}", True)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_a_local_server_is_refused_however_it_is_spelt(site, host):
    with pytest.raises(ToolError, match="private or local"):
        web.fetch(f"http://{host}:{site.server_port}/", False)
    assert site.asked == []


def test_the_address_is_checked_again_after_a_redirect(site, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(addresses, "is_public", lambda _: next(verdicts))
    with pytest.raises(ToolError, match="private or local"):
        web.fetch(f"{site.url}/moved", False)
    assert site.asked == ["/moved"]


def test_a_name_is_looked_up_once(site, monkeypatch):
    look_up, names = socket.getaddrinfo, []
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: names.append(host) or look_up("127.0.0.1", *a, **k)
    )
    assert "Tea" in web.fetch(f"http://tea.invalid:{site.server_port}/", True).text
    assert names == ["tea.invalid", "127.0.0.1"]


def test_which_addresses_are_public():
    private = "0.0.0.0 10.1.2.3 100.64.0.1 169.254.1.1 172.16.0.1 192.168.0.1 224.0.0.1 ::1 :: fe80::1 fd00::1"
    wrapped = "::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    public = ["93.184.216.34", "2606:2800:220:1::1"]
    given = [*private.split(), *wrapped.split(), *public]
    assert [address for address in given if addresses.is_public(ip_address(address))] == public
