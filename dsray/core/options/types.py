"""The kinds of value that options take."""

import os
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from dsray.core.utils.units import parse_duration


def listed(value: object) -> object:
    if isinstance(value, os.PathLike) or callable(value):
        return [value]
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
ReasoningEffort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ReplyTokens = Annotated[int, Field(ge=16)]
ContextTokens = Annotated[int, Field(ge=2000)]
Count = Annotated[int, Field(ge=1)]
Name = Annotated[str, BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)]
Names = Annotated[tuple[Name, ...], BeforeValidator(listed)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


def _requirements(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[A-Za-z0-9][\w.-]*(\[[\w,-]+\])?([<>=~]=?[\w.*]+)?", name) for name in names):
        raise ValueError("give packages by name, with or without a version, as in holidays==0.60")
    return names


Requirements = Annotated[Names, AfterValidator(_requirements)]


def _machines(names: tuple[str, ...]) -> tuple[str, ...]:
    if not all(re.fullmatch(r"[^/]+(/[1-9]\d*)?", name) for name in names):
        raise ValueError("give each machine's address or id, with or without a number of cores, as in 10.0.0.5/8")
    return names


Machines = Annotated[Names, AfterValidator(_machines)]
