"""Each row's Shapley contributions, under the names of the user's own columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError
from dsray.data.findings import Findings
from dsray.data.media.files import MediaFile
from dsray.data.tables import Table
from dsray.predictor.batch import Batch
from dsray.predictor.card import ModelCard
from dsray.predictor.rows import row_ids
from dsray.predictor.runner import Predict
from dsray.scoring.shapley import balanced_subset, shapley_values
from dsray.tasks.task import TaskSpec

_POOL, _MEDIA_POOL, _SMALLEST_POOL = 300, 24, 10  # rows to choose the background from
_FEWEST, _USUAL, _MOST = 6, 16, 100  # background rows
_SECONDS_A_ROW = 0.15
_REASONS = 3


@dataclass(frozen=True)
class Explanation:
    """It has a line for each row, or for each target of each row."""

    given: Table
    features: pd.DataFrame
    ids: dict[str, pd.Series]
    rows: np.ndarray  # the row of each line
    outputs: pd.Series | None  # the class or the target of each line, if there are several
    what: pd.Series  # each line's prediction, in words
    contributions: pd.DataFrame
    base: np.ndarray
    predicted: np.ndarray

    def table(self) -> pd.DataFrame:
        def unused(name: str) -> str:
            return unused(f"{name}_") if name in self.contributions else name

        first = {name: ids.take(self.rows).array for name, ids in self.ids.items() if name not in self.contributions}
        first |= {} if self.outputs is None else {unused(str(self.outputs.name)): self.outputs.array}
        last = {unused("base_value"): self.base, unused("prediction"): self.predicted}
        return pd.concat([pd.DataFrame(first), self.contributions, pd.DataFrame(last)], axis=1)

    def in_words(self) -> Iterator[str]:
        """Yield a paragraph for each line, with its main reasons."""
        columns = {**self.features.select_dtypes(["number", "category"]), **self.given.frame}
        cells = Table("", pd.DataFrame({name: columns[name] for name in columns}))
        texts = {name: cells.text(own) for name, own in cells.match(self.contributions).items()}
        for line, row in enumerate(self.rows):
            named = ", ".join(f"{name} {ids[row]}" for name, ids in self.ids.items())
            lines = [
                f"{named or f'Row {self.given.row_number(row)}'}: {self.what[line]} is "
                f"{_figure(self.predicted[line])}, where the usual is {_figure(self.base[line])}"
            ]
            own = self.contributions.iloc[line]
            for name in own[own != 0].abs().nlargest(_REASONS).index:
                value = f" ({texts[name][row][:40] or 'empty'})" if name in texts else ""
                lines.append(
                    f"  {name}{value} {'raises' if own[name] > 0 else 'lowers'} it by {_figure(abs(own[name]), 3)}"
                )
            yield "\n".join(lines)


def background_rows(batch: Batch, stored_task: Path, findings: Findings) -> tuple[pd.DataFrame, dict[str, MediaFile]]:
    """Return usual rows to compare with, and their media files. For a forecast they are the run's test rows."""
    spec, file = batch.spec, stored_task / ("test.arrow" if batch.spec.series else "train.arrow")
    is_stored = file.exists() and (not spec.media or not (stored_task / "media.arrow").exists())
    if not is_stored and len(batch.features) < _SMALLEST_POOL:
        raise DsrayError(
            f"This copy of the model has no training rows to compare with. Give at least {_SMALLEST_POOL} rows, or use "
            "a copy that has training/."
        )
    if not is_stored:
        findings.warn("This copy of the model has no training rows, so each row is compared with the others given.")
    rows = pd.read_feather(file)[batch.features.columns] if is_stored else batch.features
    rows = rows.sample(min(len(rows), _MEDIA_POOL if spec.media else _POOL), random_state=0, ignore_index=True)
    if not is_stored:
        return rows, {}
    paths = {name: f"{stored_task}/media/" + rows[name] for name in spec.media}
    return rows.assign(**paths), {path: MediaFile(path, path) for column in paths.values() for path in column}


def explain(card: ModelCard, batch: Batch, pool: pd.DataFrame, predict: Predict) -> Explanation:
    spec, rows = batch.spec, batch.features
    groups = spec.feature_groups(name for name in rows if name not in spec.keys)
    if spec.keys:  # a key and its time move together, since code that reads side rows needs a real pair
        groups[key := ", ".join(spec.keys)] = list(spec.keys)

    def as_matrix(rows: pd.DataFrame) -> np.ndarray:
        return predict(rows).reshape(len(rows), -1)

    predicted, usual = as_matrix(rows), as_matrix(pool)
    chosen = balanced_subset(pool, usual, _background_size(card, len(groups)))
    values = shapley_values(as_matrix, rows, pool.take(chosen), list(groups.values()), (predicted, usual[chosen]))
    if spec.problem == "multiclass":
        row, output = np.arange(len(rows)), predicted.argmax(axis=1)
    else:
        row, output = np.divmod(np.arange(predicted.size), predicted.shape[1])
    contributions = pd.DataFrame(values[row, :, output], columns=list(groups))
    if spec.keys and np.abs(contributions[key]).max() <= 1e-9 * np.abs(predicted).max():
        del contributions[key]
    names, what = _outputs(spec)
    outputs = pd.Series(np.array(names)[output], name="class" if spec.problem == "multiclass" else "target")
    return Explanation(
        given=batch.table,
        features=rows,
        ids=row_ids(batch.table, spec),
        rows=row,
        outputs=outputs if len(names) > 1 else None,
        what=outputs.map(what.format),
        contributions=contributions,
        base=usual[chosen].mean(axis=0)[output],
        predicted=predicted[row, output],
    )


def _background_size(card: ModelCard, groups: int) -> int:
    """Return as many background rows as the model is quick enough for."""
    if card.task.media or card.pretrained:
        return _FEWEST
    if not card.predict_seconds:
        return _USUAL
    return int(np.clip(_SECONDS_A_ROW / (2 * groups * card.predict_seconds / 1000), _FEWEST, _MOST))


def _outputs(spec: TaskSpec) -> tuple[list[str], str]:
    """Return the name of each output, and a phrase for its prediction."""
    if spec.problem == "ordinal":
        return spec.targets, "the place of {} among its grades, from 0,"
    if not spec.kind.has_probabilities:
        return spec.kind.output_names(spec.targets), "{}"
    return spec.classes[1:] if spec.problem == "binary" else spec.classes, "the probability of {!r}"


def _figure(value: float, digits: int = 4) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
