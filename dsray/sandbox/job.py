"""The job's own process: open its files, confine itself, and only then load the libraries and the candidate."""

import contextlib
import os
import pickle
import sys
from pathlib import Path
from typing import NoReturn

from dsray.sandbox.confinement.isolation import isolate
from dsray.sandbox.job_files import DATED, JobFolder, JobSetup


def run_job(folder: JobFolder, namespaces: bool) -> NoReturn:
    setup: JobSetup = pickle.loads(folder.setup.read_bytes())
    with (
        folder.output.open("wb") as output,
        folder.error.open("wb") as errors,
        folder.model.open("wb") as model,
        folder.timing.open("wb") as timing,
    ):
        inputs = [folder.job.open("rb"), setup.dataset.open("rb")]
        # Opened now, since the job can't open them: they hold each row's future too.
        dated = {path.stem: path.open("rb") for path in setup.dataset.parent.glob(f"{DATED}/*.arrow")}
        isolate(folder.scratch, setup.readable, namespaces, setup.settings.memory, setup.settings.network, setup.gpu)
        from dsray.sandbox.candidate import Outputs, call_candidate
        from dsray.sandbox.side_rows import SIDE_ROWS

        job, dataset = map(pickle.load, inputs)
        for file in inputs:
            file.close()
        SIDE_ROWS.open(dataset.dated if dated else (), dated)
        call_candidate(job, setup, dataset, folder.scratch, Outputs(output, errors, model, timing))
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    run_job(JobFolder(Path(sys.argv[1])), namespaces=sys.argv[2] == "True")
