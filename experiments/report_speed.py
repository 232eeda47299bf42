"""Measures the report of a long run: `python experiments/report_speed.py RUN_FOLDER [NODES]`.

The long run is made up from a real one, whose nodes it repeats. Each gets lines of its own in its code and its log.
It needs Playwright, and Chromium on the PATH.
"""

import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import Browser, Playwright, sync_playwright

import dsray
from dsray.core import events
from dsray.core.node import Failure, Request, Score
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.journal.journal import JournalReader

WORKERS, OWN_LINES, LOG_LINES = 8, 40, 10
_QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--no-first-run"]


def chromium(playwright: Playwright) -> Browser:
    return playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)


def lengthen(real: RunFolder, long: RunFolder, count: int) -> None:
    tree, dice = Tree(JournalReader(real.journal).stream()), random.Random(0)
    models = [node for node in tree.nodes if node.score and node.step != "blend"]
    story: list[events.Event] = [tree.start, events.WorkersReady(workers=WORKERS, threads=1, confined=True)]
    for number in range(count):
        model, spread = models[number % len(models)], dice.uniform(1, 1.2)
        parent = None if number < 10 else dice.randrange(number)
        reason = f"Optuna's TPE sampler chose this branch from {number} trials"
        request = Request(step="draft" if parent is None else "improve", parent=parent, reason=reason)
        story += [events.NodeRequested(node=number, request=request)]
        story += [events.NodeProposed(node=number, proposal=model.proposal)]
        own = "".join(f"feature_{dice.getrandbits(32):x} = X.iloc[:, 0] * {dice.random()}\n" for _ in range(OWN_LINES))
        long.node(number).mkdir(parents=True)
        long.code(number).write_text(real.read_code(model.id) + own)
        for fold, score in model.folds.items():
            log = "".join(f"[{step}] valid loss: {dice.random():.6f}\n" for step in range(LOG_LINES))
            (long.node(number) / f"fold-{fold}.log").write_text(log)
            work = {"node": number, "seconds": dice.uniform(2, 7), "worker": (number * 5 + fold) % WORKERS}
            story.append(events.FoldScored(**work, fold=fold, score=score))
        if number % 10 == 9:
            failure = Failure(kind="error", message=f"Traceback\nKeyError: 'column {number}'")
            story.append(events.NodeFinished(node=number, status="failed", failure=failure))
        else:
            score = Score(value=model.score.value * spread, loss=model.score.loss * spread)
            story.append(events.NodeFinished(node=number, status="complete", score=score))
    entries = [events.JournalEntry(time=tree.started + at, elapsed=at, event=event) for at, event in enumerate(story)]
    long.journal.write_text("".join(f"{entry.model_dump_json()}\n" for entry in entries))


def open_page(browser: Browser, report: Path) -> tuple[float, float]:
    """Seconds until the result, the tree and the table are drawn: by the clock, and of the page's own CPU time."""
    page = browser.new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    began = time.monotonic()
    page.goto(report.as_uri(), timeout=120_000)
    page.wait_for_selector("body[aria-busy=false]", timeout=120_000)
    seconds = time.monotonic() - began
    metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
    page.close()
    return seconds, metrics["ThreadTime"]


def main(real: Path, count: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        lengthen(RunFolder(real), RunFolder(Path(scratch)), count)
        open_run, began = dsray.open_run, time.process_time()
        report = open_run(scratch).report()
        print(
            f"{count} nodes: {report.stat().st_size / 1e6:.1f} MB, written in {time.process_time() - began:.2f} CPU s"
        )
        browser = chromium(playwright)
        clock, cpu = map(statistics.median, zip(*(open_page(browser, report) for _ in range(3)), strict=True))
        print(f"It is open after {clock:.2f} s, and {cpu:.2f} CPU s of the page's thread (median of 3)")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 2000)
