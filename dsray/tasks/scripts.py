"""A task with no table of labelled rows: any files, a goal, and perhaps a grader."""

import hashlib
import os
import re
import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Literal

import pandas as pd

from dsray.core.code.user_code import absolute_name, load_named
from dsray.core.errors import DsrayError, some_of
from dsray.core.events import TaskSummary
from dsray.core.node import Record
from dsray.core.options import TaskOptions
from dsray.core.utils.files import write_durably
from dsray.data.archives import ARCHIVE_NAME
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.locate import description_in, is_visible, public_part, read_description, sample_in, unpack
from dsray.data.media.files import is_archive
from dsray.data.sources import Source
from dsray.metrics.catalog import find_metric
from dsray.metrics.description import stated_metrics

Direction = Literal["maximize", "minimize"]

_LISTED_PER_FOLDER, _MOST_LISTED, _LINES_FOR_A_READER = 6, 80, 3
_SUBMISSION_HEADING = re.compile(r"(?im)^\W*submission (file|format)")
_SAYS_DIRECTION: dict[Direction, str] = {
    "minimize": r"\b(lower|smaller|less)\b[^.]{0,30}\bbetter|\bminimi[sz]e|\b(lowest|smallest)\b.{0,40}\bwins",
    "maximize": r"\b(higher|larger|greater)\b[^.]{0,30}\bbetter|\bmaximi[sz]e|\b(highest|largest)\b.{0,40}\bwins",
}
_IMPLIES_DIRECTION: dict[Direction, str] = {
    "minimize": r"error|loss|distance|divergence|devia|cost|penalty|perplexity|entropy|\b(crps|wer|w?rmsse|length)\b",
    "maximize": r"accuracy|precision|recall|correlation|similarity|reward|profit|dice|jaccard|intersection over"
    r"|area under|reciprocal rank|\b(iou|n?dcg|bleu|rouge|mrr|auc|f.?\d|f.?score|lwlrap)\b",
}


@dataclass(frozen=True)
class Folder:
    """A task's folder, as a model's reader gets it."""

    name: str
    path: Path
    description: str
    listing: str
    secret_paths: tuple[Path, ...]

    @classmethod
    def of(cls, source: Path, description: str | None) -> "Folder":
        path, secrets = public_part(whole := source.resolve()), list[Path]()
        listing = "\n".join(islice(_list_files(path, secrets, _LINES_FOR_A_READER), 3 * _MOST_LISTED))
        return cls(whole.stem, path, description or read_description(description_in(path)), listing, tuple(secrets))


class ScriptTask(Record):
    """A task for free scripts. Its inputs are read where they lie, because they may be large."""

    goal: str
    inputs: tuple[Path, ...]
    listing: str
    grader: str | None
    direction: Direction
    secret_paths: tuple[Path, ...]

    def plain_inputs(self, hidden: Collection[Path]) -> tuple[Path, ...]:
        """Return the inputs that hold nothing hidden and no link, and so can be read where they lie."""
        plain = (root for root in self.inputs if not any(path.is_relative_to(root) for path in hidden))
        return tuple(root for root in plain if not any(map(Path.is_symlink, chain([root], root.rglob("*")))))

    def files(self, in_place: Collection[Path] = ()) -> dict[str, Path]:
        """Return what scripts need a copy of, by each file's path in that."""
        inputs = [path for path in self.inputs if path not in in_place]
        found = {f"input/{path.name}": path for path in inputs if path.is_file()}
        secrets = set(self.secret_paths)
        for root in inputs:
            for place, folders, names in os.walk(root):
                folders[:] = [name for name in folders if Path(place, name) not in secrets]
                paths = (Path(place, name) for name in names)
                found |= {f"input/{path.relative_to(root.parent)}": path for path in paths if path not in secrets}
        # A link is followed, so it must not lead to what is hidden.
        links = {name: path.resolve() for name, path in found.items() if path.is_symlink()}
        barred = {name for name, end in links.items() if not end.is_file() or secrets & {end, *end.parents}}
        return {name: path for name, path in found.items() if name not in barred}

    def save(self, folder: Path) -> None:
        write_durably(folder / "script.json", self.model_dump_json(indent=2))

    @classmethod
    def load(cls, folder: Path) -> "ScriptTask":
        task = cls.model_validate_json((folder / "script.json").read_bytes())
        own = {path: copy for path in task.inputs if (copy := _within(folder, path))}  # the run may have moved
        task = task.model_copy(update={"inputs": tuple(own.get(path, path) for path in task.inputs)})
        if gone := [path for path in task.inputs if not path.exists()]:
            raise DsrayError(f"The run's input {gone[0]} is gone. Put it back to resume.")
        return task


def _within(task_folder: Path, path: Path) -> Path | None:
    """Return where an input lies now, if `materialise` put it in the run folder."""
    _, marker, rest = path.as_posix().rpartition(f"/{task_folder.name}/input/")
    return copy if marker and (copy := task_folder / "input" / rest).exists() else None


def is_competition(path: Path, description: str | None) -> bool:
    """Return whether a path is an archive, or a folder with a description and with a submission's form."""
    if not path.is_dir():
        return path.is_file() and is_archive(path.name)
    folder = public_part(path)
    description = description or read_description(description_in(folder))
    return bool(description.strip() and (_SUBMISSION_HEADING.search(description) or sample_in(folder)))


def materialise(source: Source | None, make_folder: Callable[[], Path]) -> Source | None:
    """Put a DataFrame or an archive into a folder, where a script can read it."""
    if isinstance(source, pd.DataFrame):
        write_durably((folder := make_folder()) / "data.csv", source.to_csv(index=False))
        return folder
    if source is not None and ARCHIVE_NAME.search(Path(source).name):
        return unpack(Path(source).expanduser(), make_folder(), everything=True)
    return source


def read_script_task(
    source: Source | None, goal: str | None, options: TaskOptions, hint: Direction | None = None
) -> tuple[ScriptTask, TaskSummary]:
    """Read a task from a folder, a file, a Markdown file that states a bare goal, or nothing.

    `hint` is the direction as a language model read it, for a description that leaves it in doubt.
    """
    findings, path = Findings(), None if source is None else Path(source).expanduser().resolve()
    if path and not path.exists():
        raise DsrayError(f"{source} does not exist. Give a folder or a file.")
    folder = public_part(path) if path and path.is_dir() else None
    written = description_in(folder) if folder else path if path and path.suffix.lower() == ".md" else None
    goal = goal or read_description(written)
    if not goal.strip():
        raise DsrayError("A script needs a goal. Add a description.md to the task, or give Agent.run a description.")
    grader = _absolute(options.grader)
    secrets = [Path(grader.rpartition(":")[0])] if grader else []
    lines = _list_files(folder, secrets) if folder else [path.name] if path and path != written else []
    entries = sorted(folder.iterdir()) if folder else [path] if path and lines else []
    inputs = tuple(entry for entry in entries if is_visible(entry.name) and entry not in secrets)
    metric, direction = _find_direction(goal, options, hint, findings)
    findings.add("mode", f"free scripts, with {len(inputs)} inputs", "no table of labelled rows is scored")
    findings.add(
        "score", options.grader or "what each script prints", FROM_OPTION if grader else "there is no --grader"
    )
    if not grader:
        findings.warn("Scripts report their own scores, so every score is unverified. Give --grader to verify them.")
    listing = "\n".join(islice(lines, _MOST_LISTED))
    task = ScriptTask(
        goal=goal, inputs=inputs, listing=listing, grader=grader, direction=direction, secret_paths=tuple(secrets)
    )
    summary = TaskSummary(
        name=path.stem if path else "goal",
        metric=metric,
        direction=direction,
        folds=1,
        verified=grader is not None,
        fingerprint=hashlib.sha256(f"{goal}{listing}".encode(errors="replace")).hexdigest()[:16],
        findings=tuple(findings.facts),
        warnings=tuple(findings.warnings),
    )
    return task, summary


def _absolute(grader: str | None) -> str | None:
    if grader is None:
        return None
    load_named(whole := absolute_name(grader), "grader")
    return whole


def _list_files(root: Path, secrets: list[Path], first_lines: int = 1) -> list[str]:
    """List a few files of each folder. Add private folders, hidden files and earlier runs to `secrets`."""
    lines = []
    for place, folders, names in os.walk(root):
        here = Path(place)
        hidden = [name for name in folders + names if not is_visible(name) or (here / name / "journal.jsonl").exists()]
        secrets += [here / name for name in hidden]
        folders[:] = sorted(set(folders) - set(hidden))
        files = [here / name for name in sorted(names) if here / name not in secrets]
        shown = files[: _MOST_LISTED // 2 if here == root else _LISTED_PER_FOLDER]
        lines += [
            f"{file.relative_to(root)} ({file.lstat().st_size:,} bytes){_start_of(file, first_lines)}" for file in shown
        ]
        if len(files) > len(shown):
            lines.append(f"... and {len(files) - len(shown):,} more files in {here.relative_to(root)}/")
    return lines


def _start_of(file: Path, lines: int) -> str:
    if lines > 1 and file.is_file() and zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            return (
                f", which holds {some_of(name for name in archive.namelist() if all(map(is_visible, name.split('/'))))}"
            )
    if file.suffix.lower() not in (".csv", ".tsv", ".jsonl", *(".txt", ".json") * (lines > 1)) or not file.is_file():
        return ""
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return ", which starts: " + "\n    ".join(
            line[: 200 * lines].strip() for line in text.read(20_000).splitlines()[:lines]
        )


def _find_direction(
    goal: str, options: TaskOptions, hint: Direction | None, findings: Findings
) -> tuple[str, Direction]:
    if not isinstance(options.metric, str | None) or ":" in (options.metric or ""):
        raise DsrayError("A metric of your own needs a table's labels. To score free scripts, give --grader.")
    if options.direction:
        name, direction, source = options.metric or "score", options.direction, FROM_OPTION
    elif options.metric:
        name, direction, source = (metric := find_metric(options.metric)).name, metric.direction, FROM_OPTION
    else:
        name, direction, source = _described_direction(goal, hint)
    findings.add("metric", f"{name}, {direction}", source)
    return name, direction


def _described_direction(goal: str, hint: Direction | None) -> tuple[str, Direction, str]:
    mentions, where = stated_metrics(goal)
    known = [find_metric(found.metric.removeprefix("mean_")) for found in mentions if found.metric]
    said, is_sure = _directions(_SAYS_DIRECTION, goal), where or not all(found.is_everyday_word for found in mentions)
    implied = _directions(_IMPLIES_DIRECTION, " ".join(found.phrase for found in mentions) or where)
    if len(known) == len(mentions) == 1 and (implied if is_sure else implied | said) <= {known[0].direction}:
        return known[0].name, known[0].direction, "the description"
    for directions in (said, implied):
        if len(directions) == 1:
            return "score", directions.pop(), "the description"
    if hint:
        return "score", hint, "the model"
    if where or mentions or said:
        raise DsrayError(
            "The description doesn't show whether a higher score is better. Add --direction maximize or "
            "--direction minimize, or name a --metric."
        )
    return "score", "maximize", "no metric is stated; change it with --direction"


def _directions(patterns: dict[Direction, str], text: str) -> set[Direction]:
    return {direction for direction, pattern in patterns.items() if re.search(pattern, text, re.IGNORECASE)}
