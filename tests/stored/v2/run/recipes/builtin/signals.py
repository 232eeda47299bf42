"""Statistics of each row's signal, which lies in a file or is listed in a cell."""

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import head_changes, head_remedy, head_seconds
from dsray.ml.head import HEAD_SPACE, fit_head
from dsray.ml.task import SEQUENCE_LENGTH, SEQUENCES, SIGNALS
from dsray.recipes import Change, Profile, Recipe, recipe

CHANNELS = 24  # with more, neighbouring ones are averaged
BANDS = 16
STEPS = 0  # of the signal's own course, beside its statistics
LISTED_STEPS = min(SEQUENCE_LENGTH, 2048)
SPACE = HEAD_SPACE


@recipe
def signals(data: Profile) -> Recipe:
    once = data.files * 0.01 + (data.rows + data.test_rows) * len(data.sequences) * 0.001
    course, finer = "Add the shape of each channel over time.", "Tell more frequencies apart."
    return Recipe(
        "signal statistics",
        "A kernel model on each channel's level, spread and spectrum.",
        when=bool(data.signals or data.sequences) and not data.regions,
        gain=8,
        seconds=head_seconds(data),
        once=once,
        joint=True,
        improvements=[
            Change("the signal's course", course, {"STEPS": 64}, once=once, when=bool(data.signals)),
            Change("finer spectrum", finer, {"BANDS": 48}, once=once),
            *head_changes(data),
        ],
        remedies=[head_remedy(data)],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_head(X, y, context)


def embed(rows: pd.DataFrame, context: Context) -> Array:
    with ThreadPoolExecutor(context.threads) as pool:
        parts = [list(pool.map(file_features, rows[name])) for name in SIGNALS]
        return np.hstack([*parts, *(list(map(cell_features, rows[name].fillna(""))) for name in SEQUENCES)])


def file_features(path: str) -> Array:
    features = signal_features(read_signal(path), STEPS)
    return np.pad(features, ((0, CHANNELS - len(features)), (0, 0))).ravel()


def cell_features(cell: str) -> Array:
    values = np.asarray(pd.to_numeric(cell.split(";"), errors="coerce"), float)
    return signal_features(values[None], LISTED_STEPS).ravel()


def read_signal(path: str) -> Array:
    """Return the channels as rows. An array's longest axis is taken for time, and a damaged file is flat."""
    try:
        if path.endswith(".npy"):
            values = np.atleast_2d(np.load(path, allow_pickle=False)).astype(float)
            values = np.moveaxis(values, int(np.argmax(values.shape)), -1).reshape(-1, max(values.shape))
        else:
            table = pd.read_parquet(path) if path.endswith(".parquet") else read_delimited(path)
            values = table.select_dtypes("number").to_numpy(float).T
    except (OSError, ValueError, EOFError):
        return np.zeros((1, 1))
    parts = np.array_split(values, min(len(values), CHANNELS)) if values.size else [np.zeros((1, 1))]
    return np.array([part.mean(axis=0) for part in parts])


def read_delimited(path: str) -> pd.DataFrame:
    """Read numbers that are cut by commas, tabs or semicolons. With the last two, a comma is a decimal mark."""
    text = Path(path).read_text("utf-8-sig", errors="replace")
    separator = next((mark for mark in ";\t" if mark in text[:1000]), ",")
    return pd.read_csv(io.StringIO(text if separator == "," else text.replace(",", ".")), sep=separator)


def signal_features(channels: Array, steps: int) -> Array:
    """Return a row of features for each channel."""
    known = np.isfinite(channels)
    mean = np.where(known, channels, 0).sum(axis=1, keepdims=True) / known.sum(axis=1, keepdims=True).clip(1)
    centred = np.where(known, channels - mean, 0)
    spread = centred.std(axis=1, keepdims=True)
    scaled = centred / (spread + 1e-30)
    power = np.abs(np.fft.rfft(scaled)) ** 2 / scaled.shape[1] ** 2
    band = (np.linspace(0, 1, power.shape[1], endpoint=False) ** 0.5 * BANDS).astype(int)  # narrower when low
    places = np.linspace(0, channels.shape[1] - 1, steps)
    parts = [
        np.arcsinh(mean),
        np.log(spread + 1e-12),
        1 - known.mean(axis=1, keepdims=True),
        np.arcsinh(np.quantile(scaled, [0, 0.05, 0.25, 0.5, 0.75, 0.95, 1], axis=1).T),
        np.arcsinh([(scaled**moment).mean(axis=1) for moment in (3, 4)]).T,
        np.log10([np.bincount(band, own, BANDS) + 1e-6 for own in power]),
        np.array([np.interp(places, np.arange(len(own)), own) for own in scaled]),
    ]
    return np.hstack(parts, dtype=np.float32)
