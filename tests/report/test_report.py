"""The report in a real browser, and the terminal."""

import base64
import gzip
import json
import re
import time

import pytest
from journals import MARKUP, Written, analysis, search
from report_speed import lengthen
from support import open_report

import dsray
from dsray.cli.execution import execute
from dsray.core import events
from dsray.journal.folder import RunFolder
from dsray.report.terminal import Terminal


def tab_text(page, name):
    page.get_by_role("tab", name=name).click()
    return page.inner_text("#node-body")


def test_clicks_and_keys_lead_through_a_report(browser, tmp_path):
    page, faults = open_report(browser, search(tmp_path / "run").stop(), color_scheme="dark")
    for shown in ("002 improve: target encoding", "3.125", "± 0.25", "$0.7500", "Verified", "2 failed"):
        assert shown in page.inner_text("#result")
    assert "Encode the town." in tab_text(page, "Plan") and "fitted 90 trees" in tab_text(page, "Log")
    assert "8 → 16" in tab_text(page, "Diff")
    assert [page.inner_text(f".{kind}") for kind in ("removed", "added")] == ["depth = 3", "depth = 6"]
    for chart in ("folds", "by-time", "by-cost", "allocation", "timeline"):
        assert page.locator(f"#{chart} .scatterlayer path").count() > 0
    assert "The pruner stopped it" in page.inner_text("#branches")
    assert "Optuna chose branch 0" in page.text_content("#decisions")

    page.locator("#tree .scatterlayer .point").first.click(force=True)
    page.keyboard.press("ArrowRight")
    assert page.inner_text("#node-name").startswith("002")
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#node-name") == "000 draft: trees" and "depth = 3" in tab_text(page, "Code")
    page.press("#tab-Code", "Home")
    assert page.get_attribute("#tab-Plan", "aria-selected") == "true"
    for key, name in (("ArrowRight", "002"), ("ArrowDown", "001"), ("ArrowRight", "003"), ("ArrowLeft", "001")):
        page.press("#tree", key)
        assert page.inner_text("#node-name").startswith(name)

    page.get_by_text("2 nodes error IndexError").click()
    page.press("#failures [data-node='4']", "Enter")
    assert "row 230 is missing" in page.inner_text("#node-body")
    page.fill("#filter", "draft")
    page.locator("#leaderboard").get_by_role("button", name="rmse").click()
    assert page.locator("#leaderboard .node").all_inner_texts() == ["001 draft: line", "000 draft: trees"]

    background = "getComputedStyle(document.body).backgroundColor"
    dark = page.evaluate(background)
    page.get_by_role("button", name="Light theme").click()
    assert (dark, page.evaluate(background), faults) == ("rgb(17, 20, 26)", "rgb(245, 246, 248)", [])


def test_a_live_runs_table_filters_by_what_it_shows_and_sorts_as_its_arrows_say(browser, tmp_path):
    run = search(tmp_path / "run")
    run.stop_early("lucky", 3.5, "behind node 2 on the first fold")
    run.begin("slow")
    page, _ = open_report(browser, run.path, viewport={"width": 390, "height": 800})
    assert "Still running" in page.inner_text("header") and page.evaluate("document.documentElement.scrollWidth") == 390
    for words, name in {"winner": "002", "stopped early": "005", "behind": "005", "unfinished": "006"}.items():
        page.fill("#filter", words)
        assert [text[:3] for text in page.locator("#leaderboard .node").all_inner_texts()] == [name]
    page.fill("#filter", "")
    page.locator("#leaderboard").get_by_role("button", name="Time").click()
    assert page.inner_text("#leaderboard [aria-sort=descending]") == "Time" and "pending" not in page.inner_text("body")
    assert page.locator("#leaderboard tbody tr").first.locator("td").all_inner_texts()[4] == "2s"
    assert page.evaluate("run.nodes[5].shade") is None and "stopped early has no colour" in page.inner_text("#tree-key")
    run.kill()


def test_a_long_run_draws_its_later_charts_when_they_are_reached(browser, tmp_path):
    lengthen(RunFolder(search(tmp_path / "run").stop()), RunFolder(tmp_path / "long"), 301)
    page, faults = open_report(browser, tmp_path / "long")
    assert page.locator("#tree .scatterlayer .point").count() >= 301 and page.locator("#timeline svg").count() == 0
    page.evaluate("document.getElementById('timeline').scrollIntoView()")
    page.wait_for_selector("#timeline .js-line", state="attached")
    assert faults == []


def hostile(path, **how):
    run = Written(path, name=MARKUP, metric=MARKUP, target=MARKUP, warnings=[MARKUP], **how)
    run.add(MARKUP, 1.0, plan=MARKUP, code=MARKUP, log=MARKUP, reason=MARKUP, params={MARKUP: MARKUP})
    run.add(MARKUP, error=MARKUP, parent=0)
    run.record(events.Noticed(message=MARKUP))
    return run


def test_markup_stays_text_in_the_page_and_the_notebook(browser, tmp_path):
    page, faults = open_report(browser, folder := hostile(tmp_path / "run").stop())
    assert page.text_content("h1") == MARKUP and "</script><img" in page.text_content("#tree .ytick")
    for tab in ("Plan", "Code", "Log"):
        assert MARKUP in tab_text(page, tab)
    page.locator("#tree .scatterlayer .point").first.hover(force=True)
    assert "<a href=" in page.text_content("#tree .hovertext")
    assert page.locator("main img, main a").count() == 0 and faults == []
    page.goto("about:blank")
    page.set_content(dsray.open_run(folder)._repr_html_())
    assert MARKUP in page.text_content("h3") and page.locator("img, a").count() == 0


def test_an_analysis_shows_its_answer_and_steps_and_no_scores(browser, tmp_path):
    page, _ = open_report(browser, analysis(tmp_path / "run"))
    assert page.text_content(".answer") == f"The mean age is 41.5. {MARKUP}"
    assert "rejected · rated 2 of 5" in page.inner_text("#node-facts")
    assert all(text in tab_text(page, "Plan") for text in ("It is 41.", "out of steps", "It rounds too early."))
    assert "analyst: answer (failed)" in tab_text(page, "Steps")
    assert page.locator("#by-time, #allocation, #behaviour").count() == 0


def test_a_run_with_no_success_has_a_useful_report(browser, tmp_path):
    run = Written(tmp_path / "run")
    assert "No winner yet" in dsray.open_run(run.path).report().read_text()
    run.add("broken", error="KeyError: 'age'")
    run.begin("unfinished")
    page, _ = open_report(browser, run.path)
    assert "Still running" in page.inner_text("header") and "KeyError: 'age'" in page.inner_text("#failures")
    assert "1 failed, 1 unfinished" in page.inner_text("#result")
    assert "Killed before its end" in dsray.open_run(run.kill()).report().read_text()


def test_a_printed_score_is_called_unverified(tmp_path):
    page = dsray.open_run(search(tmp_path / "run", verified=False, folds=1).stop()).report().read_text()
    assert "Unverified: the script printed its own score" in page and "Verified:" not in page


def test_the_page_keeps_to_its_room_and_spends_it_on_the_winner(tmp_path, monkeypatch):
    monkeypatch.setattr("dsray.report.payload._CODE_ROOM", 30)
    monkeypatch.setattr("dsray.report.payload._LOG_ROOM", 40)
    page = dsray.open_run(search(tmp_path / "run").stop()).report().read_text()
    packed = re.search(r'id="data"[^>]*>([^<]*)', page)[1]
    nodes = json.loads(gzip.decompress(base64.b64decode(packed)))["nodes"]
    assert [isinstance(node["code"], list) for node in nodes] == [True, False, True, False, False]
    assert nodes[2]["log"].endswith("in the run folder]\n90 trees")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("report .", "holds no run"),
        ("sync .", "holds no run"),
        ("ui .", "holds no run"),
        ("report run --out run/journal.jsonl", "ends in .html"),
        ("report run --out run/result.json/a.html", "Can't write"),
        ("export run --out a.csv --node 9", "from 0 to 4"),
        ("export run --out a.csv --node 3", "it failed"),
        ("export run --out run/best_solution.py", "belongs to the run"),
    ],
)
def test_a_mistake_is_named(arguments, message, tmp_path, monkeypatch, capsys):
    search(tmp_path / "run").stop()
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty" if arguments.endswith(".") else tmp_path)
    assert execute(arguments.split(), time.monotonic()) == 1 and message in capsys.readouterr().err


def test_the_live_view_shows_branches_workers_and_what_is_left(tmp_path, monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "120", "LINES": "40"}.items():
        monkeypatch.setenv(name, value)
    terminal = Terminal()
    run = search(tmp_path / "run", watcher=terminal, limits=events.Limits(seconds=100, dollars=2))
    run.begin(MARKUP)
    capsys.readouterr()
    for elapsed in (39, 40):
        terminal.on_tick(run.tree, elapsed)
    terminal.close()
    drawn = capsys.readouterr().out
    text = " ".join(re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", drawn).split())
    assert "1m00s left, 5 nodes (2 failed), $0.7500, $1.25 left best rmse 3.125" in text
    assert "000 draft: trees 3.125 2 0 50% 001 draft: line 6 3 2 50% dropped" in text
    assert "1 in progress, 2 workers" in text and "0 of 2 folds 005 draft: </script>" in text
    assert "\x1b[2J" not in drawn


def test_lines_for_a_file_are_plain(tmp_path, capsys):
    run = hostile(tmp_path / "run", watcher=(terminal := Terminal()))
    for elapsed in (0, 5, 11, 12):
        terminal.on_tick(run.tree, elapsed)
    out, err = capsys.readouterr()
    assert "\x1b" not in out + err and "[red]?[2J" in out and "[red]?[2J" in err
    assert out.count("2 nodes (1 failed), 0 in progress, 2 workers") == 1
