"""Kills drivers, workers and machines at random moments: `python experiments/resilience.py [MEASURE]...`.

The model is scripted, so this shows mechanics and nothing of quality. It needs Linux, and root for the machines.
"""

import contextlib
import itertools
import json
import multiprocessing
import os
import random
import secrets
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from machines import QUICK_VERDICTS, Network
from scripted_model import Ask, ScriptedModel, fenced
from sleepers import TEST_ROWS, Driver, report, run_flags, settings, write_task

import dsray
from dsray.cli.execution import execute
from dsray.core.events import JournalEntry
from dsray.core.tree import Tree
from dsray.core.utils import offline
from dsray.journal.folder import RunFolder
from dsray.journal.journal import JournalReader
from dsray.sandbox.reaper import adopt_orphans

_KILLS, _WORKER_KILLS, _MACHINE_KILLS = 70, 200, 30
_PATIENCE = 30.0
_CANDIDATE = """import subprocess, time


def fit(X, y, context):
    subprocess.Popen(["sleep", "900"], start_new_session=True)
    time.sleep(0.2)
    return lambda rows: {slope} * rows.x"""


def drivers(work: Path) -> dict[str, float]:
    """Every fifth driver has a private Ray, and the others join a standing one."""
    adopt_orphans()  # so that whatever outlives a driver is found here
    os.environ |= offline.LITELLM
    dice, folder, counts = random.Random(0), RunFolder(work / "run"), Counter[str]()
    kept: list[JournalEntry] = []
    with _standing_ray(work / "ray") as address, ScriptedModel(_reply) as server:
        forks = multiprocessing.get_context("forkserver")  # drivers skip the imports, which write nothing
        forks.set_forkserver_preload(["litellm", "dsray.runs.inputs", "dsray.runs.search", "dsray.cli.commands"])
        model = settings(model="openai/scripted", api_base=server.url, input_price=1, output_price=1, parallel_calls=3)
        first = ["run", write_task(work / "task"), "--out", folder.path, "--strategy", "aide", *model]
        first += settings(stepwise=True, folds=2, time="10h", workers=1, mlflow=False)
        start_up = 0.0
        for number in range(_KILLS + 1):
            command = [*(["resume", folder.path] if kept else first), "--address", address if number % 5 else "local"]
            began, seen = time.monotonic(), len(kept)
            (driver := forks.Process(target=execute, args=([*map(str, command), "--quiet"], began))).start()
            if 0 < number < _KILLS and dice.random() < 0.3:
                time.sleep(dice.uniform(0, start_up))
                counts["in_start_up"] += 1
            else:
                while not any(entry.event.type == "fold_scored" for entry in _entries(folder)[seen:]):
                    assert driver.is_alive()
                    time.sleep(0.25)
                start_up = time.monotonic() - began
                time.sleep(dice.uniform(0, 3))
            assert driver.is_alive()
            driver.kill() if number < _KILLS else driver.terminate()
            driver.join()
            counts["orphans"] += _left_after_a_wait(lambda line: line == "sleep 900" or line.startswith("ray::Actor"))
            kept = _inspect(folder, kept, counts)
    counts["orphans"] += _left_after_a_wait(lambda line: "multiprocessing" not in line)
    tree = Tree(kept)
    bought = Counter((node.id, call.purpose) for node in tree.nodes for call in node.calls.values() if call.usable)
    scored = Counter((entry.event.node, entry.event.fold) for entry in kept if entry.event.type == "fold_scored")
    return dict(counts) | {
        "nodes": tree.finished,
        "failed_nodes": sum(node.status == "failed" for node in tree.nodes),
        "folds_run_twice": scored.total() - len(scored),
        "replies": len(bought),
        "replies_bought_twice": bought.total() - len(bought),
        "calls_cut_off": sum(not call.usable for call in tree.calls),
        "calls_not_journalled": max(0, len(server.asks) - sum(1 for _ in tree.calls)),
    }


def workers(work: Path) -> dict[str, float]:
    """One run on a private Ray. The victim is an actor, its warm process or a job, and models are left on workers."""
    dice, victims = random.Random(0), Counter[str]()
    flags = [*run_flags(work, 0.1, 200_000), *settings(workers=3, threads=1, folds=2, time="10h")]
    with Driver(work / "run", *flags) as driver:
        while victims.total() < _WORKER_KILLS:
            seen = len(driver.of("fold_scored"))
            driver.until(lambda seen=seen: len(driver.of("fold_scored")) > seen + 3)
            time.sleep(dice.uniform(0, 0.2))
            with contextlib.suppress(psutil.Error, IndexError):  # it may have ended by itself
                actors = [one for one in driver.process.children(recursive=True) if one.name().startswith("ray::Actor")]
                kind, actor = dice.choices(["actor", "warm", "job"], [1, 1, 2])[0], dice.choice(actors)
                (actor if kind == "actor" else actor.children(recursive=True)[1 if kind == "warm" else 2]).kill()
                victims[kind] += 1
    return dict(victims) | _outcome(RunFolder(work / "run"))


def machines(work: Path) -> dict[str, float]:
    """One run on a cluster. Each time that a new machine has finished a job, the oldest dies with all that it has."""
    folder, dice = RunFolder(work / "run"), random.Random(0)
    flags = [*run_flags(work, 0.3, 200_000), *settings(folds=2, time="10h"), "--quiet"]
    with Network([work], QUICK_VERDICTS) as network:
        driver = network.head().start(sys.executable, "-m", "dsray", *flags, "--address", network.address)
        alive = []
        for number in range(_MACHINE_KILLS + 1):
            alive.append(network.worker())
            while not any(getattr(entry.event, "worker", None) == number for entry in _entries(folder)):
                assert driver.poll() is None
                time.sleep(0.3)
            if number:
                time.sleep(dice.uniform(0, 0.4))
                alive.pop(0).kill()
        driver.children()[0].terminate()
        driver.wait()
    return {"kills": _MACHINE_KILLS} | _outcome(folder)


def _outcome(folder: RunFolder) -> dict[str, float]:
    tree = Tree(entries := _inspect(folder, [], counts := Counter[str]()))
    scored = Counter((entry.event.node, entry.event.fold) for entry in entries if entry.event.type == "fold_scored")
    return dict(counts) | {
        "nodes": tree.finished,
        "failed_nodes": sum(node.status == "failed" for node in tree.nodes),
        "folds_run_twice": scored.total() - len(scored),
        "predicted_rows": len(dsray.predict(folder.path, folder.path.with_name("task") / "test.csv")),
    }


def _reply(ask: Ask, marks: Iterator[int] = itertools.count()) -> str:  # noqa: B008 - one count for all replies
    """A node takes two calls, so that many kills fall between them."""
    time.sleep(0.5)
    if ask.kind == "plan":
        return json.dumps({"plan": "Change the slope.", "complexity": 1, "steps": ["all of it"]})
    return fenced(_CANDIDATE.format(slope=2 - 1 / (1 + next(marks))))


def _entries(folder: RunFolder) -> list[JournalEntry]:
    return JournalReader(folder.journal).read() if folder.journal.exists() else []


def _inspect(folder: RunFolder, before: list[JournalEntry], counts: Counter[str]) -> list[JournalEntry]:
    tree = Tree(entries := _entries(folder))
    counts["journals_changed"] += entries[: len(before)] != before
    for node in (node for node in tree.nodes if node.works):
        counts["nodes_lost"] += not (folder.code(node.id).exists() and len(folder.held_predictions(node)))
    counts["replies_awaiting_use"] += sum(
        call.usable for node in tree.nodes if not node.proposal for call in node.calls.values()
    )
    if Tree(before).best or folder.submission.exists():
        rows = pd.read_csv(folder.submission)
        counts["invalid_submissions"] += rows.shape != (TEST_ROWS, 2) or not np.isfinite(rows.y).all()
    return entries


def _left_after_a_wait(matches: Callable[[str], bool]) -> int:
    deadline = time.monotonic() + _PATIENCE
    while True:
        left = 0
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                left += process.status() != psutil.STATUS_ZOMBIE and matches(" ".join(process.cmdline()))
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.2)


@contextlib.contextmanager
def _standing_ray(home: Path) -> Iterator[str]:
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks cloud metadata addresses where it is
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_USAGE_STATS_ENABLED": "0"}
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback only
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 - Ray spells it so
    command = [sys.executable, "-m", "dsray.workers.head", home, home / "ray", "1", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {"HOME": str(home)}) as head:
        while not (home / "address").exists() and head.poll() is None:
            time.sleep(0.1)
        yield (home / "address").read_text()


if __name__ == "__main__":
    report(drivers, workers, machines)
