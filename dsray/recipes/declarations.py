"""What a recipe says of itself: when it suits, what it costs, and how it can be improved or repaired."""

import re
from collections.abc import Callable
from dataclasses import KW_ONLY, field
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ConfigDict, JsonValue, NonNegativeFloat, PositiveFloat
from pydantic.dataclasses import dataclass

from dsray.core.code.space import Param
from dsray.core.node import Failure, FailureKind
from dsray.recipes.profile import Profile

_NO_OTHER_KEYS = ConfigDict(extra="forbid")
_MAY_BE_EMPTY = BeforeValidator(lambda changes: changes or [])
_ONLY_SUITABLE = AfterValidator(lambda changes: [change for change in changes if change.when])


@dataclass(frozen=True, config=_NO_OTHER_KEYS)
class Change:
    """An improvement: new values for the code's constants (`settings`) or for its SPACE (`params`)."""

    name: str
    plan: str = ""
    settings: dict[str, JsonValue] = field(default_factory=dict)
    params: dict[str, Param] = field(default_factory=dict)
    _: KW_ONLY
    when: bool = True  # whether it suits the data
    slowdown: PositiveFloat = 1.0  # its time, as a multiple of its parent's
    once: NonNegativeFloat = 0.0  # seconds that all folds share, as for imports and embeddings
    longer: bool = False  # it trains the same model for longer, or more often
    repeats: bool = False  # it can be tried again and again. Each time, its settings are given the node's number.


@dataclass(frozen=True, kw_only=True, config=_NO_OTHER_KEYS)
class Remedy(Change):
    """A change to try after one of these `kinds` of failure, if the error's last line matches `match`."""

    kinds: tuple[FailureKind, ...]
    match: str = ""

    def __post_init__(self) -> None:
        re.compile(self.match)  # so that a mistake shows before the run

    def treats(self, failure: Failure) -> bool:
        return failure.kind in self.kinds and re.search(self.match, failure.summary) is not None


@dataclass(frozen=True, kw_only=True, config=_NO_OTHER_KEYS)
class Recipe(Change):
    """A draft, with the changes that may follow it."""

    gain: PositiveFloat = 1.0  # what it is expected to bring on this data, relative to the others
    seconds: PositiveFloat | None = None  # for a fold, on one core
    joint: bool = False  # one model learns all targets, so `seconds` is not for each
    forecasts: bool = False  # it is made for series, so on them it goes before the recipes for tables
    alone: bool = False  # where it suits the data, no other recipe is drafted
    most_share: PositiveFloat | None = None  # `all` skips it if it would take more than this share of the run
    extra: str | None = None  # the extra of dsray that it needs
    improvements: Annotated[list[Change], _MAY_BE_EMPTY, _ONLY_SUITABLE] = field(default_factory=list)
    remedies: Annotated[list[Remedy], _MAY_BE_EMPTY, _ONLY_SUITABLE] = field(default_factory=list)


def recipe(function: Callable[[Profile], Recipe]) -> Callable[[Profile], Recipe]:
    """Mark a function as the declaration of a recipe, whose code is the module's `fit`."""
    return function
