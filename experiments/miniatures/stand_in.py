"""Writes a small made-up task in a competition's layout.

Each row has a hidden `kind`, which sets its labels and shows in its numbers, words, images, sounds and signals.
"""

import json
import runpy
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import py7zr
import soundfile
import yaml
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, SecondaryCaptureImageStorage

SIDE = 32  # of an image
WRITERS: dict[str, tuple[Callable[["StandIn"], None], int]] = {}
_FILLERS = ["the", "a", "of", "and", "it", "was", "on", "we", "so", "very", "then", "there", "some", "with", "our"]
_RATE = 8000


def miniature(*competitions: str, kinds: int = 6) -> Callable[[Callable[["StandIn"], None]], None]:
    def register(write: Callable[[StandIn], None]) -> None:
        WRITERS.update(dict.fromkeys(competitions, (write, kinds)))

    return register


class StandIn:
    def __init__(self, competition: Path, folder: Path, kinds: int) -> None:
        self.name, self._competition, self._folder = competition.name, competition, folder
        self.public, self.random = folder / "prepared/public", np.random.default_rng(0)
        self.rows = max(192, kinds * 8)
        self.is_test = np.arange(self.rows) >= self.rows * 3 // 4
        sizes = self.rows * 3 // 4, self.rows // 4
        self.kind = np.concatenate([self.random.permutation(size) % kinds for size in sizes])
        self._looks = self.random.integers(30, 220, (kinds, 4, 4, 3))
        self.public.mkdir(parents=True)
        (folder / "prepared/private").mkdir()
        shutil.copy(competition / "description.md", self.public)

    def constant(self, module: str, name: str) -> Any:
        """Return a constant of the competition's own code, such as its classes."""
        return runpy.run_path(str(self._competition / f"{module}.py"))[name]

    # Columns

    def ids(self, suffix: str = "", digits: int = 12) -> list[str]:
        return [f"a{self.random.bytes(20).hex()[: digits - 1]}{suffix}" for _ in range(self.rows)]

    def codes(self, least: int = 10**8) -> np.ndarray:
        return least + self.random.choice(least * 9, self.rows, replace=False)

    def counters(self, first: int = 0) -> np.ndarray:
        """Number the training rows, and the test rows again from the start."""
        return first + np.arange(self.rows) - self.is_test * (~self.is_test).sum()

    def groups(self, size: int) -> np.ndarray:
        return np.arange(self.rows) // size

    def labels(self, values: Iterable[Any]) -> np.ndarray:
        choices = np.array(list(values))
        return choices[self.kind % len(choices)]

    def flags(self, names: Sequence[str], exclusive: bool = False) -> dict[str, np.ndarray]:
        """Return a column of 0 and 1 for each name."""
        second = self.kind if exclusive else self.kind * 2 + 1
        marked = self.kind % len(names), second % len(names)
        return {name: ((marked[0] == k) | (marked[1] == k)).astype(int) for k, name in enumerate(names)}

    def lists(self, names: Sequence[str], separator: str = " ") -> list[str]:
        """Return one or two labels for each row. Some of the second ones are there by chance."""
        seconds = np.where(self.random.random(self.rows) < 0.6, self.kind, self.random.integers(0, 99, self.rows))
        pairs = zip(self.kind % len(names), seconds % len(names), strict=True)
        return [separator.join(names[k] for k in sorted(set(pair))) for pair in pairs]

    def numbers(self, least: float = 0.0, scale: float = 1.0) -> np.ndarray:
        return (least + scale * (self.kind + self.random.uniform(0, 1.5, self.rows))).round(4)

    def features(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        levels = self._looks.reshape(len(self._looks), -1)[self.kind] / 50
        return {name: self.random.normal(levels[:, k % 48], 0.5).round(4) for k, name in enumerate(names)}

    def noise(self, values: Iterable[Any]) -> np.ndarray:
        return self.random.choice(list(values), self.rows)

    def words(self, count: int = 5) -> list[str]:
        return [" ".join(self.random.choice(_FILLERS, count)) for _ in range(self.rows)]

    def texts(self) -> list[str]:
        cues = self.labels(["apples", "boats", "clouds", "drums", "eagles", "forests"])
        return [" ".join(parts) for parts in zip(self.words(), cues, self.words(), strict=True)]

    def times(self, form: str = "%Y-%m-%d %H:%M:%S") -> pd.Index:
        return pd.to_datetime(1.3e9 + self.random.integers(0, 10**8, self.rows), unit="s").strftime(form)

    def box(self, row: int) -> tuple[int, int, int, int]:
        """Return the left, top, right and bottom of the bright patch that `image` can draw."""
        left, top = 2 + row * 7 % 16, 2 + row * 5 % 16
        return left, top, left + 8 + row % 5, top + 8 + row % 3

    def mask(self, row: int, side: int = SIDE) -> np.ndarray:
        mask, (left, top, right, bottom) = np.zeros((side, side), bool), self.box(row)
        mask[top:bottom, left:right] = True
        return mask

    def run_lengths(self, side: int = SIDE, order: str = "F") -> list[str]:
        edges = (np.flatnonzero(np.diff(np.r_[0, self.mask(row, side).ravel(order), 0])) for row in range(self.rows))
        return [" ".join(f"{start + 1} {end - start}" for start, end in runs.reshape(-1, 2)) for runs in edges]

    # Tables

    def save(self, name: str, content: Any) -> None:
        """Write a public file. A name such as `train.csv.zip` is packed."""
        path = self.path(name)
        if path.suffix in (".zip", ".7z"):
            self.save(path.stem, content)
            self.pack(path.stem, name, with_folder=True)
        elif not isinstance(content, pd.DataFrame):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif path.suffix == ".parquet":
            content.to_parquet(path, index=False)
        elif path.suffix in (".json", ".jsonl"):
            content.to_json(path, orient="records", lines=path.suffix == ".jsonl")
        else:
            content.to_csv(path, index=False)

    def tables(
        self,
        rows: pd.DataFrame,
        id_column: str,
        fillers: dict[str, Any],
        train: str = "train.csv",
        test: str | None = "test.csv",
        hidden: Sequence[str] = (),
        sample: str = "sample_submission.csv",
    ) -> None:
        """Write the usual files. `fillers` has the sample's value for each target, and the test lacks the `hidden`."""
        self.split(rows, train, test, [*fillers, *hidden])
        self.answers(rows[self.is_test][[id_column, *fillers]], fillers, sample, rows[self.is_test])

    def split(self, rows: pd.DataFrame, train: str, test: str | None = None, hidden: Sequence[str] = ()) -> None:
        self.save(train, rows[~self.is_test])
        if test:
            self.save(test, rows[self.is_test].drop(columns=list(hidden)))

    def answers(
        self,
        perfect: pd.DataFrame,
        fillers: dict[str, Any],
        sample: str | None = "sample_submission.csv",
        for_grader: pd.DataFrame | None = None,
    ) -> None:
        """Write a perfect submission, the sample, and the answers as the grader reads them."""
        perfect.to_csv(self._folder / "prepared/private/perfect.csv", index=False)
        if sample:
            self.save(sample, perfect.assign(**fillers))
        place = yaml.safe_load((self._competition / "config.yaml").read_text())["dataset"]["answers"]
        self.save(f"../private/{Path(place).name}", perfect if for_grader is None else for_grader)

    def test_rows(self, **columns: Any) -> pd.DataFrame:
        return pd.DataFrame(columns, range(self.rows))[self.is_test]

    def one_hot(self, rows: pd.DataFrame, id_column: str, target: str, classes: Sequence[str]) -> None:
        marks = {name: (rows[target] == name).astype(int) for name in classes}
        self.answers(self.test_rows(**{id_column: rows[id_column]}, **marks), dict.fromkeys(classes, 1 / len(classes)))

    # Files

    def path(self, name: str) -> Path:
        (path := self.public / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def files(self, pattern: str, *columns: Iterable[Any], **how: Any) -> None:
        """Write a file for each row. The pattern gets the row's cells, and `part` for train or test."""
        for row, cells in enumerate(zip(*columns, strict=True)):
            self.file(pattern.format(*cells, part="test" if self.is_test[row] else "train"), row, **how)

    def file(self, name: str, row: int, side: int = SIDE, patch: bool = False) -> None:
        path, kind = self.path(name), self.kind[row]
        steps = np.arange(2048)[:, None] * (0.1 + 0.3 * kind / len(self._looks)) * np.arange(1, 5)
        waves = (np.sin(steps + row) * (1 + kind / 4) + self.random.normal(0, 0.5, steps.shape)).astype(np.float32)
        if path.suffix in (".wav", ".aif"):
            soundfile.write(path, waves[:, 0] / 40, _RATE, format="WAV" if path.suffix == ".wav" else "AIFF")
        elif path.suffix == ".npy":
            np.save(path, waves.reshape(64, 32, 4).transpose(2, 0, 1).astype(np.float16))
        elif path.suffix in (".csv", ".parquet"):
            self.save(name, pd.DataFrame(waves[:256].round(3)).rename(columns="sensor_{}".format))
        elif path.suffix in (".dcm", ".dicom"):
            _write_dicom(path, self.image(row, side, patch).mean(axis=2).astype(np.uint16) * 16)
        elif path.suffix in (".jpg", ".png", ".tif", ".tiff", ".bmp"):
            Image.fromarray(self.image(row, side, patch)).save(path)
        else:  # a format that is only named here, such as video
            path.write_bytes(self.random.bytes(64))

    def image(self, row: int, side: int = SIDE, patch: bool = False) -> np.ndarray:
        look = np.asarray(Image.fromarray(self._looks[self.kind[row]].astype(np.uint8)).resize((side, side)))
        look = np.where(self.mask(row, side)[..., None], look / 4 + 190, look / 2) if patch else look
        return self.random.normal(look, 20).clip(0, 255).astype(np.uint8)

    def pack(self, name: str, archive: str, keep: bool = False, with_folder: bool = False) -> None:
        source, path = self.public / name, self.public / archive
        files = sorted(file for file in (source, *source.rglob("*")) if file.is_file())
        names = [str(file.relative_to(self.public if with_folder else source)) for file in files]
        opener = {".zip": zipfile.ZipFile, ".7z": py7zr.SevenZipFile}.get(path.suffix)
        with opener(path, "w") if opener else tarfile.open(path, "w") as packed:
            for file, inside in zip(files, names, strict=True):
                (packed.write if opener else packed.add)(file, inside)
        if not keep:
            shutil.rmtree(source) if source.is_dir() else source.unlink()


def _write_dicom(path: Path, pixels: np.ndarray) -> None:
    content = Dataset()
    content.SOPClassUID, content.file_meta = SecondaryCaptureImageStorage, FileMetaDataset()
    content.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    content.set_pixel_data(pixels, "MONOCHROME2", 12)
    content.save_as(path, enforce_file_format=True)
