"""Staged workflows, with real kernels. The model is scripted, so these show mechanics and not quality."""

import json
import re
import threading

import numpy as np
import pandas as pd
import pytest
from analysis_support import LOAD, MASSES, MEAN, PENGUINS, Analysis, code, echo, kill_and_resume, run_again, story_of
from scripted_model import ScriptedModel
from support import result_of, tree_of

import dsray
from dsray.tasks.task import Task


def stages(*titles, **more):
    return json.dumps({"stages": [{"title": title, "files": [f"{title}.txt"]} for title in titles], **more})


def rated(rating, feedback=""):
    return json.dumps({"rating": rating, "feedback": feedback})


def heading(ask):
    """The last one of the first message from dsray."""
    first = next(message["content"] for message in ask.body["messages"] if message["role"] == "user")
    return re.findall(r"(?m)^# (.+)", first)[-1]


def analysts(ask):
    said, title = heading(ask), heading(ask).rpartition(": ")[2]
    if said == "Plan the stages":
        return (
            stages("load", "chart", criteria=["A mean is given", "A map is drawn"])
            if "too thin" in ask.user
            else "Just load it."
        )
    if said == "Put the plan into JSON":
        return stages("load")
    if said == "Review the plan":
        return rated(5) if "chart" in ask.user else rated(1, "too thin")
    if said.startswith("Do stage") and ask.turn:
        return echo(ask)
    if said.startswith("Do stage"):
        mess = "open('results/mess.txt', 'w')" if title == "load" and "was rejected" not in ask.user else ""
        return code(f"{LOAD}\n{MEAN}\nprint(1, file=open('results/{title}.txt', 'w'), flush=True)\n{mess}")
    if said.startswith("Review stage"):
        return rated(2, "a mess") if "mess.txt (" in ask.user else "Good. Rating: 4/5"
    if said == "Check the criteria":
        return json.dumps({"criteria": [{"met": True, "evidence": "load.txt <b>"}, {"met": True}]})
    if said == "Reconsider the remaining stages":
        return stages("weigh") if "Stage 1 is over" in ask.user else stages()
    return echo(ask) if "mean = " in ask.text else re.findall("The mean is .* g", ask.user)[-1]


def test_orchestrated_goes_through_rejections_a_new_plan_and_a_kill(tmp_path, warm_kernels):
    out = tmp_path / "work"
    command = ["ask", "How heavy?", "--mode", "orchestrated", "-f", PENGUINS, "--working-dir", out]
    result, before, after = kill_and_resume(analysts, out, command, "# Review stage 2")
    assert story_of(out) == [
        *[("plan", None, False), ("plan", None, True), ("attempt", 0, False), ("attempt", 0, True), ("check", 0, None)],
        *[("attempt", 1, True), ("check", 1, None), ("report", None, None)],
    ]
    assert heading(after[0]) == heading(before[-1]) == "Review stage 2: weigh", "nothing is bought twice"
    assert (result.success, result.error) == (False, "1 of 2 success criteria was not met.")
    report = (out / "report.md").read_text()
    assert f"{MASSES['Gentoo']} g" in report and "**Not met**: A map is drawn" in report and "<b>" not in report
    made = [f"code/{name}.{kind}" for name in ("01-load", "02-weigh") for kind in ("ipynb", "py")]
    assert result_of(out)["files"] == [*made, "results/load.txt", "results/weigh.txt"] and not list(
        out.glob("results/mess*")
    )
    assert f"mean = {MASSES['Gentoo']}" in run_again(out / "code/02-weigh.ipynb")


@pytest.mark.parametrize(
    ("replies", "error", "most_nodes"),
    [
        ({"Review": rated(1)}, "No attempt at any stage was accepted", 12),
        ({"Review stage": rated(9)}, "No attempt at any stage was accepted", 12),
        ({"Do stage": "All done, trust me."}, "No attempt at any stage was accepted", 12),
        ({"Plan the": stages(), "Put the": stages()}, "no stages", 2),
        ({"Plan the": stages(*map(str, range(300)))}, "has 300 stages", 2),
        ({"Reconsider": stages("more")}, "1 of 2 success criteria", 10),
    ],
)
def test_a_run_that_goes_badly_ends_within_bounds_and_says_so(tmp_path, warm_kernels, replies, error, most_nodes):
    def script(ask):
        return next((reply for start, reply in replies.items() if heading(ask).startswith(start)), None) or analysts(
            ask
        )

    run = Analysis(
        script,
        tmp_path,
        "orchestrated",
        max_attempts_per_phase=2,
        max_stages=3,
        max_plan_rounds=2,
        keep_workspace_on_failure=False,
    )
    assert not run.result.success and error in run.result.error and run.result.nodes <= most_nodes
    assert ("Reconsider" in replies) == any((tmp_path / "results").glob("*"))
    assert any(tmp_path.glob("nodes/*/workspace")) == ("Reconsider" in replies), "rejected ones were not to be kept"
    assert ("never approved" in (run.result.output or "")) == ("Review" in replies)


def test_attempts_run_side_by_side_and_the_best_is_kept(tmp_path, warm_kernels, monkeypatch):
    both = threading.Barrier(2, timeout=60)

    def script(ask):
        if heading(ask).startswith("Do stage") and not ask.turn:
            both.wait()
            number = re.search("This is attempt (.)", ask.user)[1]
            return code(f"{LOAD}\n{MEAN}\nopen('results/load.txt', 'w').write('{number}')")
        if heading(ask).startswith("Review stage"):
            return rated(5 if "write('2')" in ask.user else 3)
        return {
            "Plan the stages": stages("load"),
            "Review the plan": rated(3),
            "Reconsider the remaining stages": stages(),
        }.get(heading(ask)) or analysts(ask)

    with ScriptedModel(script) as server:
        monkeypatch.setenv("DEFAULT_MODEL", "openai/planner")
        monkeypatch.setenv("CODING_MODEL", "openai/coder")
        agent = dsray.Agent(
            "orchestrated", api_base=server.url, out=tmp_path, parallel_attempts=2, mlflow=False, quiet=True
        )
        assert agent.run(PENGUINS, "How heavy?").success and (tmp_path / "results/load.txt").read_text() == "2"
    assert {ask.body["model"] == "coder" for ask in server.asks if heading(ask).startswith("Do")} == {True}
    assert {ask.body["model"] for ask in server.asks if not heading(ask).startswith("Do")} == {"planner"}


SOLUTION = """import numpy as np
def fit(X, y, context):
    {}
    line = np.polyfit(X.flipper_length_mm.fillna(200), y, 1)
    return lambda rows: np.polyval(line, rows.flipper_length_mm.fillna(200))"""


def competitors(ask):
    said, title = heading(ask), heading(ask).rpartition(": ")[2]
    if said == "Plan the stages":
        return stages("dream", "model")
    if said == "Reconsider the remaining stages":
        return stages("look", "model")
    if said.startswith("Review stage"):
        return rated(3 if title == "dream" else 4, "Too dreamy.")
    if ask.turn:
        return "Final answer: Done."
    solution = SOLUTION.format("pass" if "was rejected" in ask.user else "open('results/look.txt')")
    write = f"open('results/solution.py', 'w').write({solution!r})" if title == "model" else ""
    return code(f"import pandas as pd\npd.read_parquet('inputs/train.parquet').to_csv('results/{title}.txt')\n{write}")


SMALL = ["--workers", "1", "--set", "threads=1", "--set", "gpus=0"]


def test_autokaggle_scores_only_code_on_a_holdout_that_no_phase_saw(tmp_path, shared_ray):
    out, settings = tmp_path / "run", ["--set", "success_threshold=3.5", "--set", "max_attempts_per_phase=2"]
    command = ["run", PENGUINS.parent, "--strategy", "autokaggle", "--out", out, *settings, *SMALL]
    result, _, after = kill_and_resume(competitors, out, command, "# Do stage 3")
    assert story_of(out) == [
        *[("plan", None, True), ("attempt", 0, False), ("attempt", 0, False), ("check", 0, None), ("attempt", 1, True)],
        *[("attempt", 2, False), ("attempt", 2, True), ("draft", None, None)],
    ]
    assert {heading(ask) for ask in after} == {"Do stage 3: model", "Review stage 3: model"}
    assert "FileNotFoundError" in tree_of(out).nodes[5].review, "the phases' files don't reach the final candidate"
    task, seen = Task.load(out / "task"), pd.read_csv(out / "results/look.txt")
    (train, held), flippers = task.folds[0], task.dataset.train.flipper_length_mm.fillna(200).to_numpy()
    assert list(seen["__y__"]) == list(task.labels[train]) and not (out / "results/dream.txt").exists()
    errors = np.polyval(np.polyfit(flippers[train], task.labels[train], 1), flippers[held]) - task.labels[held]
    assert result.verified and result.score == pytest.approx(
        {"rmse": np.sqrt((errors**2).mean()), "mae": abs(errors).mean()}[result.metric]
    )
    assert len(pd.read_csv(result.output)) == 86 and "run_solution" not in dsray.open_run(out).code(4)
