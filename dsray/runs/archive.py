"""What a run leaves for later ones: its research log, and its winner as a case."""

from collections.abc import Mapping
from typing import Any

from dsray.engine.run import Run
from dsray.knowledge.cases import Case
from dsray.operators.briefing import brief
from dsray.operators.memory import log_entries, outcome
from dsray.runs.search_setup import SearchSetup


def archive(run: Run, setup: SearchSetup, result: Mapping[str, Any]) -> None:
    tree, task = run.tree, run.tree.start.task
    name = tree.start.run_id[:12]
    log = "".join(f"- {entry}\n" for entry in log_entries(tree, None)) if run.options.research_log else ""
    if log:
        run.folder.own_files.write(run.folder.research_log.name, f"# Research log: {task.name}\n\n{log}")
    if setup.cases and log:
        setup.cases.add_log(name, run.folder.research_log.read_text(encoding="utf-8"))
    if not (setup.cases and tree.leader):
        return
    briefing = setup.writer.briefing if setup.writer else brief(setup.task, task, run.options)
    path = [node for node in reversed(list(tree.lineage(tree.leader))) if node.proposal]
    steps = "".join(f"- {node.name}: {outcome(node, tree)}\n" for node in path[-12:])
    text = (
        f"# {task.name}\n\n{briefing.description[:800]}\n\n## What worked, by {task.metric}\n\n{steps}\n"
        + (f"## Research log\n\n{log[-3000:]}\n" if log else "")
        + f"## Code\n\n````python\n{run.folder.read_code(tree.leader.id)}````\n"
    )
    about = {field: result[field] for field in ("metric", "score", "verified")}
    labels = sorted(briefing.labels)
    case = Case(task=task.name, fingerprint=task.fingerprint, labels=labels, description=briefing.description, **about)
    setup.cases.add(name, case, text)
