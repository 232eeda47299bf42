"""Makes the model folder an MLflow model, and logs it."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import yaml
from mlflow import MlflowClient, pyfunc
from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType

from dsray.core.errors import some_of
from dsray.core.tree import Tree
from dsray.core.utils.files import write_durably
from dsray.core.utils.own_files import RECORD, OwnFiles
from dsray.data.features import Column
from dsray.data.media.files import MEDIA_KINDS
from dsray.journal.folder import RunFolder
from dsray.journal.history import reported_score
from dsray.predictor.card import CARD, ModelCard, read_card
from dsray.predictor.members import whole_sets
from dsray.predictor.predictor import typed_labels
from dsray.predictor.sides import side_names
from dsray.predictor.training import TRAINING
from dsray.predictor.versions import installed
from dsray.scoring.bands import quantile_names
from dsray.tracking.curves import ranking_key
from dsray.tracking.parent import scored
from dsray.tracking.store import NOTE_TAG, as_markdown, milliseconds

# dsray itself is copied into the model, so that serving needs neither Ray nor a way to install dsray.
_PACKAGES = ("core", "data", "journal", "metrics", "predictor", "problems", "sandbox", "scoring", "tasks")
_NEEDED = (
    "mlflow",
    "webencodings",
    "clevercsv",
    "psutil",
    "py-landlock",
    "pyarrow",
    "pydantic",
    "python-calamine",
)
_LONGEST_EXAMPLE = 3000
_DIGEST_TAG = "dsray.model"


def describe_model(folder: Path) -> bool:
    """Add MLflow's files to the folder. False if there is no whole model to describe."""
    if not (folder / CARD).exists():
        return False
    card = read_card(folder)
    if (members := next(whole_sets(folder, card), None)) is None:
        return False
    described, digest = folder / "MLmodel", _digest(folder)
    if (folder / "code").exists() and described.exists() and digest in described.read_text(encoding="utf-8"):
        return True
    described.unlink(missing_ok=True)  # it is written last, and says that the rest is there
    source, copy = Path(__file__).parents[1], folder / "code" / "dsray"
    shutil.rmtree(copy, ignore_errors=True)
    own = [source / "__init__.py", source / "tracking/__init__.py", source / "tracking/pyfunc.py"]
    for file in [*own, *(file for package in _PACKAGES for file in (source / package).rglob("*.py"))]:
        (path := copy / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, path)
    versions = {name: installed(name) or "" for name in _NEEDED} | members.versions
    python = versions.pop("python")
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in sorted(versions.items())]
    pins += ["pip", *card.packages] if card.packages else []
    environments = {
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]},
        "conda.yaml": {"channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pins}]},
    }
    OwnFiles(folder).write("requirements.txt", "\n".join(pins) + "\n")
    for name, environment in environments.items():
        OwnFiles(folder).write(name, yaml.safe_dump(environment))
    model = Model(signature=_signature(card), metadata={_DIGEST_TAG: digest})
    OwnFiles(folder).write("input_example.json", json.dumps(_example(card)))
    OwnFiles(folder).write("serving_input_example.json", json.dumps({"dataframe_records": _example(card)}))
    model.saved_input_example_info = {
        "artifact_path": "input_example.json",
        "serving_input_path": "serving_input_example.json",
        "type": "dataframe",
        "pandas_orient": "records",
    }
    pyfunc.add_to_model(
        model, "dsray.tracking.pyfunc", code="code", conda_env="conda.yaml", python_env="python_env.yaml"
    )
    write_durably(described, model.to_yaml())
    return True


def log_model(client: MlflowClient, experiment: str, run_id: str, run: RunFolder, tree: Tree) -> None:
    """Log the winner's model, once, however often the run is synced."""
    digest = _digest(folder := run.model)
    for known in client.search_logged_models([experiment], f"source_run_id = '{run_id}'"):
        if known.tags.get(_DIGEST_TAG) == digest and known.status == LoggedModelStatus.READY:
            return
        if known.status != LoggedModelStatus.READY:  # a kill cut it short
            client.delete_logged_model(known.model_id)
    card, name = read_card(folder), re.sub(r"[^\w-]+", "-", f"{tree.start.task.name[:80]}-{run.path.name[:80]}")
    facts = {"node": card.winner, "metric": card.task.metric, "target": ", ".join(card.task.targets)[:500]}
    model = client.create_logged_model(experiment, name, run_id, {_DIGEST_TAG: digest}, facts, card.task.problem)
    winner = next(node for node in tree.nodes if node.name == card.winner)
    client.set_logged_model_tags(model.model_id, {NOTE_TAG: _description(card, scored(tree, winner), model.model_id)})
    score = Metric(
        ranking_key(tree), reported_score(tree, winner) or 0, milliseconds(tree.updated), 0, model_id=model.model_id
    )
    client.log_batch(run_id, [score], synchronous=True)
    with tempfile.TemporaryDirectory() as links:  # others may read the store, so it gets no training data
        left_out = shutil.ignore_patterns(TRAINING, RECORD)
        shutil.copytree(folder.resolve(), links, ignore=left_out, copy_function=os.symlink, dirs_exist_ok=True)
        client.log_model_artifacts(model.model_id, links)
    client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")


def _description(card: ModelCard, score: str, model_id: str) -> str:
    about = as_markdown(f"It predicts {some_of(card.task.targets)}. It is node {card.winner}, with {score}.")
    example = json.dumps(_example(card)).replace("`", r"\u0060")
    rows = example if len(example) < _LONGEST_EXAMPLE else "model.input_example"
    return (
        f"{about}\n\n```python\nimport mlflow, pandas\n\n"
        f'model = mlflow.pyfunc.load_model("models:/{model_id}")\n'
        f"model.predict(pandas.DataFrame({rows}))\n```\n\n"
        f"To serve it: `mlflow models serve -m models:/{model_id} --env-manager local`"
    )


def _example(card: ModelCard) -> list[dict[str, object]]:
    """Return a row of the right types. It is made up, as the store gets no training data."""

    def cell(column: Column) -> object:
        if column.kind == "number":
            return float(f"{(column.spelling.largest or 2) / 2:.2g}")
        return column.levels[0] if column.levels else "2024-01-31" if column.kind == "time" else ""

    keys = {key.own for join in card.task.joins for key in join.keys if not key.is_time}
    inputs = (column for column in card.task.columns if not column.notes_of)
    return [{column.name: "" if column.name in keys and not column.fractional else cell(column) for column in inputs}]


def _digest(folder: Path) -> str:
    return hashlib.sha256((folder / CARD).read_bytes()).hexdigest()[:16]


def _signature(card: ModelCard) -> ModelSignature | None:
    if card.task.series:  # it takes rows to forecast or a history, and MLflow would drop the columns of one
        return None
    form = card.task.form
    own = [ColSpec(_input_type(column), column.name) for column in card.task.columns if not column.notes_of]
    sides = [name for name in side_names(card.task) if name not in {column.name for column in own}]
    inputs = Schema([*own, *(ColSpec(AnyType(), name, required=False) for name in sides)])  # type: ignore[no-untyped-call]
    types = ["double" if card.task.kind.is_numeric else "string"] * len(form.written)
    for place, labels in enumerate([*form.labels, *form.labels[:1] * len(form.unseen)] if form.labels else []):
        typed = None if form.separator else typed_labels(labels)
        types[place] = "string" if typed is None else "boolean" if "True" in typed else "long"
    quantiles = [ColSpec("double", name) for name in quantile_names(card.task.targets[0], card.task.quantiles)]
    outputs = Schema([*(ColSpec(kind, name) for kind, name in zip(types, form.written, strict=True)), *quantiles])
    params = [ParamSpec("probabilities", "boolean", False)] if card.task.kind.has_probabilities else []
    params += [ParamSpec("threshold", "double", -1.0)] if card.task.problem in ("binary", "multilabel") else []
    params += [ParamSpec("interval", "double", -1.0)] if card.bands else []
    params += [ParamSpec("explain", "boolean", False)] if card.task.kind.is_numeric else []
    if any(join.events and not join.events.as_of for join in card.task.joins):
        params.append(ParamSpec("as_of", "string", ""))
    return ModelSignature(inputs, outputs, ParamSchema(params)) if params else ModelSignature(inputs, outputs)


def _input_type(column: Column) -> str | AnyType:
    """Return a column's type in the signature.

    MLflow refuses int64 for a double, a gap for a long, and True or a date for a string. dsray reads them all.
    """
    if column.fractional and not column.spelling.percent:
        return "double"
    words = column.kind in ("text", *MEDIA_KINDS) or any(
        level[:1].isalpha() and level.lower() not in ("true", "false") for level in column.levels
    )
    return "string" if words else AnyType()  # type: ignore[no-untyped-call]
