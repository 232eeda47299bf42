"""Lets the runs of one test process hand their workers on, since starting one takes seconds of imports.

The actors, the warm processes and the confined jobs are the real ones. Tests of the pool itself start their own.
"""

import contextlib
import pickle
import tempfile
from concurrent.futures import wait
from pathlib import Path

from dsray.sandbox import workspace
from dsray.sandbox.supervisor import Supervisor
from dsray.workers import worker
from dsray.workers.cluster import Lost
from dsray.workers.remote import Remote, Unfit

_idle = []


def remote_for(cluster, machine, share, abandoned):
    usual = (share.threads, share.gpus, cluster.options.fresh_interpreter) == (1, 0, False)
    return (_KeptRemote if usual else Remote)(cluster, machine, share, abandoned)


class _KeptRemote(Remote):
    """The driver's end. Its actor reserves no core, so that an idle one keeps nobody waiting."""

    def __init__(self, cluster, machine, share, abandoned):
        self._sent, self._sound, self._retired = [], True, False
        try:
            self._actor, self._cluster, self._abandoned, self.placed = _idle.pop(), cluster, abandoned, True
        except IndexError:
            super().__init__(cluster, machine, None, abandoned)

    def start(self, guest, libraries, settings):
        self.placed = True
        self.result(self._send("start", f"{__name__}:next_worker", dict(libraries), b"", pickle.dumps([settings])))

    def result(self, answer):
        try:
            return super().result(answer)
        except (Lost, Unfit):
            self._sound &= self._abandoned.is_set()
            raise

    def _send(self, method, *arguments):
        if self._retired:
            raise Lost("it was handed on")
        self._sent.append((arguments[:1] == ("run",), answer := super()._send(method, *arguments)))
        return answer

    def kill(self):
        self._retired = True
        wait([answer for is_job, answer in self._sent if not is_job], 60)
        with contextlib.suppress(Exception):
            if self._sound and super()._send("call", "stop", pickle.dumps(())).result(60)[0] == "done":
                return _idle.append(self._actor)
        return super().kill()


class _KeptSupervisor(Supervisor):
    only = None

    def await_ready(self):
        if not hasattr(self, "_warm"):
            super().await_ready()

    def close(self):
        pass


def next_worker(shipped, settings):
    """The actor's end: a new worker, with the warm process of the last."""
    own_folder = Path(tempfile.gettempdir(), workspace.new_name())
    kept = _KeptSupervisor.only = _KeptSupervisor.only or _KeptSupervisor(settings, own_folder, shipped)
    worker.Supervisor = lambda *_: kept
    Path(tempfile.gettempdir(), settings.workspace).mkdir(exist_ok=True)
    return worker.Worker(shipped, settings)
