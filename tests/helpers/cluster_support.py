"""Runs of the command on the machines of `experiments/machines.py`."""

import os
import shutil
import subprocess
import time
from collections import Counter

import pandas as pd
from support import DSRAY, candidate, entries_of, need, tree_of, wait_until, write_recipes, write_task

PATIENCE = 300
SLEEP = "sleep 0.4"
SLOW = candidate(
    f"subprocess.run({SLEEP.split()}); return lambda rows: 10 + rows.x * context.params['slope']",
    "SPACE = {'slope': {'low': 1.5, 'high': 2.4}}",
)


def need_machines():
    need(os.geteuid() == 0 and all(map(shutil.which, ("ip", "unshare", "nsenter"))), "needs root and iproute2")


def eventually(condition):
    return wait_until(lambda: time.sleep(0.1) or condition(), PATIENCE)


def is_tidy(machine):
    return not (machine.processes("dsray.sandbox") or machine.processes(SLEEP) or list(machine.folder.glob("dsray-*")))


class Trial:
    """One run folder, and the latest driver that was started on it."""

    def __init__(self, folder, out=None, **codes):
        self.out, self._log = out or folder / "run", folder / "output"
        recipes = ",".join(write_recipes(folder, **(codes or {"slow": SLOW})))
        self.task = write_task(folder / "task")
        self.flags = ["--folds", "2", "--set", f"recipes={recipes}", "--set", "mlflow=false"]
        self.flags += ["--set", "patience=never"]

    def start(self, machine, *command, **how):
        with self._log.open("w") as log:
            self._started = machine.start(*command, stdout=log, stderr=subprocess.STDOUT, **how)
        return self

    def run(self, machine, *flags, **how):
        return self.start(machine, *DSRAY, "run", self.task, "--out", self.out, *self.flags, *flags, **how)

    def resume(self, machine, *flags):
        return self.start(machine, *DSRAY, "resume", self.out, *flags)

    @property
    def driver(self):
        return self._started.children()[0]

    @property
    def output(self):
        return self._log.read_text()

    def wait(self):
        status = self._started.wait(PATIENCE)
        assert not any(noise in self.output for noise in ("Traceback", "(raylet", ".cc:")), self.output
        return status

    def error(self):
        """What a run that had to fail said."""
        assert self.wait() == 1, self.output
        _, found, message = self.output.partition("Error: ")
        assert found and len(message.splitlines()) <= 2, self.output
        return message

    def until(self, condition):
        eventually(lambda: condition() or self._started.poll() is not None)
        assert self._started.poll() is None, self.output

    def events(self, kind):
        return [entry.event for entry in entries_of(self.out, kind)]

    def scores(self, count=2, worker=None):
        """Waits for this many more."""
        seen = len(self.events("fold_scored"))
        self.until(lambda: sum(worker in (None, e.worker) for e in self.events("fold_scored")[seen:]) >= count)

    def notices(self, words):
        self.until(lambda: any(words in event.message for event in self.events("noticed")))

    def stop(self):
        self.driver.terminate()
        assert self.wait() == 0, self.output
        self.check()

    def check(self):
        assert not [node.failure for node in tree_of(self.out).nodes if node.failure], "a candidate was blamed"
        assert set(Counter((event.node, event.fold) for event in self.events("fold_scored")).values()) == {1}
        assert len(pd.read_csv(self.out / "submission.csv").dropna()) == 40
