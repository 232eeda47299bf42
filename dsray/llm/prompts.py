"""Prompt templates: the bundled ones, under any that the user supplies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from jinja2.runtime import Context

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.utils.files import bundled, read_texts
from dsray.llm.messages import Messages


def gather_prompts(overrides: str | None) -> dict[str, str]:
    sources = read_texts(bundled("prompts"), ".j2")
    if overrides is None:
        return sources
    try:
        own = read_texts(Path(overrides).expanduser(), ".j2")
    except (OSError, UnicodeDecodeError) as error:
        raise DsrayError(f"The prompts in {overrides} can't be read: {error}. Check the option prompts.") from None
    if not own:
        raise DsrayError(f"{overrides} has no .j2 file. Copy some from {bundled('prompts')} and edit them.")
    for name in own:
        if name not in sources and not name.startswith("_"):
            raise DsrayError(f"There is no prompt {name!r} to override. {did_you_mean(name, sources)}")
    return sources | own


@jinja2.pass_context
def _clip(context: Context, text: object, most: int) -> str:
    """Keep the start and the end of a long text. The allowance shrinks with the prompt's scale."""
    whole, half = str(text).strip(), max(30, int(most * context["scale"]) // 2)
    return whole if len(whole) <= 2 * half else f"{whole[:half]}\n[...]\n{whole[-half:]}"


class Prompts:
    def __init__(self, sources: Mapping[str, str]) -> None:
        self._templates = jinja2.Environment(
            loader=jinja2.DictLoader(sources), undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        self._templates.filters["clip"] = _clip
        usual = gather_prompts(None)
        for name in (name for name in sources if sources[name] != usual.get(name)):  # the others compile when used
            try:
                self._templates.get_template(name)
            except jinja2.TemplateSyntaxError as error:
                raise DsrayError(f"Line {error.lineno} of the prompt {name} has a mistake: {error.message}") from None

    def has(self, name: str) -> bool:
        return f"{name}.j2" in self._templates.list_templates()

    def messages(self, name: str, scale: float, stable: Mapping[str, Any], variables: Mapping[str, Any]) -> Messages:
        """Render a question's messages. The system message never changes in a run, so that providers can cache it."""
        return [
            {"role": "system", "content": self._render("system", {**stable, "scale": scale})},
            {"role": "user", "content": self._render(name, {**stable, **variables, "scale": scale})},
        ]

    def render(self, name: str, /, **variables: Any) -> str:
        return self._render(name, {"scale": 1.0, **variables})

    def _render(self, name: str, variables: Mapping[str, Any]) -> str:
        try:
            return self._templates.get_template(f"{name}.j2").render(variables).strip()
        except jinja2.TemplateError as error:
            raise DsrayError(f"The prompt {name}.j2 has a mistake: {error}") from None
