"""The actor's side of one kernel: runs its cells, and holds them to their limits. No message from it is trusted."""

import contextlib
import pickle
import queue
import secrets
import select
import signal
import socket
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import zmq
from jupyter_client.blocking.client import BlockingKernelClient

from dsray.sandbox.kernels.cells import ANSWER, PLOTLY, CellResult, Outcome
from dsray.sandbox.kernels.process import HOME, KernelSetup
from dsray.sandbox.reaper import memory_of_descendants

_START_TIME = 60.0
_GRACE = 3.0  # for an interrupted cell to stop
_WATCH_EVERY = 0.2
_MOST_OUTPUT = 50_000_000  # characters from one cell
_TEXT_KINDS = ("text/plain", "text/html", "text/markdown", "image/png", "image/jpeg", "image/svg+xml", ANSWER)
_CHANNELS = ("shell", "iopub", "stdin", "control", "hb")


class Session:
    def __init__(self, folder: Path, order: KernelSetup) -> None:
        """Connect to a kernel. `folder` holds its setup and its scratch folder."""
        self.scratch, self.order_file = order.scratch, folder / "order"
        self._memory = order.memory
        self._leash, self.their_leash = socket.socketpair()
        self._sockets = order.scratch / HOME / "s"
        connection: Any = {"transport": "ipc", "ip": str(self._sockets), "key": secrets.token_hex(16)}
        connection |= {f"{channel}_port": number for number, channel in enumerate(_CHANNELS, 1)}
        self.order_file.write_bytes(pickle.dumps(replace(order, connection=connection)))
        self._context: zmq.Context[Any] = zmq.Context.instance()
        self._context.setsockopt(zmq.MAXMSGSIZE, 10 * _MOST_OUTPUT)
        self._context.setsockopt(zmq.RECONNECT_IVL, 10)
        self._client = BlockingKernelClient(context=self._context)
        self._client.load_connection_info(connection)
        self._process = 0

    def await_ready(self) -> None:
        deadline, client = time.monotonic() + _START_TIME, self._client
        self._process = int(self._leash.recv(64).partition(b"\n")[0] or 0)
        while time.monotonic() < deadline and not self._has_ended():
            client.kernel_info()
            with contextlib.suppress(queue.Empty):
                client.shell_channel.get_msg(_WATCH_EVERY)
                client.iopub_channel.get_msg(0.05)  # what is sent before it has joined is lost
                return
        raise RuntimeError("a kernel did not start")

    def execute(self, code: str, limit: float) -> CellResult:
        began, outputs = time.monotonic(), _Outputs()
        request = self._client.execute(code, allow_stdin=False, stop_on_error=False)
        watched, interrupted = began, False
        while not self._collect(request, outputs):
            if (now := time.monotonic()) - watched < _WATCH_EVERY:
                continue
            watched = now
            if cause := self._fatal_cause(now - began - limit):
                return CellResult("died", outputs.whole(), cause.format(limit=limit), now - began)
            if now - began > limit and not interrupted:
                interrupted = True
                with contextlib.suppress(OSError):
                    self._leash.sendall(b"!")
        while self._client.shell_channel.msg_ready():
            self._client.shell_channel.socket.recv_multipart()
        outcome: Outcome = "interrupted" if interrupted else "error" if outputs.failed else "ok"
        note = f"The cell was interrupted at the limit of {limit:.3g} s." if interrupted else outputs.note
        return CellResult(outcome, outputs.whole(), note, time.monotonic() - began)

    def end(self) -> None:
        """End the kernel, from any thread. A cell that is running comes back as dead."""
        with contextlib.suppress(OSError):
            self._leash.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        for channel in (self._client.shell_channel, self._client.iopub_channel):
            channel.close()
        self._leash.close()

    def _collect(self, request: str, outputs: "_Outputs") -> bool:
        """Take one message, and say whether the cell has ended."""
        with contextlib.suppress(queue.Empty, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            message = self._client.iopub_channel.get_msg(_WATCH_EVERY)
            if message["parent_header"].get("msg_id") == request:
                outputs.add(message["msg_type"], message["content"])
                return bool(message["content"].get("execution_state") == "idle")
        return False

    def _has_ended(self) -> bool:
        poll = select.poll()
        poll.register(self._leash, select.POLLIN)
        return bool(poll.poll(0))

    def _fatal_cause(self, overtime: float) -> str | None:
        if self._has_ended():
            status = int(self._leash.recv(64) or 0)
            return f"The kernel died{f' ({signal.strsignal(-status)})' if status < 0 else ''}."
        if overtime > _GRACE:
            return "The cell ran past the limit of {limit:.3g} s and could not be interrupted, so its kernel was ended."
        used = 0
        with contextlib.suppress(psutil.Error):
            if guard := psutil.Process(self._process).parent():
                used = memory_of_descendants(guard, self._memory)
        if used > self._memory:
            return f"The kernel used {used / 1e6:,.0f} MB, over its cap of {self._memory / 1e6:,.0f} MB, and was ended."
        return None


class _Outputs:
    def __init__(self) -> None:
        self.failed = False
        self.note = ""
        self._outputs: list[dict[str, Any]] = []
        self._room = _MOST_OUTPUT

    def add(self, kind: str, content: dict[str, Any]) -> None:
        output: dict[str, Any]
        if kind == "error":
            self.failed = True
            trace = [str(line)[-10_000:] for line in content["traceback"][-50:]]
            output = {
                "ename": str(content["ename"])[:200],
                "evalue": str(content["evalue"])[:10_000],
                "traceback": trace,
            }
        elif kind == "stream":
            output = {
                "name": "stderr" if content["name"] == "stderr" else "stdout",
                "text": [content["text"][: self._room] + ""],  # the sum refuses what is not a str
            }
        elif kind in ("display_data", "execute_result"):
            data = {key: value for key, value in content["data"].items() if _is_known(key, value)}
            kind, output = "display_data", {"data": data, "metadata": {}}
        else:
            return
        self._room -= len(content["text"]) if kind == "stream" else len(str(output))
        if self._room < 0:
            self._room, self.note = 0, f"Output past {_MOST_OUTPUT // 10**6} MB was dropped."
            if not (kind == "stream" and output["text"][0]):
                return
        last = self._outputs[-1] if self._outputs else {}
        if kind == "stream" and last.get("name") == output["name"]:
            last["text"] += output["text"]
        else:
            self._outputs.append({"output_type": kind, **output})

    def whole(self) -> list[dict[str, Any]]:
        return [output | {"text": "".join(output["text"])} if "text" in output else output for output in self._outputs]


def _is_known(kind: str, value: object) -> bool:
    return isinstance(value, dict) if kind == PLOTLY else kind in _TEXT_KINDS and isinstance(value, str)
