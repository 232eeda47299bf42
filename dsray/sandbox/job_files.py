"""The files through which an actor and a job talk. The warm process between them opens none."""

from dataclasses import dataclass
from pathlib import Path

DATED = "dated"  # the folder, beside the data set, of the side tables that have times


@dataclass(frozen=True)
class WorkerSettings:
    workspace: str  # the name of this run's folder in each machine's temporary folder
    threads: int
    memory: int
    gpus: float
    confine: bool
    hub: dict[str, str]  # where weights come from and go, if not as the machine is set up
    pip: dict[str, str]  # likewise for packages
    allow_packages: tuple[str, ...]
    log_size: int
    network: bool
    fresh_interpreter: bool
    keep_workspace: bool
    keep_workspace_on_failure: bool
    hidden: tuple[Path, ...]  # never readable, even where they lie among the installed software
    in_place: tuple[Path, ...] = ()  # the inputs of scripts that are not copied


@dataclass(frozen=True)
class JobSetup:
    """Plain values, which a process can read without importing NumPy."""

    settings: WorkerSettings
    dataset: Path
    files: Path  # what candidates may read of the task
    deadline: float  # on this machine's monotonic clock
    readable: list[Path] | None  # None where there is no Landlock
    gpu: bool
    embeddings: Path | None  # the output of this candidate's EmbedJob
    packages: list[Path]  # the folders of those that it declares
    gpu_ids: tuple[str, ...] = ()
    loopback: bool = False


@dataclass(frozen=True)
class JobFolder:
    """A job's files. Only `scratch` is within its reach, so it opens the others before it is confined."""

    path: Path

    @property
    def setup(self) -> Path:
        return self.path / "setup.pickle"

    @property
    def job(self) -> Path:
        return self.path / "job.pickle"

    @property
    def output(self) -> Path:
        return self.path / "output"

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def timing(self) -> Path:
        return self.path / "timing"

    @property
    def error(self) -> Path:
        """The kind of failure on the first line, and then its message."""
        return self.path / "error"

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"
