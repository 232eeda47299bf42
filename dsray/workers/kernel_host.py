"""What the actor for a machine's kernels does: keep the run's files, and start, drive and end each kernel."""

import contextlib
import socket
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from dsray.core.errors import DsrayError
from dsray.sandbox.confinement.landlock import landlock_works, readable_paths
from dsray.sandbox.environment import bare_environment
from dsray.sandbox.forker import READY, start_forker
from dsray.sandbox.kernels import files as kernel_files
from dsray.sandbox.kernels.cells import INPUTS, RESULTS, CellResult, Stamp
from dsray.sandbox.kernels.fork_server import SHARED
from dsray.sandbox.kernels.preloading import LARGEST_MEMO, MEMO
from dsray.sandbox.kernels.process import HOME, KernelSetup
from dsray.sandbox.transfer import Batch, write_batch
from dsray.sandbox.workspace import remove

_LONGEST_FOLDER = 50  # bytes; its sockets' paths must fit the system's limit
_MEMO_ROOM = 10**9
_SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "",
    "MPLBACKEND": "module://matplotlib_inline.backend_inline",
    "PLOTLY_RENDERER": "plotly_mimetype",
    "PYDEVD_DISABLE_FILE_VALIDATION": "1",
}


@dataclass(frozen=True)
class KernelSettings:
    workspace: str  # the name of this run's folder in the machine's temporary folder
    threads: int
    memory: int
    network: bool
    fresh_interpreter: bool
    hidden: tuple[Path, ...]
    home: str | None  # where Matplotlib keeps its list of fonts, which is slow to make


class KernelHost:
    """Many threads call it, but only one at a time for any kernel, except to end it."""

    def __init__(self, shipped: str | None, settings: KernelSettings) -> None:
        self.heard = time.monotonic()
        temporary = Path(tempfile.gettempdir()).resolve()
        short = temporary if len(bytes(temporary)) <= _LONGEST_FOLDER else Path("/tmp").resolve()
        self._workspace = workspace = short / settings.workspace
        environment = bare_environment(settings.threads) | _SETTINGS | {"HOME": settings.home or str(Path.home())}
        self._socket, self._nursery = start_forker(
            "dsray.sandbox.kernels.fork_server", workspace, shipped, environment, settings.fresh_interpreter
        )
        from dsray.sandbox.kernels.session import Session  # while the fork server imports too

        self._session_type, self._sessions = Session, dict[str, Session]()
        self._shared, self._memo_room = workspace / SHARED, _MEMO_ROOM
        for folder in (INPUTS, MEMO):
            (self._shared / folder).mkdir(parents=True, exist_ok=True)
        readable = [*readable_paths((*settings.hidden, workspace), settings.network), self._shared]
        confined = readable if landlock_works() else None
        self._order = KernelSetup(workspace, self._shared, {}, confined, settings.memory, settings.network)
        self._forking = threading.Lock()

    def receive(self, batch: Batch) -> None:
        write_batch(self._shared, batch)

    def prepare(self) -> bool:
        """Start the fork server, and return whether its kernels are confined."""
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(b".")
            if self._socket.recv(len(READY)) == READY:
                return self._order.readable is not None
        raise DsrayError(f"the process that loads Jupyter ended with status {self._nursery.wait()}")

    def open(self, name: str) -> None:
        scratch = self._workspace / name / "w"
        for folder in (HOME, RESULTS):
            (scratch / folder).mkdir(parents=True)
        (scratch / INPUTS).symlink_to(self._shared / INPUTS)
        session = self._sessions[name] = self._session_type(scratch.parent, replace(self._order, scratch=scratch))
        with self._forking, session.their_leash:
            socket.send_fds(self._socket, [bytes(session.order_file)], [session.their_leash.fileno()])
            self._socket.recv(1)
        session.await_ready()

    def execute(self, name: str, code: str, limit: float) -> CellResult:
        session = self._sessions[name]
        result = session.execute(code, limit)
        if result.outcome == "died":
            return result
        self._share_results(session.scratch)
        return replace(result, files=kernel_files.list_files(session.scratch))

    def read(self, name: str, pieces: list[tuple[str, int, int]]) -> Batch:
        scratch = self._sessions[name].scratch
        return [(file, at, kernel_files.read_piece(scratch, file, at, size)) for file, at, size in pieces]

    def write(self, name: str, batch: Batch, gone: list[str]) -> dict[str, Stamp]:
        kernel_files.remove_files(scratch := self._sessions[name].scratch, gone)
        kernel_files.write_pieces(scratch, batch)
        return kernel_files.list_files(scratch)

    def close(self, name: str) -> None:
        if session := self._sessions.pop(name, None):
            session.close()

    def stop(self) -> None:
        for session in list(self._sessions.values()):
            session.end()
        self._socket.close()
        remove(self._workspace)

    def _share_results(self, scratch: Path) -> None:
        """Copy helpers' results to where other kernels can read them, and none can change them."""
        for name in [f"{HOME}/{path.name}" for path in (scratch / HOME).glob(f"*.{MEMO}")]:
            content = kernel_files.read_piece(scratch, name, 0, LARGEST_MEMO)
            kernel_files.remove_files(scratch, [name])
            if 0 < len(content) < min(LARGEST_MEMO, self._memo_room):
                self._memo_room -= len(content)
                (partial := scratch.parent / MEMO).write_bytes(content)
                partial.replace(self._shared / MEMO / Path(name).stem)
