"""Mirrors a run until its standard input closes: `python -m dsray.tracking.follow RUN_FOLDER`."""

import fcntl
import logging
import os
import select
import signal
import sys
import threading
import traceback
from pathlib import Path

from dsray.core.utils.garbage import collect_seldom
from dsray.journal.folder import RunFolder

_SYNC_EVERY, _RETRY_EVERY = 0.5, 10.0
_MOST_WAITS = 20
_PATIENCE = 60  # seconds without progress, once the driver is gone


def follow(folder: RunFolder) -> bool:
    """Sync until standard input closes, and return whether the last sync worked."""
    released = threading.Event()
    threading.Thread(target=_await_release, args=[released], daemon=True).start()
    for _ in range(_MOST_WAITS if folder.has_table else 0):  # MLflow's imports would delay the first submission
        if folder.submission.exists() or released.wait(_SYNC_EVERY):
            break
    logging.disable(logging.INFO)
    from dsray.tracking.mirror import Mirror, Source
    from dsray.tracking.winner import describe_model, log_model

    fcntl.flock(sys.stdout, fcntl.LOCK_EX)  # the follower of a killed run may still be at work on the same log
    source, mirror = Source(folder), None
    while True:
        last, fresh = released.is_set(), mirror is None
        source.read()
        try:
            has_model = last and describe_model(folder.model)  # first, because it needs no store
            mirror = mirror or Mirror(source)
            for _ in mirror.sync(last):
                if released.is_set():
                    signal.alarm(_PATIENCE)
                    if not last:
                        break  # to close the run before the rest of a backlog
            if has_model:
                signal.alarm(10 * _PATIENCE)  # an upload gives no sign of progress
                log_model(mirror.client, mirror.experiment, mirror.parent, folder, source.tree)
        except Exception:  # noqa: BLE001 - any store can fail in its own way, and the next try starts afresh
            traceback.print_exc()
            mirror = None
        if last and (mirror or fresh):
            return mirror is not None
        released.wait(_SYNC_EVERY if mirror else _RETRY_EVERY)


def _await_release(released: threading.Event) -> None:
    select.select([sys.stdin], [], [])
    signal.alarm(_PATIENCE)
    released.set()


if __name__ == "__main__":
    collect_seldom()
    synced = follow(RunFolder(Path(sys.argv[1])))
    sys.stderr.flush()
    os._exit(0 if synced else 1)  # the driver is waiting, and MLflow's exit handlers are slow
