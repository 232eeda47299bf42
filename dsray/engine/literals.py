"""Reads what a candidate's code declares: its SPACE, and what it needs of a worker."""

from dataclasses import replace

from dsray.core.code.needs import Needs, read_needs
from dsray.core.code.space import (
    InvalidCandidate,
    Space,
    complete_params,
    digest_of,
    read_space,
    starting_at,
    with_defaults,
)
from dsray.core.interfaces import Candidate
from dsray.core.node import Failure


def with_literals(candidate: Candidate) -> Candidate:
    """Add what the code declares to its proposal, and write its params into it, so that it shows its own values."""
    given, (space, needs, fault) = candidate.proposal, read_literals(candidate.code)
    # A value carries over unless the new code changes its range or default.
    kept = {name: value for name, value in given.params.items() if given.space.get(name) in (None, space.get(name))}
    params = complete_params(space, kept)
    code = with_defaults(candidate.code, params) if space else candidate.code
    space, digest = starting_at(space, params), digest_of(candidate.code, params)
    proposal = given.model_copy(update={"space": space, "params": params, "digest": digest, "gpu": needs.gpu})
    return replace(candidate, code=code, proposal=proposal, failure=candidate.failure or fault)


def read_literals(code: str) -> tuple[Space, Needs, Failure | None]:
    try:
        return read_space(code), read_needs(code), None
    except InvalidCandidate as error:
        return {}, Needs(), Failure(kind="invalid", message=str(error))
