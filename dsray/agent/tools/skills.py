"""Skills: folders with a SKILL.md, which a model sees by name and loads when it needs one."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from dsray.agent.tools.files import Line, read_lines
from dsray.agent.tools.folder import Folder
from dsray.agent.tools.texts import clip, decode
from dsray.agent.tools.tool import Tool, ToolError, tool_from
from dsray.agent.tools.word_index import WordIndex
from dsray.core.errors import DsrayError, did_you_mean, some_of
from dsray.core.utils import files
from dsray.core.utils.strings import encodable, one_line

_MOST_LISTED = 3000  # characters, which every call pays for
_NOT_SEARCHED = {".git", ".venv", "node_modules", "__MACOSX"}
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)\n---[ \t]*$", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class _Skill:
    name: str
    description: str
    file: Path

    def line(self, longest: int) -> str:
        return f"- {self.name}: {clip(self.description, longest)}"


class Skills:
    """Of several skills with one name, the first is used. The bundled ones come last."""

    def __init__(self, folders: Sequence[str | Path]) -> None:
        self._skills: dict[str, _Skill] = {}
        for folder in [*(Path(folder).expanduser() for folder in folders), files.bundled("skills")]:
            if not (found := [_read(file) for file in _skill_files(folder)]):
                raise DsrayError(f"There is no SKILL.md in or below {folder}. Give a folder of skills.")
            for skill in found:
                self._skills.setdefault(skill.name.lower(), skill)
        self._lines = "\n".join(skill.line(200) for skill in self._skills.values())

    def listing(self) -> str:
        """List the skills for a prompt. Those of a large collection are only named."""
        if len(self._lines) <= _MOST_LISTED:
            return self._lines
        names = ", ".join(skill.name for skill in self._skills.values())
        return clip(f"{len(self._skills):,} skills, which find_skills describes: {names}", _MOST_LISTED)

    def tools(self) -> list[Tool]:
        skills = list(self._skills.values())
        index = WordIndex(f"{skill.name} {skill.description}" for skill in skills)

        def load_skill(name: str, file: str = "", start_line: Line = 1) -> str:
            """Read a skill's instructions before work of its kind. `file` reads another of the skill's files."""
            if not (skill := self._skills.get(name.strip().lower())):
                raise ToolError(f"There is no skill {name[:100]!r}. {did_you_mean(name[:100], self._skills)}")
            folder = Folder(skill.file.parent)
            text = read_lines(folder, file or skill.file.name, start_line)
            if file or start_line > 1:
                return text
            others = [e.path for e in folder.walk() if e.kind == "file" and str(e.path) != skill.file.name]
            return text + (f"\n[Its other files: {some_of(others, 25)}]" if others else "")

        def find_skills(query: str) -> str:
            """Find the skills that suit a task, by key words."""
            return "\n".join(skills[place].line(500) for place in index.best(query, 8)) or "No skill has these words."

        if len(self._lines) > _MOST_LISTED:
            return [tool_from(load_skill), tool_from(find_skills)]
        return [tool_from(load_skill)]


def _skill_files(top: Path) -> Iterator[Path]:
    """Yield each SKILL.md, also from hidden and linked folders, where collections often keep them."""
    seen = set()
    for folder, below, names in os.walk(top, followlinks=True):
        is_new = (real := Path(folder).resolve()) not in seen
        seen.add(real)
        below[:] = sorted(set(below) - _NOT_SEARCHED) if is_new else []
        found = [real / name for name in sorted(names) if name.lower() == "skill.md" and is_new]
        yield from (file for file in found[:1] if file.is_file() and file.resolve().is_relative_to(real))


def _read(file: Path) -> _Skill:
    try:
        with file.open("rb") as opened:
            text = decode(opened.read(20_000)).replace("\r\n", "\n")
    except OSError as error:
        raise DsrayError(f"The skill {file} can't be read: {error.strerror}.") from None
    front = match[1] if (match := _FRONT_MATTER.match(text)) else ""
    try:
        fields = yaml.load(front, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):  # published skills often have a colon in a description without quotes
        fields = dict(re.findall(r"^(name|description): *(.*)", front, re.MULTILINE))

    def field(key: str, default: str) -> str:
        value = fields.get(key) if isinstance(fields, dict) else None
        return encodable(one_line(value if isinstance(value, str) and value.strip() else default))

    opening = _FRONT_MATTER.sub("", text).strip("# \n")[:200]
    return _Skill(field("name", file.parent.name)[:64], field("description", opening), file)
