"""The process that owns a local Ray: `python -m dsray.workers.head WORK_FOLDER RAY_FOLDER CPUS GPUS`.

When its standard input closes, as it does however the driver ends, it kills all that Ray started
and removes both folders.
"""

import os
import select
import shutil
import signal
import sys
from pathlib import Path

from dsray.core.utils.garbage import collect_seldom
from dsray.sandbox.reaper import adopt_orphans, kill_descendants
from dsray.workers.ray_internals import skip_unused_processes

ADDRESS_FILE = "address"


def _serve(work: Path, ray_folder: Path, cpus: int, gpus: int) -> None:
    skip_unused_processes()
    import ray

    started = ray.init(
        address="local",
        num_cpus=cpus,
        num_gpus=gpus,
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=str(ray_folder),
    )
    partial = work / "address.partial"
    partial.write_text(started.address_info["gcs_address"])  # type: ignore[attr-defined]
    partial.replace(work / ADDRESS_FILE)
    while True:
        signal.pause()


def main(work: Path, ray_folder: Path, cpus: int, gpus: int) -> None:
    adopt_orphans()
    if (server := os.fork()) == 0:
        _serve(work, ray_folder, cpus, gpus)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the driver decides when to stop, and this process cleans up
    while not select.select([sys.stdin], [], [], 0.2)[0]:
        if os.waitpid(-1, os.WNOHANG)[0] == server:
            break
    kill_descendants()
    for folder in (work, ray_folder):
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    collect_seldom()
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
