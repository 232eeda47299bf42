"""The model folder: model.json, the trained members, what was kept of side tables, and what retraining needs."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pydantic import Field, ValidationError

from dsray.core.errors import DsrayError
from dsray.core.node import Record
from dsray.core.options.types import Requirements
from dsray.core.tree import Tree
from dsray.core.utils.files import link_or_copy, write_durably
from dsray.journal.folder import RunFolder, stage_name
from dsray.predictor.training import Training
from dsray.predictor.versions import installed
from dsray.problems import InvalidPredictions
from dsray.scoring.adjustments import Adjustment
from dsray.scoring.bands import Bands
from dsray.scoring.blending import Fitted, Mixture
from dsray.tasks.task import TaskSpec

MODEL_FORMAT = 2
CARD, MEMBERS, LOOKUPS = "model.json", "members", "lookups"


class ModelCard(Record):
    format: int = MODEL_FORMAT
    dsray: str | None = None  # the version that wrote it, which format 1 lacks
    winner: str
    task: TaskSpec
    mixture: Mixture
    rule: list[float] | None
    adjustment: Adjustment = Adjustment()
    bands: list[Bands] = Field(default_factory=list)  # for each numeric target
    score: float | None = None  # on the run's held-out rows
    predict_seconds: float | None = None  # for 1,000 rows
    threads: int
    pretrained: list[str] = Field(default_factory=list)  # the weights that its members may load by name
    packages: Requirements = ()  # that its members declare
    side_file_readers: list[int] = Field(default_factory=list)  # nodes that are fitted again to fresh side rows
    reads_side_rows: bool = False
    versions: dict[int, dict[str, str]] = Field(default_factory=dict)  # by node

    @property
    def decision_rule(self) -> np.ndarray | None:
        return None if self.rule is None else np.array(self.rule)

    @property
    def nodes(self) -> list[int]:
        return sorted({model.node for model in self.mixture.models()})

    def mix(self, outputs: Mapping[Fitted, bytes], rows: int) -> np.ndarray:
        """Return the mixture's predictions, given each member's output for these rows."""
        try:
            return self.mixture.predict(self.task.pooling, lambda model: self.task.kind.read(outputs[model], rows))
        except InvalidPredictions as error:
            raise DsrayError(f"A saved model failed: {error}.") from None


def member_file(model: Fitted) -> str:
    return f"{model.node:03d}-{stage_name(model.fold)}.pickle"


def find_model(path: Path) -> Path:
    """Return the model folder, given a run folder or a copy of the model folder."""
    for folder in (path / "model", path):
        if (folder / CARD).is_file():
            return folder
    if (path / "task" / "script.json").exists():
        raise DsrayError(f"{path} is a run of free scripts, which leave no model. Run its best_solution.py.")
    if (path / "journal.jsonl").exists():
        raise DsrayError(f"The run in {path} has no finished node yet. Go on with `dsray resume {path}`.")
    raise DsrayError(f"{path} holds no run and no model. Give a run folder.")


def read_card(folder: Path) -> ModelCard:
    try:
        fields = json.loads((folder / CARD).read_bytes())
        if fields["format"] > MODEL_FORMAT:
            raise DsrayError(
                f"{folder} has format {fields['format']}, and this dsray reads up to {MODEL_FORMAT}. Upgrade dsray."
            )
        return ModelCard.model_validate(fields)
    except (ValidationError, ValueError, KeyError, TypeError):
        raise DsrayError(f"{folder / CARD} is damaged. Restore it, or resume its run.") from None


def write_model(run: RunFolder, tree: Tree, card: ModelCard, folder: Path) -> None:
    """Write a model folder. The card changes in one step, once all that it names is in place."""
    models, training = card.mixture.models(), Training(folder)
    files = {folder / MEMBERS / member_file(model): run.saved_model(model.node, model.fold) for model in models}
    files |= {folder / LOOKUPS / file.name: file for file in run.task.glob(f"{LOOKUPS}/*.arrow")}
    for path, source in files.items():
        if source.exists() and not (path.exists() and path.samefile(source)):
            link_or_copy(source, path)
    training.save(run, tree, card.nodes)
    saved = {node: run.versions(node) for node in card.nodes}
    facts = {
        "dsray": installed("dsray"),
        "versions": {node: json.loads(file.read_bytes()) for node, file in saved.items() if file.exists()},
        "task": card.task.model_copy(update={"secret_paths": ()}),
    }
    write_durably(folder / CARD, card.model_copy(update=facts).model_dump_json())
    training.keep_only(card.nodes)
    for stale in set(folder.glob(f"{MEMBERS}/*.pickle")) - set(files):
        stale.unlink()
