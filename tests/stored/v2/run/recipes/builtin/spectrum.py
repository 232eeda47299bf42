"""Simple features of each sound's spectrogram, which need no pretrained network."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from PIL import Image

from dsray.ml import Array, Context, Predict
from dsray.ml.changes import head_changes, head_remedy, head_seconds
from dsray.ml.head import HEAD_SPACE, fit_head
from dsray.ml.sounds import BANDS, spectrogram
from dsray.ml.task import SOUND_SECONDS, SOUNDS
from dsray.recipes import Change, Profile, Recipe, recipe

PARTS = 6 if SOUND_SECONDS < 3 else 1  # that each sound is cut into
SPACE = HEAD_SPACE


@recipe
def spectrum(data: Profile) -> Recipe:
    once = data.files * (0.001 + min(data.sound_seconds, 30) * 0.002)
    return Recipe(
        "spectrum",
        "A kernel model on how loud each band of the sound is, and how that changes.",
        when=bool(data.sounds) and not data.regions,
        gain=5,
        seconds=head_seconds(data),
        once=once,
        joint=True,
        improvements=[
            Change("the sound as a whole", "Ignore when things happen.", {"PARTS": 1}, once=once, when=PARTS > 1),
            Change("the sound in parts", "Note when things happen.", {"PARTS": 6}, once=once, when=PARTS == 1),
            *head_changes(data),
        ],
        remedies=[head_remedy(data)],
    )


def fit(X: pd.DataFrame, y: Array, context: Context) -> Predict:
    return fit_head(X, y, context)


def embed(rows: pd.DataFrame, context: Context) -> Array:
    with ThreadPoolExecutor(context.threads) as pool:
        return np.hstack([list(pool.map(sound_features, rows[name])) for name in SOUNDS])


def sound_features(path: str) -> Array:
    decibels = spectrogram(path)
    levels = (decibels - decibels.max()).clip(-70).astype(np.float32)
    changes = np.abs(np.diff(levels, axis=1, prepend=levels[:, :1])).mean(axis=1)
    course = np.asarray(Image.fromarray(levels).resize((PARTS, BANDS), Image.Resampling.BOX))
    overall = [decibels.max(), 10 * np.log(levels.shape[1])]
    parts = [course.ravel(), levels.std(axis=1), levels.max(axis=1), changes * 3, overall]
    return np.concatenate(parts, dtype=np.float32)
