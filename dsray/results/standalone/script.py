"""The fixed part of a standalone script. Its constants get the task's values, and dsray's own names are copied in."""

import argparse
import dataclasses
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dsray.core.periods import time_order, time_ranks
from dsray.core.splits import Splitter
from dsray.data.sides.events import own_ages


class Record:
    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def model_copy(self, update: dict[str, Any]) -> Any:
        return type(self)(**vars(self) | update)


class Column(Record):
    name: str
    kind: str
    levels: tuple[str, ...] = ()
    decimal: str = "."
    day_first: bool = False
    notes_of: str | None = None
    odd: Any = None  # the value of each cell that the plain reading would get wrong


FILES: dict[str, list[str]] = {}
READING: dict[str, dict[str, Any]] = {}  # pandas' arguments, by file
COLUMNS: list[Column] = []
TARGETS: list[Column] = []
ROLES: dict[str, Column] = {}  # the weights, groups and times
JOINS: list[Any] = []
SERIES: Any = None
TASK: dict[str, Any] = {}
SUBMISSION: dict[str, Any] = {}
PARAMS: dict[str, Any] = {}
TypedReader = pd.DataFrame


def read_file(path: Path, how: dict[str, Any]) -> pd.DataFrame:
    kind = path.suffix.lower()
    if kind in (".parquet", ".pq", ".feather", ".arrow"):
        table = (pd.read_parquet if kind in (".parquet", ".pq") else pd.read_feather)(path)
    elif kind in (".jsonl", ".ndjson"):
        table = pd.read_json(path, lines=True, dtype=False, convert_dates=False)
    elif kind.startswith((".xls", ".ods")):
        table = pd.read_excel(path, dtype=str, keep_default_na=False, **how)
    else:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, **how)
    table = table.astype("string").fillna("").apply(lambda cells: cells.str.strip())
    return table[(table != "").any(axis=1)].rename(columns=lambda name: str(name).strip()).reset_index(drop=True)


def read_table(folder: Path, role: str) -> pd.DataFrame:
    """Read a table's cells as text, from wherever its files lie under the folder."""
    parts = []
    for name in FILES[role]:
        found = sorted((path for path in folder.rglob("*") if path.name == name), key=lambda path: len(path.parts))
        if not found:
            raise SystemExit(f"{folder} has no {name}. Give the folder that holds the task's files.")
        parts.append(read_file(found[0], READING.get(name, {})))
    return pd.concat(parts, ignore_index=True)


def cells_of(table: pd.DataFrame, name: str) -> pd.Series:
    alike = [own for own in table if own.lower().replace("_", " ") == name.lower().replace("_", " ")]
    return table[name if name in table or not alike else alike[0]]


def read_column(table: pd.DataFrame, column: Column) -> pd.Series:
    text = cells_of(table, column.notes_of or column.name)
    if column.kind == "number":
        digits = text.str.replace("." if column.decimal == "," else ",", "").str.replace(",", ".")
        values = pd.to_numeric(digits.str.strip("$€£% "), errors="coerce").astype(float)
    elif column.kind == "time":
        values = pd.to_datetime(text, errors="coerce", format="mixed", dayfirst=column.day_first, utc=True)
        values = values.dt.tz_localize(None).dt.as_unit("us")
    else:
        values = text.astype("str")
    if column.odd:
        odd = text[text.isin(list(column.odd))].astype(object).map(column.odd)
        values[odd.index] = odd.astype(values.dtype)
    if column.kind == "category":
        return pd.Series(pd.Categorical.from_codes(pd.Index(column.levels).get_indexer(values), column.levels))
    return values


def key_cells(table: pd.DataFrame, name: str, is_time: bool = False) -> pd.Series:
    if is_time:
        return read_column(table, Column(name=name, kind="time"))
    return cells_of(table, name).astype("str").where(lambda text: text != "").astype("category")


def read_columns(table: pd.DataFrame, columns: list[Column], is_side: bool = False) -> pd.DataFrame:
    read = {
        column.name: key_cells(table, column.name) if is_side and column.kind == "key" else read_column(table, column)
        for column in columns
    }
    return pd.DataFrame(read, table.index)


def read_sides(folder: Path) -> list[tuple[Any, pd.DataFrame]]:
    """Return each side table's join and rows."""
    sides = []
    for join in JOINS:
        table, lookups = read_table(folder, join.name), {}
        for link in join.links:
            linked = read_table(folder, link.name)
            lookups[link.lookup_name] = link.lookup(linked, read_columns(linked, link.columns, is_side=True))
        sides.append((join, join.with_keys(table, read_columns(table, join.columns, is_side=True), lookups)))
    return sides


def features_of(table: pd.DataFrame, sides: list[tuple[Any, pd.DataFrame]], folder: Path) -> pd.DataFrame:
    parts = [own := read_columns(table, COLUMNS)]
    for column in (column for column in COLUMNS if column.kind in ("image", "audio", "signal")):
        paths = {name: str(path) for path in folder.rglob("*.*") for name in (path.stem, path.name)}
        paths |= {str(path.relative_to(folder)): str(path) for path in folder.rglob("*.*")}
        own[column.name] = own[column.name].map(lambda cell, paths=paths: paths.get(cell) or paths[Path(cell).name])
    for join, side in sides:
        cells = join.own_cells(table)
        times = own[[name for name in TASK["as_of"] if name not in cells]]
        parts.append(join.features(join.lookup(side), cells.join(times)))
    return pd.concat([*parts, own_ages(own, TASK["as_of"], TASK["aged"])], axis=1)


def labels_of(table: pd.DataFrame) -> np.ndarray:
    """Return a row of labels for each row, with a missing value where it has none."""
    if separator := TASK["separator"]:
        lists = cells_of(table, TARGETS[0].name).str.lower().str.split(separator.strip() or " ", regex=False)
        labels = [{label.strip(" []'\"") for label in row} for row in lists]
        return np.array([[name.lower() in row for name in TASK["classes"]] for row in labels], float)
    values = read_columns(table, TARGETS).replace("", None).to_numpy()
    values = values / values.sum(axis=1, keepdims=True) if SUBMISSION["as_shares"] else values
    return np.asarray(
        values.argmax(axis=1)[:, None] if TASK["problem"] == "multiclass" and len(TARGETS) > 1 else values
    )


@dataclasses.dataclass
class Context:
    """What `fit` gets beside its rows."""

    problem: str
    classes: int
    targets: int
    metric: str
    params: dict[str, Any]
    scratch: Path
    test: pd.DataFrame
    past: pd.DataFrame
    weights: np.ndarray | None
    labels: np.ndarray
    splitter: Splitter
    sides: list[tuple[Any, pd.DataFrame]]
    side_files: dict[str, Path]
    feature_sets: dict[str, tuple[str, ...]]
    monotone: dict[str, int]
    series: Any
    device: str
    seed: int = 0
    threads: int = os.cpu_count() or 1
    seconds_left: float = 3600.0

    @property
    def groups(self) -> np.ndarray | None:
        return self.splitter.groups

    @property
    def times(self) -> np.ndarray | None:
        return self.splitter.times

    def split(self, share: float = 0.15) -> tuple[np.ndarray, np.ndarray]:
        folds = self.splitter.folds(self.labels, 1, share, self.seed)
        return (folds or Splitter().folds(self.labels, 1, 0.5, self.seed))[0]

    def side_rows(
        self, name: str, rows: pd.DataFrame, columns: Any = None, days: float | None = None, by: str | None = None
    ) -> pd.DataFrame:
        join, side = next(pair for pair in self.sides if pair[0].name == name)
        seen = join.before_each(side, rows, days, ([key.own for key in join.keys].index(by),) if by else None)
        return seen if columns is None else seen[["_row", "_age", *columns]]


def embedding_fit(fit: Callable[..., Any], embed: Callable[..., Any]) -> Callable[..., Any]:
    """Return a `fit` whose rows also have the vectors of `embed`."""

    def fit_with_vectors(X: pd.DataFrame, y: np.ndarray, context: Context) -> Callable[..., Any]:
        def widened(rows: pd.DataFrame) -> pd.DataFrame:
            vectors = np.asarray(embed(rows.copy(), dataclasses.replace(context, params={})), np.float32)
            return rows.join(pd.DataFrame(vectors, rows.index).add_prefix("embed_"))

        predict = fit(widened(X), y, context)
        return lambda rows: predict(widened(rows))

    return fit_with_vectors


def train(fit: Callable[..., Any], folder: Path, scratch: Path) -> tuple[Callable[..., Any], pd.DataFrame]:
    """Train on all the rows that have labels. Return the model, and the test rows' features."""
    table, sides = read_table(folder, "train"), read_sides(folder)
    X, test = (features_of(rows, sides, folder) for rows in (table, read_table(folder, "test")))
    y, roles = labels_of(table), {role: read_column(table, column) for role, column in ROLES.items()}
    rows = np.flatnonzero(pd.notna(y).all(axis=1) & (roles["weight"] > 0 if "weight" in roles else True))
    rows = np.random.default_rng(0).permutation(rows)
    groups = pd.factorize(roles["group"])[0] if "group" in roles else None
    times = time_ranks(X, TASK["time_columns"]) if TASK["time_columns"] else None
    times = roles["time"].rank(method="dense").fillna(0).to_numpy() if "time" in roles else times
    if SERIES:
        groups, steps = pd.factorize(SERIES.ids(X))[0], pd.Series(SERIES.steps(X))
        times = (steps - (steps.groupby(groups).transform("max") if SERIES.own_ends else steps.max())).to_numpy()
    rows = rows if times is None else rows[np.argsort(times[rows], kind="stable")]
    X, y = X.take(rows).reset_index(drop=True), y[rows] if TASK["targets"] > 1 else y[rows, 0]
    y = y.astype(np.int64) if TASK["classes"] else y
    files = {join.name: scratch / f"{join.name}.parquet" for join in JOINS if TASK["reads_side_files"]}
    for join, side in sides if files else ():
        join.for_candidates(side, pd.concat([X, test], ignore_index=True)).to_parquet(files[join.name])
    past = read_columns(table, [Column(name=name, kind="number") for name in (SERIES.past if SERIES else ())])
    context = Context(
        problem=TASK["problem"],
        classes=2 if TASK["problem"] == "multilabel" else len(TASK["classes"]),
        targets=TASK["targets"],
        metric=TASK["metric"],
        params=PARAMS,
        scratch=scratch,
        test=test,
        past=past.take(rows).reset_index(drop=True),
        weights=(roles["weight"][rows] / roles["weight"][rows].mean()).to_numpy() if "weight" in roles else None,
        labels=y,
        splitter=Splitter(groups, times).take(rows),
        sides=sides,
        side_files=files,
        feature_sets=TASK["feature_sets"],
        monotone=TASK["monotone"],
        series=SERIES,
        device="cuda" if TASK["gpu"] and Path("/dev/nvidiactl").exists() else "cpu",
    )
    return fit(X, y.copy(), context), test


def adjusted(given: Any) -> np.ndarray:
    """Return a model's predictions in one shape, with the run's last adjustment."""
    if TASK["problem"] == "text":
        return np.array(list(given), dtype=object)
    values, (scale, shift) = np.asarray(given, float).reshape(len(given), -1), SUBMISSION["adjustment"]
    if TASK["problem"] in ("binary", "ordinal") and values.shape[1] > 1:
        values = (values @ np.arange(values.shape[1]) / values.sum(axis=1))[:, None]
    if TASK["problem"] == "regression":
        values = (values * scale + shift).clip(SUBMISSION["least"] if SUBMISSION["least"] is not None else -np.inf)
    elif (scale, shift) != (1, 0):
        values = 1 / (1 + ((1 - values).clip(1e-9) / values.clip(1e-9)) ** scale * np.exp(-shift))
    is_shared = TASK["problem"] == "multiclass" or SUBMISSION["as_shares"]
    return values.clip(1e-15) / values.clip(1e-15).sum(axis=1, keepdims=True) if is_shared else values


def cells_for(predicted: np.ndarray) -> pd.DataFrame:
    """Return the submission's columns of values, probabilities or labels."""
    form, problem, rule = SUBMISSION, TASK["problem"], np.array(SUBMISSION["rule"] or [])
    if not form["labels"]:
        if problem == "binary" and len(form["columns"]) == 2:
            predicted = np.hstack([1 - predicted, predicted])
        predicted = predicted * (1 - form["unseen_share"] * len(form["unseen"])) if form["unseen"] else predicted
        return pd.DataFrame(predicted, columns=form["columns"]).assign(
            **dict.fromkeys(form["unseen"], form["unseen_share"])
        )
    names = [np.array(labels, dtype=object) for labels in form["labels"]]
    if form["separator"]:
        chosen = np.argsort(-predicted, kind="stable")[:, : form["top"]] if form["top"] else predicted > rule
        return pd.DataFrame({form["columns"][0]: [form["separator"].join(names[0][row]) for row in chosen]})
    if problem == "multiclass":
        decided = (predicted * rule).argmax(axis=1)[:, None]
    else:
        decided = (predicted > rule).astype(int) if problem == "multilabel" else np.searchsorted(rule, predicted)
    cells = {name: names[place][decided[:, place]] for place, name in enumerate(form["columns"])}
    return pd.DataFrame(cells | dict.fromkeys(form["unseen"], names[0][0]))


def submission_for(predicted: np.ndarray, folder: Path) -> pd.DataFrame:
    """Put the predictions beside the test rows' ids, in the order of any sample."""
    test, submission = read_table(folder, "test"), cells_for(predicted)
    for name, (parts, separator) in SUBMISSION["ids"].items():  # made of the test's columns, or counting its rows
        texts = [cells_of(test, part) for part in parts] or [pd.Series(test.index + 1).astype("string")]
        submission[name] = texts[0].str.cat(texts[1:], sep=separator) if texts[1:] else texts[0]
    if "sample" in FILES:
        sample, ids = read_table(folder, "sample"), list(SUBMISSION["ids"])
        in_order = sample[ids].merge(submission.drop_duplicates(ids), how="left") if ids else submission
        is_matched = len(in_order) == len(sample) and not in_order[SUBMISSION["columns"]].isna().any(axis=None)
        if not is_matched and not (SUBMISSION["by_position"] and len(sample) == len(submission)):
            raise SystemExit("The sample submission's rows don't match the test rows.")
        written = [*SUBMISSION["columns"], *SUBMISSION["unseen"]]
        return sample.assign(**(in_order if is_matched else submission)[written])
    return submission[SUBMISSION["header"]]


def main(fit: Callable[..., Any]) -> None:
    parser = argparse.ArgumentParser(description="Train on a task's files, and write its submission.")
    usual = Path("/kaggle/input") if Path("/kaggle/input").is_dir() else Path()
    parser.add_argument("folder", nargs="?", type=Path, default=usual, help="The folder that holds the task's files.")
    parser.add_argument("--out", type=Path, default=Path("submission.csv"))
    given = parser.parse_args(None if "__file__" in globals() else [])  # a notebook has no arguments
    if pd.__version__ < "3":  # the model's code counts on these defaults of pandas 3
        pd.options.future.infer_string = pd.options.mode.copy_on_write = True
    with tempfile.TemporaryDirectory() as scratch:
        predict, test = train(fit, given.folder, Path(scratch))
        order = time_order(test, TASK["time_columns"])
        predicted = adjusted(predict(test.take(order).reset_index(drop=True)))[np.argsort(order)]
    submission_for(predicted, given.folder).to_csv(given.out, index=False)
    print(f"Wrote {given.out}")
