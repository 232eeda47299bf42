"""Starts and resumes runs. Ray is launched before the slow imports, and comes up while the data is read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from dsray.api.destination import check_destination, make_destination
from dsray.api.limits import first_limits, is_spent, resumed_limits
from dsray.api.result import Result
from dsray.core.errors import DsrayError
from dsray.core.events import RunResumed, RunStarted
from dsray.core.options import Options, parse_options
from dsray.core.tree import Tree
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal
from dsray.report.terminal import Terminal
from dsray.sandbox.local_ray import LocalRay

if TYPE_CHECKING:
    from dsray.tasks.data import Tables


def start_run(
    read: Callable[[], Tables], strategy: str, options: Options, out: Path | None, terminal: Terminal, began: float
) -> Result:
    if out:
        check_destination(out)
    with contextlib.closing(LocalRay(options)) as cluster:
        import uuid
        from importlib.metadata import version

        from dsray.api.search import search
        from dsray.engine.run import Run
        from dsray.operators.cookbook import Cookbook, gather_sources, save_sources
        from dsray.operators.profile import profile_of
        from dsray.tasks.infer import infer_task

        sources = gather_sources(options.recipes)
        task, summary = infer_task(read(), options)
        cookbook = Cookbook(options.recipes, sources, profile_of(task))
        folder = RunFolder(make_destination(out, summary.name))
        with contextlib.closing(Journal(folder.journal)) as journal:
            check_destination(folder.path)  # again under the lock, in case another run took it meanwhile
            task.save(folder.task)
            save_sources(sources, folder.recipes)
            opening = RunStarted(
                run_id=uuid.uuid4().hex,
                strategy=strategy,
                options=options.model_dump(mode="json"),
                task=summary,
                limits=first_limits(options),
                versions={name: version(name) for name in ("dsray", "numpy", "pandas", "scikit-learn", "lightgbm")},
            )
            return search(Run(folder, journal, task, options, terminal, began), opening, cookbook, cluster, terminal)


def resume_run(path: Path, seconds: float | None, nodes: int | None, terminal: Terminal, began: float) -> Result:
    folder = RunFolder(path.expanduser().resolve())
    if not folder.journal.is_file() or not folder.journal.stat().st_size:
        raise DsrayError(f"{path} holds no run. Give the folder that has journal.jsonl.")
    with contextlib.closing(Journal(folder.journal)) as journal:
        if not journal.past:
            raise DsrayError(f"The run in {path} was killed before it began. Start it again with `dsray run`.")
        tree = Tree(journal.past)
        if seconds is None and nodes is None and is_spent(tree) and folder.result.exists():
            from dsray.api.search import review

            return review(folder, tree, terminal)
        options = parse_options(tree.start.options)
        with contextlib.closing(LocalRay(options)) as cluster:
            from dsray.api.search import search
            from dsray.engine.run import Run
            from dsray.operators.cookbook import Cookbook, load_sources
            from dsray.operators.profile import profile_of
            from dsray.tasks.task import Task

            try:
                task, sources = Task.load(folder.task), load_sources(folder.recipes)
            except OSError as error:
                raise DsrayError(f"The run folder lacks {error.filename}. Restore it, or start a new run.") from None
            cookbook = Cookbook(options.recipes, sources, profile_of(task))
            opening = RunResumed(limits=resumed_limits(tree, seconds, nodes))
            return search(Run(folder, journal, task, options, terminal, began), opening, cookbook, cluster, terminal)
