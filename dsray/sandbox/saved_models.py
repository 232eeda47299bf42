"""Runs saved models in a confined process, because a pickle is a candidate's code.

The process is `python -m dsray.sandbox.saved_models SOCKET SCRATCH MODELS [READABLE...]`.
Only plain arrays and text come back.
"""

import contextlib
import functools
import os
import pickle
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dsray.core.errors import DsrayError
from dsray.core.utils.garbage import collect_seldom
from dsray.sandbox.confinement.process import shut_in, start_process
from dsray.sandbox.downloads.packages import install
from dsray.sandbox.downloads.weights import fetch, offline_environment
from dsray.sandbox.environment import bare_environment

if TYPE_CHECKING:
    from dsray.problems import ProblemKind

_VALUES, _VALUES_WITHOUT_HISTORY, _FAULT = b"v", b"h", b"f"
_LONGEST_FAULT = 2000


class Answers(NamedTuple):
    predictions: list[bytes]  # not yet checked
    may_lack_history: bool  # a model reads earlier rows, and these rows are not among the run's test rows


class Sides(NamedTuple):
    """The side tables of some rows: `context.side_files`, and an Arrow file for each of the `dated` joins."""

    folder: Path  # within `SavedModels.media`
    dated: Sequence[Any]


NO_SIDES = Sides(Path(os.devnull), ())


class SavedModels:
    """The process starts at once, and keeps each model loaded after its first use."""

    def __init__(
        self, folder: Path, threads: int, pretrained: Sequence[str] = (), packages: Sequence[str] = ()
    ) -> None:
        weights, sites, home = fetch(pretrained), install(packages), Path(tempfile.mkdtemp(prefix="dsray-"))
        scratch, self.media = home / "scratch", home / "media"  # the process may only read the latter
        scratch.mkdir()
        self.media.mkdir()
        environment = bare_environment(threads) | offline_environment()
        environment |= {"PYTHONPATH": os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), *map(str, sites)]))}
        readable = [folder.resolve(), self.media, *weights, *sites]
        self._connection, stop = start_process(__name__, [scratch, *readable], environment, home)
        self._turn = threading.Lock()
        self.close = weakref.finalize(self, stop)

    def predict(
        self,
        files: Iterable[str],
        rows: Any,
        kind: "ProblemKind",
        most_bytes: int,
        histories: Mapping[str, Any] = {},
        sides: Sides = NO_SIDES,
    ) -> Answers:
        """Return each model's predictions. One that has a history is first fitted to that."""
        with self._turn:
            try:
                self._connection.send((files := list(files), rows, kind, histories, tuple(sides)))
                answers = [self._connection.recv_bytes(most_bytes + 4 * _LONGEST_FAULT) for _ in files]
            except BaseException as error:
                self.close()  # answers that were not read would pass for those of the next rows
                if isinstance(error, OSError | EOFError):
                    raise DsrayError("The model's process died, perhaps for lack of memory. Try fewer rows.") from None
                raise
        for file, answer in zip(files, answers, strict=True):
            if answer[:1] not in (_VALUES, _VALUES_WITHOUT_HISTORY):
                raise DsrayError(f"The saved model {file} failed: {answer[1:].decode(errors='replace')}")
        return Answers([answer[1:] for answer in answers], any(answer[:1] != _VALUES for answer in answers))


def _serve(connection: Connection, scratch: Path, folder: Path, *others: Path) -> None:
    shut_in(scratch, [folder, *others])
    from dsray.sandbox.embedding import Embedded
    from dsray.sandbox.other_rows import WithHistory
    from dsray.sandbox.refitting import Refittable
    from dsray.sandbox.side_rows import SIDE_ROWS

    load = functools.cache(lambda file: pickle.loads((folder / file).read_bytes()))
    while True:
        files, rows, kind, histories, (sides, dated) = connection.recv()
        SIDE_ROWS.open(dated, {join.name: sides / f"{join.name}.arrow" for join in dated})
        vectors: dict[str, Any] = {}
        for file in files:
            try:
                model, own, history = load(file), rows.copy(deep=False), histories.get(file)
                with SIDE_ROWS.up_to(rows):
                    if history is not None and isinstance(model, Refittable):
                        with tempfile.TemporaryDirectory(dir=scratch) as own_scratch:
                            predicted = model.from_history(history, own, Path(own_scratch), sides)
                    else:
                        predicted = model(own, vectors) if isinstance(model, Embedded) else model(own)
                inner = model.predict if isinstance(model, Refittable) and history is None else model
                inner = inner.predict if isinstance(inner, Embedded) else inner
                is_new = isinstance(inner, WithHistory) and (inner.places(rows) < 0).any()
                answer = _VALUES_WITHOUT_HISTORY if is_new else _VALUES
                answer += kind.check(predicted, len(rows)).tobytes()
            except Exception as error:  # noqa: BLE001 - it is a candidate's code
                answer = _FAULT + f"{type(error).__name__}: {error}"[:_LONGEST_FAULT].encode(errors="replace")
            connection.send_bytes(answer)


if __name__ == "__main__":
    collect_seldom()
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])), *map(Path, sys.argv[2:]))
