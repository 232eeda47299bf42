"""Large tables and many workers. Whole runs here have simulated workers, on the real engine."""

import json

from simulated_workers import SimulatedWorker, simulated, write_recipes
from sleepers import write_task
from support import Story, entries_of, tree_of

import dsray
from dsray.core.code.space import read_space
from dsray.core.interfaces import Capacity
from dsray.core.jobs import JobResult
from dsray.core.node import Request
from dsray.policies.samples import GrowingSamples, SampleSizes
from dsray.tuning.params import suggest_near_best
from dsray.tuning.studies import recent


class Improves:
    def decide(self, tree, capacity):
        return Request(step="improve", parent=tree.leader.id) if tree.leader else Request(step="draft")


def test_good_branches_get_more_rows_as_far_as_time_and_memory_allow():
    story, policy = Story(), GrowingSamples(Improves(), SampleSizes(10**7, 10**5, 10**6, 0))
    assert policy.decide(story.tree, Capacity()).rows == 25_000
    for loss in (1.0, 1.5, 1.005, 1.6):
        story.finish(story.request(Request(step="draft", rows=10**5)), loss, seconds=1)
    assert policy.decide(story.tree, Capacity(fold_seconds=3.5)).rows == 300_000
    assert policy.decide(story.tree, Capacity(fold_seconds=1.5)).idea.kind != "rows"
    requests = []
    while (request := policy.decide(story.tree, Capacity())).idea.kind == "rows":
        requests.append((request.parent, request.rows))
        story.finish(story.request(request), 0.99 - len(requests) / 100 if len(requests) < 3 else 2, seconds=4)
    assert requests == [(0, 400_000), (4, 10**6), (2, 400_000)]
    assert (request.parent, request.rows) == (5, 10**6), "a change is compared with its parent on as many rows"


def test_studies_keep_results_however_many_nodes_are_pending_and_batches_stay_near_the_best():
    story, space = (
        Story(),
        read_space("SPACE = {'a': {'low': 1e-3, 'high': 1e3, 'log': True}, 'n': {'low': 0, 'high': 99}}"),
    )
    for number in range(30):
        story.add(1 + number, 0 if number else None, space=space, params={"a": 1.0 + number, "n": 50 + number})
    for _ in range(1000):
        story.request(Request(step="tune", parent=0), space=space, params={"a": 1.0, "n": 0})
    assert sum(node.works for node in recent(story.tree.branch(0), story.tree)) == 30
    batch = suggest_near_best(story.tree.leader, story.tree, 0, 40)
    assert len(batch) == 40 and all(0.5 < one["a"] < 8 and 47 <= one["n"] <= 56 for one in batch)


def run(folder, workers, **options):
    with simulated(workers, 0.05):
        agent = dsray.Agent(out=folder / "run", recipes=write_recipes(folder), mlflow=False, quiet=True, **options)
        return agent.run(write_task(folder / "task"))


def test_many_workers_share_decisions_and_still_build_on_results(tmp_path):
    result = run(tmp_path, 64, max_nodes=250, folds=2)
    tree = tree_of(result.folder)
    assert 249 <= tree.finished <= 250 and not any(node.failure for node in tree.nodes)
    assert sum("drawn near" in node.request.reason for node in tree.nodes) > 100
    assert (
        max(len(list(tree.lineage(node))) for node in tree.nodes if node.works) > 2
        and result.score < 0.8 * tree.nodes[0].score.value
    )


def test_only_the_models_of_nodes_that_go_on_are_fetched_and_a_lost_one_is_trained_again(tmp_path, monkeypatch):
    fetched, plain = [], SimulatedWorker._run

    def leave_model(worker, method, job, *_):
        def fetch():
            fetched.append(int(job.name.split("-")[1]))
            if len(fetched) == 1:
                raise ConnectionError
            return b"model"

        return JobResult(0.05, output=plain(worker, job).output, model_bytes=5), fetch

    monkeypatch.setattr(SimulatedWorker, "call_apart", leave_model)
    tree = tree_of(run(tmp_path, 1, max_nodes=30, folds=2).folder)
    lost = {node.id for node in tree.nodes if node.status == "partial"}
    assert len(lost) > 5 and not lost & set(fetched[1:]) and tree.nodes[fetched[0]].works
    assert all(file.read_bytes() == b"model" for file in tmp_path.glob("run/model/members/*"))


def test_a_table_past_the_memory_trains_on_what_fits_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("dsray.policies.samples._FEWEST_FIRST", 10)
    monkeypatch.setattr("dsray.policies.samples._BYTES_FOR_A_CELL", 10**8)
    trained, plain = [], SimulatedWorker._run
    monkeypatch.setattr(SimulatedWorker, "_run", lambda one, job: trained.append(job) or plain(one, job))
    folder = run(tmp_path, 2, max_nodes=3, folds="holdout").folder
    assert {len(job.labels) for job in trained if hasattr(job, "labels")} == {97}
    assert "about 97 of the 320 training rows" in entries_of(folder, "noticed")[0].event.message
    assert json.loads(next(folder.glob("model/training/node-*.json")).read_text())["rows"] == 97
