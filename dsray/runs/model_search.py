"""dsray's search as an agent's tool. It is a run of its own, inside the agent's run folder and time."""

import contextlib
import hashlib
import json
import shutil
import threading
import time
from pathlib import Path

from dsray.agent.tools.folder import Folder
from dsray.agent.tools.tool import Tool, ToolError, tool_from
from dsray.core.events import JournalEntry
from dsray.core.options import SandboxOptions
from dsray.core.tree import Tree
from dsray.core.utils.units import format_score
from dsray.engine.run import Run
from dsray.journal.folder import RunFolder
from dsray.journal.journal import Journal, JournalReader
from dsray.runs.inputs import Inputs
from dsray.runs.limits import first_limits
from dsray.runs.opening import opening_of
from dsray.runs.presets import DEFAULT_STRATEGY, resolve_options
from dsray.runs.search import run_engine
from dsray.runs.search_setup import Templates, prepare_search
from dsray.sandbox.kernels.cells import RESULTS
from dsray.sandbox.kernels.files import write_pieces
from dsray.workers.cluster import Closed, Cluster

_SHORTEST = 5.0
_SHARE_OF_TIME_LEFT = 0.7


class _Unwatched:
    def on_entry(self, entry: JournalEntry, tree: Tree) -> None:
        pass

    def on_tick(self, tree: Tree, elapsed: float) -> None:
        pass


class ModelSearch:
    def __init__(self, run: Run, cluster: Cluster) -> None:
        self._run, self._cluster = run, cluster
        self._stop, self._searching = threading.Event(), threading.Lock()

    def tool(self, workspace: Path) -> Tool:
        def search_models(table: str, target: str, metric: str = "", test: str = "", drop: tuple[str, ...] = ()) -> str:
            """Find the best model of a table's target column, with a score that is verified on hidden rows. Use it
            whenever a predictive model is wanted. `table` and `test` (rows to predict) are paths of files."""
            files = {"table": _inside(workspace, table), "test": _inside(workspace, test) if test else None}
            asked = {"target": target, "metric": metric or None, "drop": drop}
            digest = hashlib.sha256(json.dumps(asked).encode())
            for path in filter(None, files.values()):
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
            folder = RunFolder(self._run.folder.path / "searches" / digest.hexdigest()[:8])
            with self._searching:
                if not _is_whole(folder.read_result()):
                    self._search(folder, _inside(workspace, table), {**asked, "test": files["test"]})
            return _account(folder, workspace, has_test=bool(test))

        return tool_from(search_models)

    def close(self) -> None:
        self._stop.set()
        with self._searching:
            pass

    def _search(self, folder: RunFolder, table: Path, asked: dict[str, object]) -> None:
        outer, began = self._run.options, time.monotonic()
        if self._stop.is_set():
            raise Closed
        if (seconds := min(outer.search_models_time, self._run.seconds_left * _SHARE_OF_TIME_LEFT)) < _SHORTEST:
            raise ToolError("There is too little time left for a search. Answer with what you have.")
        kept = outer.model_dump(include={*SandboxOptions.model_fields, "seed", *(["recipes"] if outer.recipes else [])})
        options = resolve_options(DEFAULT_STRATEGY, kept | asked | {"time": seconds, "script": False, "mlflow": False})
        task, summary = Inputs(table, None).read(options, lambda name: folder)
        setup = prepare_search(
            task, summary, options, templates := Templates.gather(options), self._cluster.gpus, first_limits(options)
        )
        shutil.rmtree(folder.path, ignore_errors=True)  # what a stopped search left
        task.save(folder.task)
        templates.save(folder)
        with contextlib.closing(Journal(folder.journal)) as journal:
            run = Run(folder, journal, options, _Unwatched(), began)
            run.record(opening_of(DEFAULT_STRATEGY, options, summary))
            run_engine(run, setup, self._cluster, self._stop)


def _inside(workspace: Path, name: str) -> Path:
    folder = Folder(workspace)
    folder.open(name).close()
    return workspace / folder.locate(name)


def _is_whole(result: dict[str, object]) -> bool:
    return bool(result.get("success")) and result["stop_reason"] != "interrupted"


def _account(folder: RunFolder, workspace: Path, has_test: bool) -> str:
    result, tree = folder.read_result(), Tree(JournalReader(folder.journal).stream())
    if not result["success"]:
        raise ToolError(f"The search found no model. {result['error']}")
    task, name = tree.start.task, folder.path.name
    saved = f"{RESULTS}/{'predictions' if has_test else 'held-out-predictions'}-{name}.csv"
    write_pieces(workspace, [(saved, 0, folder.submission.read_bytes())])
    return "\n".join(
        [
            *(f"{finding.what}: {finding.value}" for finding in task.findings),
            *(f"Warning: {warning}" for warning in task.warnings),
            f"The best of {result['nodes']} candidates is {tree.nodes[result['winner']].name}. It wrote {saved}.",
            f"The user can apply it with `dsray predict searches/{name} ROWS`, in the working folder.",
            f"Verified on hidden rows: {task.metric} {format_score(result['score'])}",
        ]
    )
