"""Loads recipes: Jinja templates of candidates, each with the changes and remedies that it allows."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import jinja2
import yaml
from pydantic import BaseModel, ConfigDict, JsonValue, NonNegativeFloat, PositiveFloat, ValidationError

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.extras import EXTRAS, has_extra, how_to_install
from dsray.core.files import bundled, read_texts
from dsray.core.neighbours import with_neighbours
from dsray.core.node import Failure, FailureKind
from dsray.core.space import Param
from dsray.core.strings import one_line
from dsray.operators.profile import Profile

_TEMPLATE, _ALL = ".py.j2", "all"
_EXTRA = re.compile(rf"\{{# *extra: *({'|'.join(EXTRAS)}) *#\}}")


class Change(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    plan: str = ""
    settings: dict[str, JsonValue] = {}
    params: dict[str, Param] = {}
    slowdown: PositiveFloat = 1.0
    once: NonNegativeFloat = 0.0  # seconds that all folds share, as for imports and embeddings


class Remedy(Change):
    kinds: tuple[FailureKind, ...]
    match: re.Pattern[str] = re.compile("")

    def treats(self, failure: Failure) -> bool:
        return failure.kind in self.kinds and self.match.search(failure.summary) is not None


class Recipe(Change):
    gain: PositiveFloat = 1.0  # what it is expected to bring on this data, relative to the others
    seconds: PositiveFloat | None = None  # for a fold, on one core
    joint: bool = False  # one model learns all targets, so `seconds` is not for each
    alone: bool = False  # where it suits the data, no other recipe is drafted
    most_share: PositiveFloat | None = None  # unless it is named, it is not drafted if it takes more of the run
    improvements: list[Change] | None = None
    remedies: list[Remedy] | None = None


def gather_sources(names: Iterable[str]) -> dict[str, str]:
    """The text of each named recipe, built in or a file, and of the shared parts, whose names start with `_`.

    The name `all` stands for each built-in recipe whose libraries are installed.
    """
    built_in = read_texts(bundled("recipes"), ".j2")
    sources = {name: text for name, text in built_in.items() if name.startswith("_")}
    names = list(names)
    for name in (name for name in names if name != _ALL):
        path = Path(name).expanduser()
        if name.endswith((".py", _TEMPLATE)):
            try:
                text = path.read_text(encoding="utf-8-sig")
                text = with_neighbours(text, path) if name.endswith(".py") else text
            except (OSError, UnicodeDecodeError) as error:
                raise DsrayError(f"The recipe {name} can't be read: {error}. Check the option recipes.") from None
        elif name + _TEMPLATE in built_in:
            text = built_in[name + _TEMPLATE]
        else:
            known = [file.removesuffix(_TEMPLATE) for file in sorted(built_in) if not file.startswith("_")]
            raise DsrayError(f"There is no recipe {name!r}. {did_you_mean(name, [_ALL, *known])}")
        if sources.setdefault(_file_name(name), text) != text:
            raise DsrayError(f"Two recipes are called {path.name}. Rename one.")
        _require_extra(name, text)
    usable = {file: text for file, text in built_in.items() if _ALL in names and not _missing_extra(text)}
    return usable | sources


def _missing_extra(text: str) -> str | None:
    return found[1] if (found := _EXTRA.match(text)) and not has_extra(found[1]) else None


def _require_extra(name: str, text: str) -> None:
    if extra := _missing_extra(text):
        raise DsrayError(f"The recipe {name.removesuffix(_TEMPLATE)} needs the {extra} extra. {how_to_install(extra)}")


def _file_name(name: str) -> str:
    return Path(name).name if name.endswith((".py", _TEMPLATE)) else name + _TEMPLATE


class Cookbook:
    """`recipes` holds those that suit the data, by file name. `drafts` names those that there is time for, in order."""

    def __init__(self, names: Sequence[str], sources: Mapping[str, str], profile: Profile) -> None:
        self._sources = sources
        self._profile = profile
        self._templates = jinja2.Environment(
            loader=jinja2.DictLoader(sources),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        named = [_file_name(name) for name in names if name != _ALL]
        others = [file for file in sorted(sources) if _ALL in names and file not in named and file[0] != "_"]
        suitable = [(file, recipe) for file in named + others if (recipe := self._read(file))]
        suitable = [entry for entry in suitable if entry[1].alone] or suitable
        self.recipes = dict(sorted(suitable, key=lambda entry: -self._worth(entry[1])))
        self.drafts = [file for file, recipe in self.recipes.items() if file in named or self._has_time_for(recipe)]
        if not self.drafts:
            raise DsrayError("None of the chosen recipes suits this data. Add one to recipes, or add all.")
        for file in self.drafts:
            _require_extra(file, sources[file])  # a run may be resumed where less is installed
            self.draft(file)  # a mistake in a template should show before the run starts

    def draft(self, file: str) -> str:
        return self.code(file, self.recipes[file].settings)

    def code(self, file: str, settings: Mapping[str, JsonValue]) -> str:
        if file.endswith(".py"):
            return self._sources[file]
        return re.sub(r"\n{4,}", "\n\n\n", self._block(file, "code", settings)).strip() + "\n"

    def _has_time_for(self, recipe: Recipe) -> bool:
        allowed = (recipe.most_share or math.inf) * (self._profile.seconds or math.inf)
        return (recipe.seconds or 0) * self._profile.folds + recipe.once <= allowed

    def _worth(self, recipe: Recipe) -> float:
        """Gain for its time. The extra second keeps a trivial model from always going first."""
        return recipe.gain / (recipe.seconds + recipe.once / self._profile.folds + 1) if recipe.seconds else math.inf

    def _read(self, file: str) -> Recipe | None:
        if file.endswith(".py"):
            return Recipe(name=file, plan=f"Run {file} as it is.")
        try:
            fields = yaml.safe_load(self._block(file, "recipe", {}))
            if not fields:
                return None
            recipe = Recipe.model_validate(fields)
            models = 1 if recipe.joint else self._profile.targets
            return recipe.model_copy(update={"seconds": recipe.seconds and recipe.seconds * models})
        except yaml.YAMLError as error:
            fault = one_line(str(error))
        except ValidationError as error:
            fault = f"{'.'.join(map(str, error.errors()[0]['loc']))}: {error.errors()[0]['msg']}"
        raise DsrayError(f"The recipe block of {file} is invalid: {fault}")

    def _block(self, file: str, block: str, settings: Mapping[str, JsonValue]) -> str:
        try:
            template = self._templates.get_template(file)
            if block not in template.blocks:
                raise DsrayError(f"The recipe {file} needs a {{% block {block} %}}.")
            return "".join(template.blocks[block](template.new_context({**settings, "data": self._profile})))
        except jinja2.TemplateError as error:
            raise DsrayError(f"The recipe {file} has a mistake: {error}") from None
