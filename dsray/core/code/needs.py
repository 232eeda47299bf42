"""What a candidate asks of its worker, read without running its code."""

import ast
import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass

from dsray.core.code.caching import shared_by_tunings
from dsray.core.code.source import assigned, defined_names, parse_shared
from dsray.core.code.space import InvalidCandidate

_MODEL_NAME = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")
_MOST_MODELS, _MOST_GPUS = 8, 64


@dataclass(frozen=True)
class Needs:
    gpu: bool = False  # if there is one
    pretrained: tuple[str, ...] = ()  # models on the Hugging Face hub
    embedding: str | None = None  # equal for modules whose `embed` does the same
    packages: tuple[str, ...] = ()  # by their normalised names
    most_gpus: int = 1  # of one machine. With more, its processes can talk over a private loopback.


@shared_by_tunings
def read_needs(code: str) -> Needs:
    """Return what a candidate asks for. `code` must parse."""
    statements = parse_shared(code).body
    gpu, names = _literal(statements, "GPU", False), _literal(statements, "PRETRAINED", ())
    if not isinstance(gpu, int) or not 0 <= gpu <= _MOST_GPUS:
        raise InvalidCandidate(f"GPU must be True, False or a number up to {_MOST_GPUS}, written out")
    if not isinstance(names, list | tuple) or not all(isinstance(n, str) and _MODEL_NAME.fullmatch(n) for n in names):
        raise InvalidCandidate('PRETRAINED must be a literal list of names, such as ["timm/resnet18.a1_in1k"]')
    if len(names) > _MOST_MODELS:
        raise InvalidCandidate(f"PRETRAINED may name at most {_MOST_MODELS} models")
    packages = _literal(statements, "PACKAGES", ())
    if not isinstance(packages, list | tuple) or not all(isinstance(name, str) for name in packages):
        raise InvalidCandidate('PACKAGES must be a literal list of names, such as ["holidays"]')
    embeds = any(isinstance(statement, ast.FunctionDef) and statement.name == "embed" for statement in statements)
    embedding = _digest_of_embed(statements) if embeds else None
    return Needs(bool(gpu), tuple(names), embedding, (*map(package_name, packages),), max(1, int(gpu)))


def package_name(requirement: str) -> str:
    """Return the normalised name in a requirement such as `Scikit_Image==0.25`."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement.strip())[0]).lower()


def allowed_requirements(packages: Iterable[str], allowed: Iterable[str]) -> list[str]:
    """Return the user's requirement for each package. Raise if one is not on their list."""
    by_name = {package_name(requirement): requirement for requirement in allowed}
    for name in packages:
        if name not in by_name:
            others = ", ".join(by_name) or "none"
            raise InvalidCandidate(f"PACKAGES names {name[:80]!r}, which allow_packages lacks. It allows {others}")
    return [by_name[name] for name in packages]


def _literal(statements: list[ast.stmt], name: str, default: object) -> object:
    try:
        return default if (value := assigned(statements, name)) is None else ast.literal_eval(value)
    except (ValueError, TypeError):
        return None


def _digest_of_embed(statements: list[ast.stmt]) -> str:
    """Hash the code that `embed` can reach, so that a change to `fit` keeps the cached vectors."""
    definitions = {statement: names for statement in statements if (names := _defined(statement))}
    reached, wanted = {statement for statement in statements if statement not in definitions}, {"embed", "PRETRAINED"}
    while True:
        wanted |= {part.id for statement in reached for part in ast.walk(statement) if isinstance(part, ast.Name)}
        if not (more := {statement for statement, names in definitions.items() if names & wanted} - reached):
            text = "".join(ast.dump(statement) for statement in statements if statement in reached)
            return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]
        reached |= more


def _defined(statement: ast.stmt) -> set[str]:
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return {"__doc__"} if is_docstring else defined_names(statement)
