"""A run on a real Ray cluster whose machines come, go and fall silent. cluster_faults.py has the long version."""

from cluster_support import SLEEP, Trial, eventually, is_tidy, need_machines
from machines import QUICK_VERDICTS, Network
from support import entries_of, result_of


def test_a_run_outlasts_its_machines_and_its_driver(tmp_path):
    need_machines()
    trial = Trial(tmp_path)
    with Network([tmp_path], QUICK_VERDICTS) as network:
        head = network.head()
        trial.run(head, "--address", network.address, "--time", "1h")
        first = network.worker()
        trial.scores(1, worker=0)
        second = network.worker()
        trial.scores(1, worker=1)

        trial.until(lambda: first.processes(SLEEP))
        first.set_link(up=False)
        trial.notices(f"{first.address} has left")
        first.kill()

        trial.until(lambda: second.processes(SLEEP))
        second.processes("ray::Actor")[0].kill()
        trial.scores(worker=1)
        assert [event.machines for event in trial.events("workers_ready")] == [1, 2, 1]

        trial.until(lambda: second.processes(SLEEP))
        trial.driver.kill()
        trial.wait()
        eventually(lambda: is_tidy(second))

        before = entries_of(trial.out)
        trial.resume(head, "--address", "auto").scores()
        trial.stop()
        eventually(lambda: is_tidy(second))
    assert entries_of(trial.out)[: len(before)] == before and result_of(trial.out)["stop_reason"] == "interrupted"
