"""Runs a model's members on a Ray cluster, confined as they were in the search."""

import contextlib
import itertools
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.code.needs import Needs, package_name
from dsray.core.errors import DsrayError
from dsray.core.jobs import JobResult, PredictJob
from dsray.core.options import parse_options
from dsray.core.splits import Splitter
from dsray.core.utils.strings import last_line
from dsray.core.utils.threads import in_background
from dsray.predictor.card import ModelCard, member_file
from dsray.predictor.versions import installed
from dsray.workers.local_ray import open_cluster
from dsray.workers.pool import RayPool

_PART_SECONDS = 3600.0


class ClusterRunner:
    """Each machine gets the members once. A part whose worker is lost is predicted again elsewhere."""

    def __init__(self, pool: RayPool, card: ModelCard) -> None:
        self._pool, self._card = pool, card
        self._models = list(card.mixture.models())
        self._numbers = itertools.count()

    def ahead(self) -> int:
        return 2 * self._pool.workers()

    def start(self, features: pd.DataFrame) -> Future[np.ndarray]:
        card, number = self._card, next(self._numbers)
        job = PredictJob(
            name=f"part-{number}",
            code="",
            needs=Needs(pretrained=tuple(card.pretrained), packages=tuple(map(package_name, card.packages))),
            time_limit=_PART_SECONDS,
            most_bytes=len(self._models) * len(features) * card.task.kind.most_bytes_per_row(),
            models=list(map(member_file, self._models)),
            rows=features,
        )
        return in_background(self._mixed, self._pool.submit(job, number), len(features))

    def _mixed(self, job: Future[JobResult], rows: int) -> np.ndarray:
        spec, result = self._card.task, job.result()
        if result.failure:
            raise DsrayError(f"The model failed on the cluster: {last_line(result.failure[1])}. Leave out --address.")
        size = rows * spec.kind.most_bytes_per_row()
        outputs = {model: result.output[place * size : (place + 1) * size] for place, model in enumerate(self._models)}
        return self._card.adjustment.apply(self._card.mix(outputs, rows))


@contextlib.contextmanager
def open_cluster_runner(address: str, members: Path, card: ModelCard) -> Iterator[ClusterRunner]:
    options = parse_options({"address": address, "gpus": 0, "allow_packages": card.packages})
    files = {name: members / name for name in map(member_file, card.mixture.models())}
    libraries = {name: installed(name) or "" for saved in card.versions.values() for name in saved if name != "python"}
    no_rows = card.task.dataset(pd.DataFrame(), pd.DataFrame(), Splitter())
    with (
        contextlib.closing(open_cluster(options)) as cluster,
        contextlib.closing(RayPool(cluster, no_rows, (), files, {} if cluster.private else libraries)) as pool,
    ):
        yield ClusterRunner(pool, card)
