"""A plain peer for each kind: `python other_kinds_peer.py KIND PUBLIC SECONDS SUBMISSION`."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

STARTED = time.monotonic()


def images(public: Path, train: pd.DataFrame, test: pd.DataFrame, seconds: float) -> np.ndarray:
    """A network of two convolutions, whose learning rate falls to zero as the time ends."""
    import torch
    from PIL import Image
    from torch import nn

    def pixels(part: str, rows: pd.DataFrame) -> torch.Tensor:
        return (
            torch.tensor(np.stack([np.asarray(Image.open(public / f"{part}/{one}.png")) for one in rows.id]))[:, None]
            / 255
        )

    seen, unseen, labels = pixels("train", train), pixels("test", test), torch.tensor(train.label.to_numpy())
    layers = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(
        *layers, nn.Flatten(), nn.Dropout(0.25), nn.Linear(1600, 128), nn.ReLU(), nn.Linear(128, 10)
    )
    optimizer = torch.optim.Adam(network.parameters())
    while (left := 1 - (time.monotonic() - STARTED) / (seconds - 3)) > 0:
        batch, optimizer.param_groups[0]["lr"] = torch.randint(len(seen), (128,)), 2e-3 * left
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(seen[batch]), labels[batch]).backward()
        optimizer.step()
    with torch.inference_mode():
        return torch.cat([network.eval()(part) for part in unseen.split(500)]).argmax(1).numpy()


def ranking(public: Path, train: pd.DataFrame, test: pd.DataFrame, seconds: float) -> np.ndarray:
    from lightgbm import LGBMRanker

    names, sizes = list(test.columns[2:]), train.groupby("query_id").size()
    return LGBMRanker(verbose=-1).fit(train[names], train.relevance, group=sizes).predict(test[names])


def survival(public: Path, train: pd.DataFrame, test: pd.DataFrame, seconds: float) -> np.ndarray:
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.util import Surv

    features = pd.get_dummies(pd.concat([train, test])[test.columns[1:]]).astype(float)
    forest = RandomSurvivalForest(300, min_samples_leaf=15, n_jobs=2, random_state=0, low_memory=True)
    forest.fit(features[: len(train)], Surv.from_arrays(train.event, train.time))
    return forest.predict(features[len(train) :])


if __name__ == "__main__":
    kind, public, seconds, submission = sys.argv[1:]
    train, test = (pd.read_csv(Path(public, f"{part}.csv")) for part in ("train", "test"))
    test[["id"]].assign(prediction=globals()[kind](Path(public), train, test, float(seconds))).to_csv(
        submission, index=False
    )
