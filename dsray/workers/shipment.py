"""Sends a run's data to each machine, through Ray's object store."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dsray.problems.dataset import Dataset
from dsray.sandbox.job_files import DATED
from dsray.sandbox.mapped import parts_of
from dsray.sandbox.transfer import batches
from dsray.workers.cluster import Cluster
from dsray.workers.remote import Remote, store
from dsray.workers.worker import DATA_COPIED, DATASET, FILES


class Shipment:
    """On a cluster, the tables are put in the store once, and every machine fetches them from there.

    The other files can be far larger than the store, so they pass through it a batch at a time.
    """

    def __init__(self, cluster: Cluster, dataset: Dataset | None, files: Mapping[str, Path]) -> None:
        self._cluster, self._dataset = cluster, dataset
        self._files = {name if name.startswith(f"{DATED}/") else f"{FILES}/{name}": files[name] for name in files}
        self._storing = threading.Lock()
        self._stored: list[Any] = []

    def send(self, remote: Remote) -> None:
        for batch in self._tables():
            remote.call_stored("receive", batch)
        for files in batches(self._files):
            remote.call("receive", files)
        remote.call("receive", [(DATA_COPIED, 0, b"")])

    def _tables(self) -> Iterable[Any]:
        def put() -> Iterator[Any]:
            content = parts_of(self._dataset and self._dataset.narrowed())
            return (store(self._cluster, batch) for batch in batches({DATASET: content}))

        if self._cluster.private:  # no other machine will come, so the store need keep nothing
            return put()
        with self._storing:
            self._stored = self._stored or list(put())
        return self._stored
