"""Makes one target of a table's masks or boxes, with a row for each image."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from dsray.core.errors import DsrayError, NoTable
from dsray.core.options import Problem, TaskOptions
from dsray.core.targets.boxes import marks_no_boxes, write_boxes
from dsray.data.labels import Target
from dsray.data.media.files import MEDIA_NAME
from dsray.data.media.masks import MASK_NAME, read_masks
from dsray.data.sources import Tables
from dsray.data.tables import Table
from dsray.data.typed_reader import TypedReader
from dsray.problems.boxes import Boxes
from dsray.problems.masks import Masks

_RUNS_NAME = re.compile(r"(?i)rle|encod|mask|segment|pixels")
_CLASS_NAME = re.compile(r"(?i)(class|label|category)([ _.-]?(id|name))?|name")
_LISTED_BOX = re.compile(r"(?i)b(ounding)?[ _-]?box|box")
_CORNER = ("x_?(min|1|0)?|left|min_?x", "y_?(min|1|0)?|top|min_?y")
_FAR_CORNER, _SIZE = (
    ("x_?(max|2)|right|max_?x", "y_?(max|2)|bottom|max_?y"),
    ("w|b?box_?w(idth)?|width", "h|b?box_?h(eight)?|height"),
)
_ROWS_TO_TRY = 200
_BOXES = "boxes"


def with_masks(tables: Tables, stated: set[Problem], options: TaskOptions) -> tuple[Tables, str] | None:
    """Return the tables with masks as run lengths, and their column, if the task is to predict masks."""
    if (stated and "masks" not in stated) or tables.labelled_by:
        return None
    train = tables.train
    for name in _possible_targets(tables, options):
        if not (stated or _RUNS_NAME.search(name) or MASK_NAME.search(name)):
            continue
        cells = train.text(name).replace("-1", "")
        some = cells[cells != ""][:_ROWS_TO_TRY]
        may_name_masks = options.target or MASK_NAME.search(f"{name} {some.head(1).sum()}")
        if len(some) and may_name_masks and some.map(MEDIA_NAME.search).notna().all():
            files = tables.media.find_masks(cells)
            if absent := [cell for cell, file in zip(cells, files, strict=True) if cell and not file]:
                raise DsrayError(f"The mask {absent[0][:80]!r} of {train.name} was not found. Write its path in full.")
            cells = pd.Series(read_masks(files, tables.description, tables.sample is not None), dtype="str")
        elif not (len(some) and some.map(Masks.is_well_formed).mean() > 0.9):
            continue
        tables = replace(tables, train=replace(train, frame=train.frame.assign(**{name: cells})))
        if not (images := _image_column(tables, name)):
            continue
        if not train.text(images).is_unique:
            raise NoTable(
                f"{train.name} has several masks for an image, and dsray scores one. Join each image's masks."
            )
        return tables, name
    return None


def with_boxes(tables: Tables, stated: set[Problem], options: TaskOptions) -> tuple[Tables, str] | None:
    """Return the tables with each image's boxes in one cell, and that column, if the task is to predict boxes."""
    train, sample = tables.train, tables.sample
    if stated and "boxes" not in stated:
        return None
    for name in _possible_targets(tables, options) if stated else ():
        if (cells := train.text(name)[:_ROWS_TO_TRY]).any() and cells.map(Boxes.is_well_formed).all():
            return tables, name
    filler = next(filter(None, sample.text(sample.frame.columns[-1])), "") if sample else ""
    is_wanted = stated or not (
        options.target or (filler and len(filler.split()) < 5) or (sample and sample.frame.shape[1] > 2)
    )
    if not is_wanted or (corners := _corners(tables, options)) is None or not (images := _image_column(tables, "")):
        return None
    classes = _classes(tables, filler)
    if marks_no_boxes(filler):  # there, to have no object is a class that is scored
        corners[classes == filler.split()[0]] = 0, 0, 1, 1
    is_box = ~np.isnan(corners).any(axis=1)
    faults = {
        "lacks a number": ~is_box & ~np.isnan(corners).all(axis=1),
        "ends before it starts": (corners[:, 2:] < corners[:, :2]).any(axis=1),
        "has no class": is_box & (classes == ""),
    }
    for fault, rows in faults.items():
        if rows.any():
            raise DsrayError(f"The box in row {train.row_number(rows.argmax())} of {train.name} {fault}. Correct it.")
    by_image = {image: rows[is_box[rows]] for image, rows in train.frame.groupby(train.text(images)).indices.items()}
    texts = {image: write_boxes(classes[rows], np.ones(len(rows)), corners[rows]) for image, rows in by_image.items()}
    first = ~train.text(images).duplicated()
    listed = tables.test or sample
    kept = [name for name in train.frame if name == images or (listed and listed.find(name) and name != _BOXES)]
    frame = train.frame.loc[first, kept].assign(**{_BOXES: train.text(images)[first].map(texts)})
    return replace(tables, train=Table(train.name, frame.reset_index(drop=True), train.separator)), _BOXES


def _possible_targets(tables: Tables, options: TaskOptions) -> list[str]:
    train, test = tables.train, tables.test
    if options.target:
        return list(train.match([options.target] if isinstance(options.target, str) else options.target).values())
    return [name for name in train.frame if not (test and test.find(name))]


def _image_column(tables: Tables, target: str) -> str | None:
    """Return the first column whose cells name images. Small numbers may name some by chance, so names go first."""
    head = Table(tables.train.name, tables.train.frame[:_ROWS_TO_TRY])
    names = sorted(
        (name for name in head.frame if name != target),
        key=lambda name: not head.text(name).map(MEDIA_NAME.search).notna().any(),
    )
    for name in names:
        if np.mean([bool(file and file.kind == "image") for file in tables.media.find(head.text(name), "train")]) > 0.5:
            return str(name)
    return None


def _corners(tables: Tables, options: TaskOptions) -> np.ndarray | None:
    """Return each row's box, from four columns or from one that lists a corner and a size as COCO does."""
    train, names = tables.train, _possible_targets(tables, options.model_copy(update={"target": None}))

    def numbers(patterns: tuple[str, ...]) -> np.ndarray | None:
        found = [[name for name in names if re.fullmatch(pattern, name, re.I)] for pattern in patterns]
        if not all(found):
            return None
        # Beside `w` and `h`, a `width` and a `height` are the image's.
        chosen = [min(own, key=lambda name: name.lower() in ("width", "height")) for own in found]
        return np.column_stack(list(map(TypedReader(train, options).numbers, chosen)))

    if listed := next(filter(_LISTED_BOX.fullmatch, names), None):
        lists = train.text(listed).str.findall(r"-?\d+\.?\d*(?:[eE][-+]?\d+)?")
        if not lists.map(len).isin([0, 4]).all():
            return None
        boxes = np.array([own or [np.nan] * 4 for own in lists], float)
    elif (corners := numbers(_CORNER + _FAR_CORNER)) is not None:
        return corners.astype(float)
    elif (sized := numbers(_CORNER + _SIZE)) is not None:
        boxes = sized
    else:
        return None
    return np.column_stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _classes(tables: Tables, filler: str) -> np.ndarray:
    """Return each box's class as one word, from the column whose values the sample shows."""
    train = tables.train
    if not (names := list(filter(_CLASS_NAME.fullmatch, train.frame))):
        return np.full(len(train.frame), "object", object)
    name = max(names, key=lambda name: train.text(name).isin(filler.split()[:1]).any())
    codes, spellings = Target(name, np.arange(len(train.frame)), train.text(name), None).classes()
    return np.take(np.array(["_".join(spelling.split()) for spelling in spellings], object), codes)
