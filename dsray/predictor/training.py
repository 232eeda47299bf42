"""training/ in a model folder: all that is needed to train its members again."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import JsonValue

from dsray.core.code.space import Param
from dsray.core.node import Record
from dsray.core.tree import Tree
from dsray.core.utils.files import link_or_copy, write_durably
from dsray.data.media.store import stored_media
from dsray.journal.folder import RunFolder

TRAINING = "training"
_OPTIONS = ("seed", "node_time", "workers", "network", "require_confinement", "fresh_interpreter")
_MOST_COPIED = 2 * 10**9  # bytes of media. Files on the run's own disk are linked, and take no room.


class Member(Record):
    """How one node of the winner is trained."""

    code: str
    params: dict[str, Param]
    options: dict[str, JsonValue]
    rows: int | None = None  # if it trains on a sample


class Training:
    def __init__(self, model: Path) -> None:
        self.path = model / TRAINING
        self.task = self.path / "task"

    def holds(self, nodes: Iterable[int]) -> bool:
        return self.task.exists() and all(self._file(node).exists() for node in nodes)

    def member(self, node: int) -> Member:
        return Member.model_validate_json(self._file(node).read_bytes())

    def save(self, run: RunFolder, tree: Tree, nodes: Iterable[int]) -> None:
        if not self.task.exists():
            self._save_task(run)
        options = {name: tree.options[name] for name in _OPTIONS if name in tree.options}
        for node in nodes:
            proposal, rows = tree.nodes[node].proposal, tree.nodes[node].request.rows
            params = proposal.params if proposal else {}
            member = Member(code=run.read_code(node), params=params, options=options, rows=rows)
            write_durably(self._file(node), member.model_dump_json())

    def keep_only(self, nodes: Iterable[int]) -> None:
        for stale in set(self.path.glob("node-*.json")) - set(map(self._file, nodes)):
            stale.unlink()

    def _file(self, node: int) -> Path:
        return self.path / f"node-{node:03d}.json"

    def _save_task(self, run: RunFolder) -> None:
        files = {str(file.relative_to(run.task)): file for file in run.task.rglob("*") if file.is_file()}
        media, disk = stored_media(run.task), run.task.stat().st_dev
        if sum(stat.st_size for stat in map(Path.stat, media.values()) if stat.st_dev != disk) <= _MOST_COPIED:
            files |= {f"media/{name}": file for name, file in media.items()}
            files.pop("media.arrow", None)  # it says where the originals lie
        shutil.rmtree(partial := self.path / ".task.partial", ignore_errors=True)
        for name, file in files.items():
            link_or_copy(file, partial / name)
        partial.rename(self.task)
