"""The lines of the journal."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from dsray.core.node import Call, Failure, Proposal, Record, Request, Score, Status

FORMAT_VERSION = 2  # of the whole run folder

StopReason = Literal[
    "time",
    "max_nodes",
    "max_cost",
    "model_error",
    "exhausted",
    "converged",
    "done",
    "interrupted",
    "disk_full",
    "error",
]


class Limits(Record):
    """Totals for the run, resumed parts included."""

    seconds: float | None = None
    nodes: int | None = None
    dollars: float | None = None


class Finding(Record):
    """One fact about the task, and what it was inferred from."""

    what: str
    value: str
    source: str


class TaskSummary(Record):
    name: str
    metric: str
    direction: Literal["maximize", "minimize"]
    folds: int
    serves_one_model: bool = False  # of each node, and not the average of its folds
    verified: bool = True  # False where scripts print their own scores
    scored: bool = True  # False for an analysis, whose nodes give answers and have no score
    fingerprint: str
    findings: tuple[Finding, ...]
    warnings: tuple[str, ...]
    written_by_model: bool = False  # its reader and its metric
    calls: tuple[Call, ...] = ()  # that were made to write them


class RunStarted(Record):
    type: Literal["run_started"] = "run_started"
    run_id: str
    strategy: str
    options: dict[str, JsonValue]
    task: TaskSummary
    limits: Limits
    versions: dict[str, str]


class RunResumed(Record):
    type: Literal["run_resumed"] = "run_resumed"
    limits: Limits
    options: dict[str, JsonValue] = Field(default_factory=dict)  # those that change


class WorkersReady(Record):
    """Written again whenever the pool grows or shrinks."""

    type: Literal["workers_ready"] = "workers_ready"
    workers: int  # those with a GPU included
    threads: int
    confined: bool
    gpu_workers: int = 0
    machines: int = 1


class Noticed(Record):
    """A warning, such as that a machine was lost."""

    type: Literal["noticed"] = "noticed"
    message: str


class Work(Record):
    """An event that a job brought about. The job ended at the entry's time."""

    node: int
    seconds: float = 0.0
    gpu_seconds: float = 0.0
    embed_seconds: float = 0.0  # the part of `seconds` that later folds are spared
    worker: int | None = None


class NodeRequested(Record):
    type: Literal["node_requested"] = "node_requested"
    node: int
    request: Request


class NodeProposed(Record):
    type: Literal["node_proposed"] = "node_proposed"
    node: int
    proposal: Proposal


class CallRecorded(Record):
    """Written before a call is sent, so that a kill can't lose its charge, and again when it ends."""

    type: Literal["call_recorded"] = "call_recorded"
    node: int
    call: Call


class ModelStopped(Record):
    type: Literal["model_stopped"] = "model_stopped"
    reason: Literal["max_cost", "model_error"]
    message: str


class NodeParked(Record):
    """A node waits, because its model can't be asked now. It is pending again after a resume."""

    type: Literal["node_parked"] = "node_parked"
    node: int


class NodeSampled(Work):
    type: Literal["node_sampled"] = "node_sampled"
    estimate: float


class ModelSaved(Work):
    """A job that trained a model."""

    model_bytes: int = 0  # 0 if it was not kept
    predict_seconds: float | None = None  # for 1,000 rows


class FoldScored(ModelSaved):
    type: Literal["fold_scored"] = "fold_scored"
    fold: int
    score: Score
    training_score: float | None = None  # on a sample of its training rows, where a model will be shown it


class NodeFinished(Work):
    """A node has ended. Its seconds are those that no scored fold accounts for."""

    type: Literal["node_finished"] = "node_finished"
    status: Status
    score: Score | None = None
    failure: Failure | None = None
    verdict: str = ""


class NodeBlended(Record):
    type: Literal["node_blended"] = "node_blended"
    node: int
    gain: float
    members: tuple[int, ...]  # of the running blend from now on


class NodeReviewed(Record):
    type: Literal["node_reviewed"] = "node_reviewed"
    node: int
    review: str
    rating: float | None = None
    accepted: bool | None = None


class Acted(Work):
    """One step of a conversation. The whole of it is in the node's steps.log."""

    type: Literal["acted"] = "acted"
    agent: str
    action: str  # a tool's name, or a word such as "answer"
    summary: str
    failed: bool = False


class NodeRefitted(ModelSaved):
    type: Literal["node_refitted"] = "node_refitted"


class BranchDropped(Record):
    type: Literal["branch_dropped"] = "branch_dropped"
    branch: int
    reason: str


class RunStopped(Record):
    type: Literal["run_stopped"] = "run_stopped"
    reason: StopReason
    winner: int | None
    score: float | None = None  # the winner's, where it was corrected for having been chosen among many


Event = (
    RunStarted
    | RunResumed
    | WorkersReady
    | Noticed
    | NodeRequested
    | NodeProposed
    | CallRecorded
    | ModelStopped
    | NodeParked
    | NodeSampled
    | FoldScored
    | NodeFinished
    | NodeBlended
    | NodeReviewed
    | Acted
    | NodeRefitted
    | BranchDropped
    | RunStopped
)


class JournalEntry(Record):
    """One line: an event, and when it happened."""

    version: int = FORMAT_VERSION
    time: float  # since the epoch
    elapsed: float  # of the run's own time, which stands still between a stop and a resume
    event: Annotated[Event, Field(discriminator="type")]
