import json

import pytest
from support import Story

from dsray import DsrayError
from dsray.core import events
from dsray.core.node import Request, Score
from dsray.core.options import Options
from dsray.journal.journal import Journal, JournalReader
from dsray.runs.limits import first_limits, resumed_limits

ENTRY = events.JournalEntry(time=1, elapsed=2, event=events.BranchDropped(branch=0, reason="why"))


def test_a_torn_last_line_is_cut_off(tmp_path):
    path = tmp_path / "journal.jsonl"
    path.write_text(ENTRY.model_dump_json() + "\n" + ENTRY.model_dump_json()[:30])
    journal = Journal(path)
    assert journal.length == len(ENTRY.model_dump_json()) + 1
    journal.append(ENTRY)
    journal.close()
    assert JournalReader(path).read() == [ENTRY, ENTRY]


def test_there_is_one_writer(tmp_path):
    first = Journal(tmp_path / "journal.jsonl")
    with pytest.raises(DsrayError, match="in use"):
        Journal(tmp_path / "journal.jsonl")
    first.close()


@pytest.mark.parametrize(
    ("line", "message"), [("not json", "Line 2 .* is damaged"), (json.dumps({"version": 99}), "Upgrade dsray")]
)
def test_a_line_that_cannot_be_read_is_reported_and_kept(tmp_path, line, message):
    path = tmp_path / "journal.jsonl"
    path.write_text(content := f"{ENTRY.model_dump_json()}\n{line}\n")
    with pytest.raises(DsrayError, match=message):
        Journal(path)
    assert path.read_text() == content


def test_a_partial_node_is_compared_on_the_fold_that_it_ran():
    story = Story()
    leader, partial = story.request(Request(step="draft")), story.request(Request(step="draft"))
    for node, fold, loss in ((leader, 0, 1.0), (leader, 1, 9.0), (partial, 0, 2.0)):
        story.record(events.FoldScored(node=node, fold=fold, score=Score(value=loss, loss=loss)))
    story.record(events.NodeFinished(node=leader, status="complete", score=Score(value=5, loss=5)))
    story.record(events.NodeFinished(node=partial, status="partial"))
    assert story.tree.best.id == leader
    assert story.tree.relative_loss(story.tree.nodes[partial]) == pytest.approx(2)


def test_the_default_time_applies_only_without_limits():
    assert first_limits(Options(default_time="2m")) == events.Limits(seconds=120)
    assert first_limits(Options(max_nodes=3)) == events.Limits(nodes=3)


@pytest.mark.parametrize(
    ("limits", "reason", "extra", "expected"),
    [
        ({"seconds": 60}, "interrupted", (None, None), {"seconds": 60}),
        ({"seconds": 60}, "interrupted", (10, None), {"seconds": 70}),
        ({"seconds": 21}, "time", (10, None), {"seconds": 30}),
        ({"seconds": 21}, "time", (None, 5), {"nodes": 7}),
        ({"nodes": 2}, "max_nodes", (10, None), {"seconds": 30}),
        ({"nodes": 4, "seconds": 60}, "interrupted", (None, 5), {"nodes": 9, "seconds": 60}),
    ],
)
def test_limits_given_to_resume_are_extra(limits, reason, extra, expected):
    story = Story(**limits)
    story.add(1.0), story.add(2.0)
    story.record(events.RunStopped(reason=reason, winner=0), elapsed=20)
    assert resumed_limits(story.tree, events.Limits(seconds=extra[0], nodes=extra[1])) == events.Limits(**expected)
