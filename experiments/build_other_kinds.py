"""Builds real tasks of images, ranking, survival, masks and boxes: `python build_other_kinds.py TASKS CHECKOUTS`.

It needs scikit-survival and Pillow, and Debian's dataset-fashion-mnist (Xiao and others, 2017). CHECKOUTS holds
these repositories from GitHub:

- microsoft/LightGBM, for the ranking sample in its examples
- zhixuhao/unet, for the cell membranes of the ISBI 2012 challenge (Arganda-Carreras and others, 2015)
- Shenggan/BCCD_Dataset, for blood cells with boxes

The survival tables are scikit-survival's copies of flchain (Dispenzieri and others, 2012), GBSG2 (Schumacher and
others, 1994) and WHAS500 (Hosmer, Lemeshow and May, 2008).
"""

import gzip
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.datasets import load_svmlight_file
from sksurv import datasets

FASHION = Path("/usr/share/datasets/fashion-mnist")


def write(folder: Path, metric: str, train: pd.DataFrame, test: pd.DataFrame, targets: list[str]) -> None:
    for part in ("public", "private"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    train.to_csv(folder / "public/train.csv", index=False)
    test.drop(columns=targets).to_csv(folder / "public/test.csv", index=False)
    test.to_csv(folder / "private/answers.csv", index=False)
    (folder / "public/description.md").write_text(f"Submissions are scored by {metric}.\n")


def fashion(folder: Path) -> None:
    parts = []
    for name, prefix in (("train", "train"), ("test", "t10k")):
        pixels, labels = (
            gzip.decompress((FASHION / f"{prefix}-{file}-ubyte.gz").read_bytes())
            for file in ("images-idx3", "labels-idx1")
        )
        (folder / "public" / name).mkdir(parents=True, exist_ok=True)
        for row, image in enumerate(np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)):
            Image.fromarray(image).save(folder / f"public/{name}/{name}{row}.png")
        classes = np.frombuffer(labels, np.uint8, offset=8)
        parts.append(pd.DataFrame({"id": [f"{name}{row}" for row in range(len(classes))], "label": classes}))
    write(folder, "accuracy", *parts, ["label"])


def ranking(folder: Path, examples: Path) -> None:
    parts = []
    for start, name in ((0, "train"), (10_000, "test")):
        features, grades = load_svmlight_file(examples / f"rank.{name}", n_features=301)
        sizes = np.loadtxt(examples / f"rank.{name}.query", int)
        rows = pd.DataFrame(features.toarray()).add_prefix("f").copy()
        ids = {"id": start + np.arange(len(rows)), "query_id": start + np.arange(len(sizes)).repeat(sizes)}
        parts.append(pd.concat([pd.DataFrame(ids), rows], axis=1).assign(relevance=grades.astype(int)))
    write(folder, "NDCG@10", *parts, ["relevance"])


def survival(folder: Path, features: pd.DataFrame, outcomes: np.ndarray) -> None:
    event, time = outcomes.dtype.names
    rows = features.drop(columns="chapter", errors="ignore")  # the cause of death
    rows = rows.assign(time=outcomes[time], event=outcomes[event].astype(int)).sample(frac=1, random_state=0)
    rows.insert(0, "id", range(len(rows)))
    write(folder, "the concordance index", rows[: len(rows) * 7 // 10], rows[len(rows) * 7 // 10 :], ["time", "event"])


def marked_images(folder: Path, images: list[Path], marks: list[Path], marks_in: str) -> None:
    """The last quarter is the test. Its marks go to `private`, in the layout of the training images."""
    for place, (image, mark) in enumerate(zip(images, marks, strict=True)):
        is_test = place >= len(images) * 3 // 4
        own = folder / ("private" if is_test else "public") / "train"
        copies = [(image, own / "images"), (mark, own / marks_in), *[(image, folder / "public/test")] * is_test]
        for file, to in copies:
            to.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, to)


if __name__ == "__main__":
    tasks, checkouts = map(Path, sys.argv[1:])
    fashion(tasks / "fashion-mnist")
    ranking(tasks / "search-results", checkouts / "LightGBM/examples/lambdarank")
    for name in ("flchain", "gbsg2", "whas500"):
        survival(tasks / name, *getattr(datasets, f"load_{name}")())
    slices, cells = checkouts / "unet/data/membrane/train", checkouts / "BCCD_Dataset/BCCD"
    marked_images(
        tasks / "membranes", *([slices / f"{part}/{k}.png" for k in range(30)] for part in ("image", "label")), "masks"
    )
    marked_images(
        tasks / "blood-cells", sorted(cells.glob("JPEGImages/*")), sorted(cells.glob("Annotations/*")), "annotations"
    )
