"""fetch_url: reads a page from the web, within limits, and from public addresses only."""

import contextlib
import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dsray.agent.tools.addresses import checked_addresses
from dsray.agent.tools.bounded import run_bounded
from dsray.agent.tools.files import Line
from dsray.agent.tools.images import encode_image
from dsray.agent.tools.markup import html_as_text
from dsray.agent.tools.texts import MOST_CHARACTERS, decode, excerpt, is_pdf, is_text, pdf_excerpt
from dsray.agent.tools.tool import Output, Tool, ToolError, tool_from
from dsray.llm.secrets import settings

if TYPE_CHECKING:
    import httpx

_SECONDS = 30.0
_MOST_BYTES = 10_000_000
_MOST_REDIRECTS = 5


@dataclass(frozen=True)
class _Page:
    address: str
    media_type: str
    encoding: str | None
    content: bytes


def web_tools(allow_private: bool) -> list[Tool]:
    if settings().get("DISABLE_NETWORK_ACCESS", "").strip().lower() in ("true", "1"):
        return []

    def fetch_url(url: str, start_line: Line = 1) -> Output:
        """Read a web page, a text file, a PDF or an image from an http or https address."""
        # One limit then covers the name's look-up, a server that trickles, unpacking and parsing.
        return run_bounded("Fetching it", _SECONDS, fetch, url, allow_private, start_line)

    return [tool_from(fetch_url)]


def fetch(url: str, allow_private: bool, start_line: int = 1) -> Output:
    page = _download(url, allow_private)
    if is_pdf(page.content):
        return Output(pdf_excerpt(page.content, start_line))
    if page.media_type.startswith("image/") and "svg" not in page.media_type:
        return encode_image(io.BytesIO(page.content), "The address")
    if not is_text(page.content):
        raise ToolError(f"it holds {page.media_type or 'binary data'}. Only text, PDFs and images can be read.")
    text = decode(page.content, page.encoding or "utf-8")
    if "html" in page.media_type or (not page.media_type and re.match(r"\s*<(!doctype )?html", text, re.IGNORECASE)):
        text = html_as_text(text, page.address)
    # Code has no network to read the rest of a long line with, and JSON often comes as a single line.
    step = MOST_CHARACTERS
    lines = (line[at : at + step] for line in text.splitlines() for at in range(0, len(line) or 1, step))
    return Output(excerpt(lines, start_line))


def _download(url: str, allow_private: bool) -> _Page:
    import httpx

    try:
        target = httpx.URL(url.strip())
        for _ in range(_MOST_REDIRECTS + 1):
            # With a transport of its own the client uses no proxy, which would look the host up again.
            with httpx.Client(transport=httpx.HTTPTransport(), timeout=httpx.Timeout(_SECONDS, connect=8)) as client:
                response = _get(client, target, allow_private)
                if not response.has_redirect_location:
                    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
                    return _Page(str(target), media_type[:100], response.charset_encoding, _content(response))
                target = target.join(response.headers["location"])
    except httpx.InvalidURL as error:
        raise ToolError(f"the address is not valid ({str(error)[:200]}). Check it.") from None
    except httpx.HTTPError as error:
        raise ToolError(f"{type(error).__name__}: {str(error)[:200]}. Try again, or use another source.") from None
    raise ToolError(f"it redirects more than {_MOST_REDIRECTS} times. Use another source.")


def _get(client: "httpx.Client", target: "httpx.URL", allow_private: bool) -> "httpx.Response":
    """Request a URL from the very address that was checked. The certificate must still be the host's."""
    import httpx

    if target.scheme not in ("http", "https") or not target.host:
        raise ToolError(f"{str(target)[:100]!r} is refused. Give an address that starts with http:// or https://.")
    host = target.raw_host.decode()
    headers = {"Host": target.netloc.decode(), "User-Agent": "dsray", "Accept-Encoding": "gzip"}

    def send(address: str) -> httpx.Response:
        pinned = target.copy_with(host=address)
        request = client.build_request("GET", pinned, headers=headers, extensions={"sni_hostname": host})
        return client.send(request, stream=True)

    *others, last = checked_addresses(host, allow_private)
    for address in others:
        with contextlib.suppress(httpx.ConnectError, httpx.ConnectTimeout):
            return send(address)
    return send(last)


def _content(response: "httpx.Response") -> bytes:
    if not response.is_success:
        status = f"{response.status_code} {response.reason_phrase[:100]}"
        raise ToolError(f"the server answered {status}. Check the address, or use another source.")
    if "," in response.headers.get("content-encoding", ""):  # each layer can grow a thousandfold, before any count
        raise ToolError("it is compressed several times over. Use another source.")
    content = bytearray()
    for block in response.iter_bytes():
        if len(content) + len(block) > _MOST_BYTES:
            raise ToolError(f"it is larger than {_MOST_BYTES // 10**6} MB. Use a smaller source.")
        content += block
    return bytes(content)
