"""A kernel's own process: confine itself, then serve Jupyter's protocol on sockets in its folder."""

import json
import os
import pickle
import random
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dsray.sandbox.confinement.isolation import isolate

HOME = ".home"


@dataclass(frozen=True)
class KernelSetup:
    scratch: Path
    shared: Path  # the files that all of a run's kernels may read
    connection: dict[str, str | int]
    readable: list[Path] | None  # None where there is no Landlock
    memory: int
    network: bool


def serve(order_file: Path, namespaces: bool) -> None:
    setup: KernelSetup = pickle.loads(order_file.read_bytes())
    isolate(setup.scratch, setup.readable, namespaces, setup.memory, setup.network)
    import numpy
    import pandas
    from ipykernel.kernelapp import IPKernelApp

    from dsray.sandbox.kernels import preloading

    home = setup.scratch / HOME
    os.environ["HOME"] = os.environ["TMPDIR"] = os.environ["MPLCONFIGDIR"] = tempfile.tempdir = str(home)
    preloading.use(setup.shared, home)
    (connection := home / "connection.json").write_text(json.dumps(setup.connection))
    sys.argv = ["ipykernel"]
    app: Any = IPKernelApp.instance()
    app.initialize(["-f", str(connection), "--HistoryManager.enabled=False", "--InteractiveShell.xmode=Plain"])
    app.shell.system = app.shell.system_raw  # `!ls` would otherwise need a terminal device

    # By default pandas takes this for a terminal of 80 characters, and leaves out the middle columns.
    pandas.set_option("display.max_columns", 60, "display.width", 200)

    def seed() -> None:
        """Seed the global generators, so that a replay gives the state that was lost."""
        app.shell.events.unregister("pre_execute", seed)
        random.seed(0)
        numpy.random.seed(0)

    app.shell.events.register("pre_execute", seed)
    app.start()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), sys.argv[2] == "True")
