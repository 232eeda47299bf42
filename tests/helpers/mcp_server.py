"""A real MCP server: `python mcp_server.py` on stdio, or `python mcp_server.py http`, which prints its address."""

import asyncio
import contextlib
import io
import os
import socket
import subprocess
import sys
import time

from dsray.core.options.mcp_server import McpServer

OVER_STDIO = McpServer(command=sys.executable, args=(__file__,))


@contextlib.contextmanager
def over_http(port=0):
    """Gives the address of a running server."""
    with subprocess.Popen([sys.executable, __file__, "http", str(port)], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


def serve():
    import PIL.Image
    import uvicorn
    from mcp.server.mcpserver import Context, Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server = MCPServer("test", log_level="CRITICAL")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two whole numbers."""
        return a + b

    @server.tool()
    def variable(name: str) -> str:
        return os.environ.get(name, "unset")

    @server.tool()
    def header(name: str, context: Context) -> str:
        return context.request_context.request.headers.get(name, "unset")

    @server.tool()
    def draw() -> Image:
        PIL.Image.new("RGB", (4, 3)).save(content := io.BytesIO(), "PNG")
        return Image(data=content.getvalue(), format="png")

    @server.tool()
    def processes() -> str:
        """Start a detached child, and give the server's id and the child's."""
        return f"{os.getpid()} {subprocess.Popen(['sleep', '300'], start_new_session=True).pid}"

    @server.tool()
    def refuse() -> str:
        raise ToolError("no such city")

    @server.tool()
    async def hang() -> str:
        time.sleep(300)

    @server.tool()
    async def dawdle() -> str:
        await asyncio.sleep(300)

    @server.tool()
    def die() -> str:
        os._exit(1)

    if sys.argv[1:2] != ["http"]:
        return server.run()
    listener = socket.create_server(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    return uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])


if __name__ == "__main__":
    serve()
