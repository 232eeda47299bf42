"""A node, and the records that it is made of."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from dsray.core.code.space import Param, Space

Step = Literal["draft", "debug", "improve", "tune", "merge", "blend", "converse", "plan", "attempt", "check", "report"]
UNSCORED_STEPS = ("converse", "plan", "attempt", "check", "report")  # agents carry these out from start to end
Author = Literal["builtin", "model"]
Status = Literal["pending", "complete", "partial", "failed"]
FailureKind = Literal["error", "invalid", "timeout", "memory", "crash", "duplicate", "model"]
IdeaKind = Literal[
    "recipe",  # draft the named recipe
    "change",  # apply its named improvement or remedy
    "params",  # run the parent's code with other values
    "rows",  # run the parent's code on more rows
    "start",  # draft the user's named solution
    "free",  # the model chooses
    "trick",  # the model applies the named technique
    "rethink",  # the model first asks why the search has stalled
    "topic",  # an agent works on the named question or stage
]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Idea(Record):
    """What an operator offers to try, and what that is likely to cost."""

    kind: IdeaKind = "free"
    name: str = ""
    params: dict[str, Param] = {}  # for the kind `params`
    fold_seconds: float | None = None
    gpu: bool = False
    longer: bool = False  # it trains its parent's model for longer, or more often
    repeats: bool = False  # it can be tried again and again


class Request(Record):
    """What a policy wants done, and why."""

    step: Step
    parent: int | None = None
    other: int | None = None  # what a merge adds to its parent
    author: Author = "builtin"
    idea: Idea = Idea()
    stage: int | None = None  # its place in a staged run's plan
    rows: int | None = None  # to train on, if not all
    reason: str = ""


class Proposal(Record):
    """What an operator made of a request. The code itself is in the node's folder."""

    title: str
    plan: str = ""
    space: Space = {}
    params: dict[str, Param] = {}
    state: dict[str, JsonValue] = {}  # the operator's notes, for the node's children
    weights: dict[int, float] = {}  # a blend's members
    digest: str = ""  # equal for nodes that would run the same
    gpu: bool = False  # it runs on one, if there is one


class Call(Record):
    """One request to a model. Its prompt and reply are in the node's folder."""

    number: int
    purpose: str
    model: str
    sent: float  # since the epoch
    charged: float  # against the budget: the cost, or where that is unsure, the most that it could be
    cost: float | None = None  # None is unknown, which is not free
    input_tokens: int = 0
    output_tokens: int = 0
    seconds: float | None = None  # None while it is in flight, and for good if the run stopped then
    usable: bool = False


class Score(Record):
    """A metric's value, and the same as a distance from perfect, which is what the search compares."""

    value: float
    loss: float


class Failure(Record):
    kind: FailureKind
    message: str

    @property
    def summary(self) -> str:
        """The last line: a traceback ends with its exception."""
        return (self.message.strip().splitlines() or [self.kind])[-1][:300]


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    branch: int | None  # the id of the draft that it descends from; a blend has none
    request: Request
    started: float  # since the epoch
    proposal: Proposal | None = None
    folds: dict[int, Score] = field(default_factory=dict)
    fold_times: tuple[float, ...] = ()  # in the order of `folds`
    training_score: float | None = None  # on a sample of the first fold's training rows
    seconds: float = 0.0
    gpu_seconds: float = 0.0
    embed_seconds: float = 0.0
    status: Status = "pending"
    score: Score | None = None  # over all folds: only a complete node has one
    failure: Failure | None = None
    verdict: str = ""  # why a partial node got no more folds
    refitted: bool = False
    ended: float | None = None
    by_model: bool = False  # a model wrote its code, or that of an ancestor
    calls: dict[int, Call] = field(default_factory=dict)
    review: str | None = None
    rating: float | None = None  # a reviewer's, from 1 to 5
    accepted: bool | None = None  # by a reviewer, or by a known answer
    estimate: float | None = None  # seconds for a fold, from a run on a sample
    model_bytes: dict[int | None, int] = field(default_factory=dict)  # by fold. None is the refit.
    predict_seconds: float | None = None  # for 1,000 rows, by one of its models
    gain: float = 0.0  # the share by which it lowered the blend's loss when it finished

    @property
    def step(self) -> Step:
        return self.request.step

    @property
    def is_scored(self) -> bool:
        return self.step not in UNSCORED_STEPS

    @property
    def parent(self) -> int | None:
        return self.request.parent

    @property
    def gpu(self) -> bool:
        return self.proposal is not None and self.proposal.gpu

    @property
    def works(self) -> bool:
        return self.status in ("complete", "partial")

    @property
    def fold_seconds(self) -> float | None:
        """The seconds for a fold, as measured or else as estimated."""
        if not self.folds:
            return self.estimate or self.request.idea.fold_seconds
        return (self.seconds - self.embed_seconds) / (len(self.folds) + self.refitted)

    @property
    def cost(self) -> float:
        return sum((call.cost or 0.0 for call in self.calls.values()), 0.0)

    @property
    def name(self) -> str:
        title = self.proposal.title if self.proposal else self.request.idea.name or "no code"
        return f"{self.id:03d} {self.step}: {title}"
