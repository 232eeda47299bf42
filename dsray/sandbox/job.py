"""The job's own process: open its files, confine itself, and only then load the libraries and the candidate."""

import contextlib
import os
import pickle
import sys
from pathlib import Path
from typing import NoReturn

from dsray.sandbox.confinement.isolation import isolate
from dsray.sandbox.job_files import DATED, JobFolder, JobSetup
from dsray.sandbox.mapped import load_mapped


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
        settings = setup.settings
        isolate(
            folder.scratch, setup.readable, namespaces, settings.memory, settings.network, setup.gpu, setup.loopback
        )
        if setup.gpu_ids:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(setup.gpu_ids)
        from dsray.sandbox.candidate import Outputs, call_candidate
        from dsray.sandbox.confinement.shared_memory import share_without_files
        from dsray.sandbox.side_rows import SIDE_ROWS

        job, dataset = pickle.load(inputs[0]), load_mapped(inputs[1])
        for file in inputs:
            file.close()
        SIDE_ROWS.open(dataset.dated if dated else (), dated)
        if setup.readable is not None and not namespaces and "torch" in job.code:
            share_without_files()
        call_candidate(job, setup, dataset, folder.scratch, Outputs(output, errors, model, timing))
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    run_job(JobFolder(Path(sys.argv[1])), namespaces=sys.argv[2] == "True")
