"""A kernel that lasts: its files are mirrored in a workspace on the driver, and a dead one is brought back."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from dsray.sandbox.kernels.cells import CellResult, Stamp
from dsray.sandbox.kernels.files import MOST_BYTES, MOST_FILES, list_files, remove_files, write_pieces
from dsray.sandbox.transfer import batches
from dsray.workers.cluster import Lost
from dsray.workers.kernel_pool import KernelPool, RemoteKernel

_PIECE = 1 << 24
_LOSSES = 3
_TOO_MANY = f"A workspace keeps {MOST_FILES:,} files and {MOST_BYTES // 10**9} GB. The rest will be lost."


class Kernel:
    """A kernel that starts with its first cell. `history` is run before that, and again after each crash."""

    def __init__(self, pool: KernelPool, workspace: Path | None, cell_time: float, history: Sequence[str] = ()) -> None:
        self.worker: int | None = None
        self._pool, self._workspace, self._cell_time = pool, workspace, cell_time
        self._history = list(history)
        self._remote: RemoteKernel | None = None
        self._here: dict[str, Stamp] = {}  # both sides' files, when they were last alike
        self._there: dict[str, Stamp] = {}
        self._made: set[str] = set()

    def execute(self, code: str) -> CellResult:
        for _ in range(_LOSSES):
            try:
                remark = "" if self._remote else self._start()
                result = self._execute(code)
                return replace(result, note=f"{remark} {result.note}".strip())
            except Lost:
                self.close()
        return CellResult("died", note=f"The kernel's machine was lost {_LOSSES} times while it ran this cell.")

    def reset(self, history: Sequence[str] = ()) -> None:
        self.close()
        self._history = list(history)

    def close(self) -> None:
        remote, self._remote = self._remote, None
        if remote:
            remote.close()

    def _execute(self, code: str) -> CellResult:
        assert self._remote is not None
        self._push(self._files())
        result: CellResult = self._remote.call("execute", code, self._cell_time)
        if result.outcome == "died":
            self.close()
            return replace(result, note=f"{result.note} It will restart with the earlier cells replayed.")
        note = result.note if self._pull(result.files) else f"{result.note} {_TOO_MANY}"
        if result.outcome != "interrupted":
            self._history.append(code)
        return replace(result, note=note)

    def _start(self) -> str:
        """Start the kernel and replay the cells. The files that they made are then put back as they were."""
        self._remote = remote = self._pool.open()
        self.worker, self._here, self._there = remote.worker, {}, {}
        self._push({name: stamp for name, stamp in self._files().items() if name not in self._made})
        for place, code in enumerate(self._history):
            result: CellResult = remote.call("execute", code, self._cell_time)
            if result.outcome == "died":
                self.reset(self._history[:place])
                self._start()
                return "The kernel's state could only partly be replayed, so some variables are missing."
            self._here |= {name: (-1, 0, 0) for name, stamp in result.files.items() if self._there.get(name) != stamp}
            self._here = {name: stamp for name, stamp in self._here.items() if name in result.files}
        return ""

    def _files(self) -> dict[str, Stamp]:
        return list_files(self._workspace) if self._workspace else {}

    def _push(self, files: dict[str, Stamp]) -> None:
        """Send what tools and other kernels have changed."""
        if self._workspace is None or self._remote is None or files == self._here:
            return
        gone = [name for name in self._here if name not in files]
        for batch in batches({name: self._workspace / name for name in files if files[name] != self._here.get(name)}):
            self._there, gone = self._remote.call("write", batch, gone), []
        self._here = files

    def _pull(self, files: dict[str, Stamp]) -> bool:
        """Copy the kernel's files back, and return whether they were all within the limits."""
        if self._workspace is None or self._remote is None or files == self._there:
            return True
        kept, room = {}, MOST_BYTES
        for name, stamp in sorted(files.items(), key=lambda file: file[1][0])[:MOST_FILES]:
            if (room := room - stamp[0]) >= 0:
                kept[name] = stamp
        changed = {name: stamp[0] for name, stamp in kept.items() if stamp != self._there.get(name)}
        remove_files(self._workspace, gone := [name for name in self._there if name not in files])
        for pieces in _in_pieces(changed):
            write_pieces(self._workspace, self._remote.call("read", pieces))
        self._made |= changed.keys() - self._here.keys()
        now = self._files()
        self._here = {name: stamp for name, stamp in self._here.items() if name not in gone}
        self._here |= {name: now[name] for name in changed if name in now}
        self._there = files
        return len(kept) == len(files)


def _in_pieces(sizes: Mapping[str, int]) -> Iterator[list[tuple[str, int, int]]]:
    pieces, room = [], _PIECE
    for name, size in sizes.items():
        for offset in range(0, max(1, size), _PIECE):
            pieces.append((name, offset, length := min(_PIECE, size - offset)))
            if (room := room - length) <= 0:
                yield pieces
                pieces, room = [], _PIECE
    if pieces:
        yield pieces
