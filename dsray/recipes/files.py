"""Finds the files of the chosen recipes, and reads each kind: a Python module, or a Jinja template."""

import ast
import dataclasses
import functools
import re
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, Protocol

import jinja2
import yaml
from pydantic import JsonValue, TypeAdapter

from dsray.core.code.neighbours import with_neighbours
from dsray.core.code.source import parse_quietly
from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.utils.files import bundled, read_texts
from dsray.recipes.bundler import PART_FOLDERS, Bundle, imports_parts
from dsray.recipes.declarations import Recipe
from dsray.recipes.folding import NotConstant
from dsray.recipes.profile import Profile

ALL = "all"
_TEMPLATE, _BUILT_IN = ".py.j2", "builtin/"


class RecipeFile(Protocol):
    def declaration(self) -> Recipe | None:
        """Return what the recipe says of itself, for this data."""

    def code(self, settings: Mapping[str, JsonValue]) -> str:
        """Return a candidate with these settings."""


def gather_sources(names: Iterable[str]) -> dict[str, str]:
    """Return the texts of the user's recipes, the built-in ones and their parts, by their paths in a run folder."""
    sources = {_BUILT_IN + name: text for name, text in read_texts(bundled("recipes"), ".py").items()}
    sources |= part_sources()
    for name in names:
        if name.endswith((".py", _TEMPLATE)):
            path = Path(name).expanduser()
            try:
                text = path.read_text(encoding="utf-8-sig")
                text = with_neighbours(text, path) if name.endswith(".py") else text
            except (OSError, UnicodeDecodeError) as error:
                raise DsrayError(f"The recipe {name} can't be read: {error}. Check the option recipes.") from None
            if sources.setdefault(path.name, text) != text:
                raise DsrayError(f"Two recipes are called {path.name}. Rename one.")
        elif name not in (ALL, *built_in_names()):
            raise DsrayError(f"There is no recipe {name!r}. {did_you_mean(name, [ALL, *built_in_names()])}")
    return sources


def part_sources() -> dict[str, str]:
    root = Path(str(resources.files("dsray")))
    return {f"{own}/{name}": text for own in PART_FOLDERS for name, text in read_texts(root / own, ".py").items()}


def built_in_names() -> list[str]:
    return sorted(name for code in read_texts(bundled("recipes"), ".py").values() for name in _recipe_functions(code))


def open_recipes(name: str, sources: Mapping[str, str], data: Profile) -> dict[str, RecipeFile]:
    """Return the recipes that an entry of the option `recipes` stands for, by the names that the journal uses."""
    file = Path(name).name
    if name.endswith(".py"):
        try:
            functions = _recipe_functions(sources[file]) if imports_parts(sources[file]) else []
        except SyntaxError as error:
            raise DsrayError(f"The recipe {file} has a mistake on line {error.lineno}: {error.msg}.") from None
        declared: dict[str, RecipeFile] = {f"{file}:{own}": Module(file, own, sources, data) for own in functions}
        return declared or {file: Module(file, None, sources, data)}
    if name.endswith(_TEMPLATE):
        return {file: Template(file, sources, data)}
    built_in: dict[str, RecipeFile] = {
        function: Module(file, function, sources, data)
        for file in sources
        if file.startswith(_BUILT_IN)
        for function in _recipe_functions(sources[file])
        if name in (ALL, function)
    }
    # A run folder of format 1 holds its built-in recipes as templates.
    stored = [file for file in sources if re.fullmatch(r"[^_].*\.py\.j2", file) and name in (ALL, file.split(".")[0])]
    return dict(sorted((built_in or {file: Template(file, sources, data) for file in stored}).items()))


@functools.lru_cache(128)
def _recipe_functions(code: str) -> list[str]:
    functions = (node for node in parse_quietly(code).body if isinstance(node, ast.FunctionDef))
    return [function.name for function in functions if "recipe" in map(ast.unparse, function.decorator_list)]


@dataclasses.dataclass(frozen=True)
class Module:
    """A recipe in Python. Without a `function` that declares it, it can only be drafted and tuned."""

    file: str
    function: str | None
    sources: Mapping[str, str]
    data: Profile

    def declaration(self) -> Recipe | None:
        if self.function is None:
            return Recipe(self.file, f"Run {self.file} as it is.")
        bundle, module = Bundle(self.file, self.sources, {}, self.data), dict[str, Any](__name__="recipe")
        exec(bundle.code([self.function], other_statements=False), module)  # without the model's heavy imports
        recipe = module[self.function](self.data)
        if not isinstance(recipe, Recipe):
            raise DsrayError(f"The function {self.function} in {self.file} must return a Recipe.")
        # With each setting's first value known, a change that would alter nothing can be skipped.
        bundle, settings = Bundle(self.file, self.sources, recipe.settings, self.data), {}
        for name in (name for change in (recipe, *recipe.improvements, *recipe.remedies) for name in change.settings):
            try:
                settings[name] = bundle.constant(name)
            except NotConstant:
                raise DsrayError(f"The recipe {self.file} sets {name}, but has no constant of that name.") from None
        return dataclasses.replace(recipe, settings=TypeAdapter(Any).dump_python(settings, mode="json"))

    def code(self, settings: Mapping[str, JsonValue]) -> str:
        text = self.sources[self.file]
        return Bundle(self.file, self.sources, settings, self.data).code() if imports_parts(text) else text


class Template:
    """A recipe in Jinja, with a block `recipe` in YAML and a block `code`."""

    def __init__(self, file: str, sources: Mapping[str, str], data: Profile) -> None:
        self._file, self._data = file, data
        self._extra = re.match(r"\{# *extra: *(\w+) *#\}", sources[file])
        self._templates = jinja2.Environment(
            loader=jinja2.DictLoader(sources),
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )

    def declaration(self) -> Recipe | None:
        if not (fields := yaml.safe_load(self._block("recipe", {}))):
            return None
        recipe = TypeAdapter(Recipe).validate_python(fields)
        return dataclasses.replace(recipe, extra=self._extra[1]) if self._extra else recipe

    def code(self, settings: Mapping[str, JsonValue]) -> str:
        return re.sub(r"\n{4,}", "\n\n\n", self._block("code", settings)).strip() + "\n"

    def _block(self, block: str, settings: Mapping[str, JsonValue]) -> str:
        try:
            template = self._templates.get_template(self._file)
            if block not in template.blocks:
                raise DsrayError(f"The recipe {self._file} needs a {{% block {block} %}}.")
            return "".join(template.blocks[block](template.new_context({**settings, "data": self._data})))
        except jinja2.TemplateNotFound as error:
            raise DsrayError(
                f"The recipe {self._file} includes {error.name}, which is not among the recipes. "
                f"The built-in recipes are Python modules, so copy one from {bundled('recipes')}."
            ) from None
        except jinja2.TemplateError as error:
            raise DsrayError(f"The recipe {self._file} has a mistake: {error}") from None
