"""A candidate's SPACE: the numbers that Optuna may tune, read without running the code."""

import ast
import contextlib
import functools
import hashlib
import math
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from dsray.core.code.source import assigned, defined_names, edited, end_of, literal, parse_shared, start_of

Param = bool | int | float | str | None

_FORM = 'An entry is {"low": 1, "high": 9}, which may have "log", or {"choices": [...]}. Both may have "default"'


class InvalidCandidate(ValueError):
    """The code breaks the contract in a way that shows before it runs."""


class Dimension(BaseModel):
    """One entry of a SPACE: `choices`, or a range from `low` to `high`, of whole numbers if both ends are."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    low: int | float = 0
    high: int | float = 0
    log: bool = False
    choices: tuple[Param, ...] = ()
    default: Param = None

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def holds(self, value: Param) -> bool:
        if self.choices:
            return value in self.choices
        if not isinstance(value, int if self.whole else int | float):
            return False
        return self.low <= value <= self.high

    @property
    def start(self) -> Param:
        """The default, or else the first choice or the middle of the range."""
        if self.default is not None or ("default" in self.model_fields_set and None in self.choices):
            return self.default
        if self.choices:
            return self.choices[0]
        middle = math.sqrt(self.low * self.high) if self.log else (self.low + self.high) / 2
        return round(middle) if self.whole else middle

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.choices and self.low >= self.high:
            raise ValueError("give `choices`, or a `low` that is below `high`")
        if self.log and self.low <= 0:
            raise ValueError("a `log` range must start above 0")
        if self.default is not None and not self.holds(self.default):
            raise ValueError("`default` is not among the allowed values")
        return self


Space = dict[str, Dimension]
_SPACE = TypeAdapter(Space)


def read_space(code: str) -> Space:
    try:
        statements = parse_shared(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InvalidCandidate(f"{type(error).__name__}: {error}") from None
    return {} if (value := assigned(statements, "SPACE")) is None else _validate(value)


def with_defaults(code: str, params: Mapping[str, Param]) -> str:
    """Return the code with these values as the defaults in its SPACE, which must be valid."""
    space, edits = assigned(parse_shared(code).body, "SPACE"), []
    if not isinstance(space, ast.Dict):
        return code
    for name, entry in zip(space.keys, space.values, strict=True):
        assert name is not None and isinstance(entry, ast.Dict)
        value = params[ast.literal_eval(name)]
        if value == Dimension.model_validate(ast.literal_eval(entry)).start:
            continue
        fields = {ast.literal_eval(key): part for key, part in zip(entry.keys, entry.values, strict=True) if key}
        if "default" in fields:
            edits.append((start_of(fields["default"]), end_of(fields["default"]), literal(value)))
        else:
            line, column = end_of(entry.values[-1])
            edits.append(((line, column), (line, column), f', "default": {literal(value)}'))
    return edited(code, edits)


def starting_at(space: Space, params: Mapping[str, Param]) -> Space:
    """Return the SPACE of the code that `with_defaults` gives."""
    return {
        n: one if one.start == params[n] else one.model_copy(update={"default": params[n]}) for n, one in space.items()
    }


def ranges_of(space: Space) -> dict[str, tuple[object, ...]]:
    """Return what a SPACE allows, whatever its defaults."""
    return {name: (one.low, one.high, one.log, one.choices) for name, one in space.items()}


def complete_params(space: Space, given: Mapping[str, Param]) -> dict[str, Param]:
    """Return a value for each dimension: the given one where it is allowed, or else the default."""
    return {name: given[name] if name in given and d.holds(given[name]) else d.start for name, d in space.items()}


def digest_of(code: str, params: Mapping[str, Param]) -> str:
    """Hash the code and its params. Comments, layout and the defaults in its SPACE make no difference."""
    return hashlib.sha256(f"{_fingerprint(code)}{sorted(params.items())}".encode(errors="replace")).hexdigest()[:24]


@functools.lru_cache(256)
def _fingerprint(code: str) -> str:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        statements = (one for one in parse_shared(code).body if defined_names(one) != {"SPACE"})
        code = "".join(map(ast.dump, statements)) + repr(ranges_of(read_space(code)))
    return hashlib.sha256(code.encode(errors="replace")).hexdigest()


def _validate(value: ast.expr) -> Space:
    try:
        return _SPACE.validate_python(ast.literal_eval(value))
    except ValidationError as error:
        fault = error.errors()[0]
        where = "".join(f"[{part!r}]" for part in fault["loc"][:2])
        raise InvalidCandidate(f"SPACE{where} is invalid: {fault['msg']}. {_FORM}") from None
    except (ValueError, TypeError):
        raise InvalidCandidate("SPACE must be a literal dict: no names, calls or arithmetic") from None
