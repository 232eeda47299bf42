"""The jobs that are queued, running or being scored."""

from collections import Counter
from collections.abc import KeysView

from dsray.core.jobs import Job


class OpenJobs:
    """Jobs by their node and stage. No question to it reads them all, since there may be thousands."""

    def __init__(self) -> None:
        self.by_gpu = Counter[bool]()  # how many ask for one, and how many don't
        self._by_node: dict[int, dict[str, Job]] = {}

    def __len__(self) -> int:
        return self.by_gpu.total()

    @property
    def nodes(self) -> KeysView[int]:
        return self._by_node.keys()

    def stages(self, node: int) -> list[str]:
        return list(self._by_node.get(node, ()))

    def get(self, node: int, stage: str) -> Job | None:
        return self._by_node.get(node, {}).get(stage)

    def add(self, node: int, stage: str, job: Job) -> None:
        self._by_node.setdefault(node, {})[stage] = job
        self.by_gpu[job.needs.gpu] += 1

    def pop(self, node: int, stage: str) -> Job | None:
        if job := self._by_node.get(node, {}).pop(stage, None):
            self.by_gpu[job.needs.gpu] -= 1
            if not self._by_node[node]:
                del self._by_node[node]
        return job
