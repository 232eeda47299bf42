"""What a model is told, and what each option changes in that. Real LiteLLM, and trees made by hand."""

import contextlib
import json

import numpy as np
import pandas as pd
import pytest
from scripted_model import Answer, ScriptedModel, Solver, fenced
from support import Story, candidate, infer, make_rows, write_task

from dsray import DsrayError
from dsray.core.events import Limits
from dsray.core.node import Failure, Idea, Request
from dsray.core.utils.files import write_durably
from dsray.journal.folder import Predictions, RunFolder
from dsray.operators.writer import ModelOperator
from dsray.runs.presets import resolve_options
from dsray.runs.search_setup import Templates, prepare_search
from dsray.tasks.preview import analyse_errors, describe_columns, describe_rows

TASK, SUMMARY = infer(make_rows(rows=1000), target="y")
CODE = candidate("pass")


class WriterStory(Story):
    def __init__(self, server, folder, strategy, trial, options):
        super().__init__()
        self.asks, self.folder = server.asks, RunFolder(folder)
        options = resolve_options(strategy, {"model": "openai/scripted", "api_base": server.url} | options)
        writing = prepare_search(TASK, SUMMARY, options, Templates.gather(options), 0, Limits()).writer
        limits = {"seconds": 37, "threads": 3, "memory": 2e9}
        self.writer = ModelOperator(writing, options, self.folder, self.record, trial, limits)

    def past(self, loss, parent=None, step=None, idea=None, code=CODE, title="node", message="ValueError: broken"):
        step = step or ("draft" if parent is None else "improve")
        node = self.request(Request(step=step, parent=parent, author="model", idea=idea or Idea()), title=title)
        write_durably(self.folder.code(node), code)
        self.folder.save_predictions(node, 0, Predictions(np.full(len(TASK.folds[0].held), 10.0), np.empty(0)))
        return self.finish(node, loss, message=message)

    def write(self, step="draft", parent=None, **request):
        node = self.request(Request(step=step, parent=parent, author="model", **request))
        return self.writer.propose(self.tree.nodes[node], self.tree)

    def prompt(self, *arguments, **request):
        self.write(*arguments, **request)
        return self.asks[-1].system + self.asks[-1].user


@pytest.fixture
def writing(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def make(script=None, strategy="aide", trial=lambda code, finished: None, **options):
            server = stack.enter_context(ScriptedModel(script or Solver()))
            return WriterStory(server, tmp_path_factory.mktemp("run"), strategy, trial, options)

        yield make


def test_a_prompt_states_the_contract_versions_time_and_data(writing):
    prompt = writing().prompt()
    for fact in ("def fit(X, y, context)", f"numpy {np.__version__}", "37 seconds", "3 CPU", "'colour': category"):
        assert fact in prompt


@pytest.mark.parametrize(
    ("option", "shown"),
    [
        ("share_lessons", "KeyError: 'shade' Fixed by: use the real name"),
        ("share_lessons", "do not import them: absent"),
        ("run_memory", "a distant cousin"),
        ("diagnosis", "Most related to the target on their own: 'x'"),
        ("error_analysis", "'x' in ("),
        ("patches", "<<<<<<< SEARCH"),
    ],
)
def test_each_switch_adds_its_part(writing, option, shown):
    for switch in (True, False):
        at = writing(**{"share_lessons": False, option: switch})
        at.past(1.0), at.past(None, message="KeyError: 'shade'"), at.past(2.0, 1, "debug", title="use the real name")
        at.past(None, message="No module named 'absent'"), at.past(3.0, title="a distant cousin")
        assert (shown in at.prompt("improve", 0)) == switch


def test_the_prompt_does_not_grow_with_the_tree(writing):
    at, sizes = writing(), []
    at.past(1.0)
    for nodes in (10, 500):
        while (number := len(at.tree.nodes)) < nodes:
            failure = f"ValueError: {number} " + "words " * 100
            at.past(None if number % 3 == 0 else 1 + 1 / number, 0, title=f"idea {number} " * 8, message=failure)
        sizes.append(len(at.prompt("improve", 0)))
    assert sizes[1] <= 1.5 * sizes[0]


def test_everything_fits_a_context_of_8000_tokens(writing):
    solver = Solver()

    def script(ask):
        fits = ask.tokens + ask.reply_tokens <= 8000
        return solver(ask) if fits else Answer("This model's maximum context length is 8000 tokens", 400)

    at = writing(script)
    at.past(None, code=CODE + "# a long comment\n" * 3000, message="trace\n" * 5000 + "KeyError: 'last'")
    assert at.write("debug", 0).failure is None and "KeyError: 'last'" in at.asks[-1].user


def test_an_unusable_reply_is_asked_again_once_and_both_are_charged(writing):
    replies = iter([f"<think>{fenced(CODE)}", fenced(CODE), "No.", "Still no."])
    at = writing(lambda ask: next(replies), input_price=1, output_price=1)
    assert at.write().code == CODE and "had no Python code" in at.asks[1].user
    assert at.write().failure.kind == "model" and len(at.asks) == 4
    assert all(call.cost > 0 for call in at.tree.calls)


def test_a_reply_that_was_paid_for_is_not_bought_again(writing):
    at = writing()
    first = at.write()
    assert at.writer.propose(at.tree.nodes[0], at.tree) == first and len(at.asks) == 1


def test_a_reflection_comes_from_the_review_model_and_a_merge_sees_both(writing):
    at = writing(review_model="openai/critic")
    at.past(1.0), at.past(2.0, code=CODE + "# the rival")
    assert "Change the number of trees" in at.prompt("improve", 0, idea=Idea(kind="rethink"))
    assert [(ask.kind, ask.body["model"]) for ask in at.asks] == [("reflect", "critic"), ("improve", "scripted")]
    assert "# the rival" in at.prompt("merge", 0, other=1)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({}, ["plan"] + ["step"] * 6),
        ({"max_code_steps": 2}, ["plan", "step", "step"]),
        ({"complexity_threshold": 4}, ["plan", "draft"]),
        ({"stepwise": False}, ["draft"]),
    ],
)
def test_only_a_hard_plan_is_written_in_steps(writing, options, kinds):
    plan = json.dumps({"plan": "Hard", "complexity": 4, "steps": list("abcdefghi")})
    at = writing(lambda ask: plan if ask.kind == "plan" else fenced(CODE), "automind", **options)
    assert at.write().failure is None and [ask.kind for ask in at.asks] == kinds


@pytest.mark.parametrize("tries", [1, 3])
def test_a_step_gets_its_tries(writing, tries):
    plan = json.dumps({"plan": "Hard", "complexity": 5, "steps": ["a", "b"]})
    broken = Failure(kind="error", message="KeyError: 1")
    at = writing(
        lambda ask: plan if ask.kind == "plan" else fenced(CODE), "automind", lambda *_: broken, code_step_tries=tries
    )
    assert "In step 1" in at.write().failure.message and len(at.asks) == 1 + tries


def test_tricks_are_tried_once_in_a_branch_and_demoted_when_they_fail(writing):
    at = writing(strategy="automind", trick_prob=1, stepwise=False)
    first, second, third = at.past(1.0), at.past(1.0), at.past(1.0)
    best = next(at.writer.ideas("improve", first, at.tree))
    assert f"A technique to try: {best.name}" in at.prompt("improve", 0, idea=best)
    at.finish(3, 0.9)
    assert next(at.writer.ideas("improve", first, at.tree)) != best == next(at.writer.ideas("improve", second, at.tree))
    at.past(1.1, 1, idea=best)
    assert next(at.writer.ideas("improve", third, at.tree)) not in (best, Idea())
    assert next(writing(strategy="automind", trick_prob=0).writer.ideas("improve", first, at.tree)) == Idea()


def test_a_user_can_override_a_prompt(writing, tmp_path):
    (tmp_path / "draft.j2").write_text("Beat {{ metric }} with a forest. {% include '_answer.j2' %}")
    assert "Beat rmse with a forest" in writing(lambda ask: fenced(CODE), prompts=tmp_path).prompt()


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [("drafts.j2", "", "Did you mean 'draft.j2'"), ("draft.j2", "{% if", "Line 1"), ("draft.j2", "{{ a }}", "'a' is")],
)
def test_a_mistake_in_a_prompt_is_named(writing, tmp_path, name, text, shown):
    (tmp_path / name).write_text(text)
    with pytest.raises(DsrayError, match=shown):
        writing(prompts=tmp_path).write()


def test_every_branch_is_shown_the_best_nodes_what_helped_and_what_did_not(writing):
    at = writing(strategy="auto")
    at.past(1.0, title="boosted trees"), at.past(0.8, 0, title="holiday flags"), at.past(0.9, 1, title="deeper trees")
    at.past(2.0), at.past(1.5, 3, title="a better ridge")
    prompt = at.prompt()
    assert "It began as: boosted trees\n  - Loss down 20.0%: holiday flags" in prompt and "as a whole" in prompt
    assert "deeper trees" in (setbacks := prompt.partition("brought nothing")[2].partition("\n#")[0])
    assert "a better ridge" not in setbacks
    assert "with a loss 25.0% below its parent's, and 87.5% above the best" in at.prompt("improve", 4)


def test_a_trick_that_the_code_has_is_not_offered(writing):
    at = writing(strategy="automind", trick_prob=1)
    plain, encoded = at.past(1.0), at.past(1.0, code=CODE + "from sklearn.preprocessing import TargetEncoder")
    for node, is_offered in ((plain, True), (encoded, False)):
        names = [idea.name for idea in at.writer.ideas("improve", node, at.tree)]
        assert ("Cross-fitted target means" in names) == is_offered


def test_a_steps_check_is_run_and_then_removed(writing):
    piece = "def helper():\n    return 1\n\n\ndef check(X, y, context):\n    helper()\n"
    replies = iter([json.dumps({"plan": "Hard.", "complexity": 5, "steps": ["a", "b"]}), fenced(piece), fenced(CODE)])
    tried = []
    at = writing(lambda ask: next(replies), "automind", lambda code, finished: tried.append(code))
    code = at.write().code
    assert "def check" in tried[0] and "def helper" in code and "def check" not in code


def test_error_analysis_names_each_cause_once_and_cuts_by_the_calendar():
    rows = make_rows(rows=2000).assign(day=pd.date_range("2020-01-01", periods=2000).astype(str))
    rows = rows.assign(**{f"copy{number}": rows.x + number for number in range(6)})
    task, _ = infer(rows, target="y", split="random")
    train, held = task.dataset.train, task.scored_rows
    misses = 3 * (train.x > 1) + 3 * (train.day.dt.day_name() == "Monday")
    lines = analyse_errors(task, held, (task.labels - misses.to_numpy())[held]).splitlines()
    assert sum("'x'" in line or "'copy" in line for line in lines) == 1
    assert any("the weekday of 'day' in Monday" in line and "too low" in line for line in lines[:2])


def test_the_facts_cover_the_test_the_folds_all_levels_and_repeats(tmp_path):
    rows = make_rows(rows=600).assign(day=pd.date_range("2020-01-01", periods=600).astype(str))
    task, _ = infer(write_task(tmp_path / "dated", rows.assign(colour=list("abcdefghij") * 60)))
    assert "The test has 40 rows. 'day' runs from 2021-07-14 to 2021-08-22 in the test" in describe_rows(task)
    assert "trains on 360 to 520 of the 560 rows, and is scored on 40 others" in describe_rows(task)
    assert all(repr(level) in describe_columns(task) for level in "abcdefghij")
    task, _ = infer(write_task(tmp_path / "twice", pd.concat([make_rows()] * 2).assign(id=range(480))))
    assert "45% of rows repeat another row's features, and 100% of test rows" in describe_rows(task)
