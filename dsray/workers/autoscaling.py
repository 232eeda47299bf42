"""Asks Ray's autoscaler for more machines.

The demand is a set of empty tasks that wait for resources. Unlike `request_resources`, it ends with the driver, so
a killed run keeps no machine alive, and it doesn't overwrite what others have asked for.
"""

from typing import Any

from dsray.core.jobs import Device
from dsray.workers.cluster import Cluster


class Demand:
    def __init__(self, cluster: Cluster, device: Device) -> None:
        self._cluster, options = cluster, cluster.options
        self._shape: dict[str, float] = {"num_gpus": options.gpus_per_worker or 1, "num_cpus": 0}
        if device == "cpu":
            self._shape = {"num_cpus": options.threads or 1} | ({"memory": options.memory} if options.memory else {})
        self._waiting: list[Any] = []
        self._task: Any = None

    def ask_for(self, workers: int) -> None:
        """Ask for this many workers, beyond those that there are."""
        if not (workers or self._waiting):
            return
        with self._cluster.ray() as ray:
            self._task = self._task or ray.remote(max_retries=0, **self._shape)(lambda: None)
            if self._waiting:
                self._waiting = ray.wait(self._waiting, num_returns=len(self._waiting), timeout=0)[1]
            while len(self._waiting) > workers:
                ray.cancel(self._waiting.pop())
            self._waiting += [self._task.remote() for _ in range(workers - len(self._waiting))]
