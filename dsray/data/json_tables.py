"""Reads a table from JSON: lines, an array of rows, pandas' columns, or COCO's images and their categories."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd

from dsray.core.errors import NoTable
from dsray.data.limits import CELL_BYTES, check_cells, check_width, most_in_memory
from dsray.data.tables import Table, from_frame

COCO_LABEL = "category_id"


def read_json(name: str, content: bytes, by_line: bool) -> Table:
    """Read the rows. With `by_line`, a lone object is one row."""
    values = _values(content)
    if not by_line and len(values) == 1 and isinstance(values[0], dict):
        values = _rows_of_object(name, values[0])
    records = [record for value in values for record in (value if isinstance(value, list) else [value])]
    if not all(isinstance(record, dict) for record in records):
        raise ValueError('each row must be an object, such as {"age": 31}')
    check_width(name, width := len({key for record in records for key in _keys(record)}))
    check_cells(name, len(records) * width * CELL_BYTES, most_in_memory(len(content)))
    return from_frame(name, pd.json_normalize(records))


def _values(content: bytes) -> list[Any]:
    """Return the file's one value, or else each line's. Whole numbers stay text, as a float can't hold a long id."""
    try:
        return [json.loads(content, parse_int=str)] if content.strip() else []
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"line {error.lineno} is not JSON ({error.msg})") from None
    values = []
    for number, line in enumerate(content.splitlines(), 1):
        try:
            values += [json.loads(line, parse_int=str)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number} is not JSON ({error.msg})") from None
    return values


def _rows_of_object(name: str, document: dict[str, Any]) -> list[Any]:
    parts = list(document.values())
    if _lists_objects(document.get("images")) and "file_name" in document["images"][0]:
        return _coco_rows(name, document["images"], document.get("annotations") or [])
    if parts and all(isinstance(part, dict) and part and all(map(str.isdecimal, part)) for part in parts):
        return [{column: cells.get(row) for column, cells in document.items()} for row in parts[0]]
    if any(map(_lists_objects, parts)):
        raise NoTable(f"{name} is one nested object, and no table. Save its rows as an array of objects.")
    return [document]


def _lists_objects(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)


def _coco_rows(name: str, images: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a row for each image, with its categories. The annotations' other fields would tell the answer."""
    if not all(isinstance(note, dict) and {"image_id", COCO_LABEL} <= note.keys() for note in annotations):
        raise NoTable(f"The annotations in {name} don't each have an image_id and a {COCO_LABEL}.")
    if any(note.get("keypoints") or (note.get("segmentation") and not note.get("bbox")) for note in annotations):
        raise NoTable(f"{name} marks outlines or points in its images, and dsray reads only its classes and boxes.")
    if any(note.get("bbox") for note in annotations):
        return _coco_boxes(images, annotations)
    labels: dict[str, set[str]] = {}
    for note in annotations:
        labels.setdefault(str(note["image_id"]), set()).add(str(note[COCO_LABEL]))
    if not labels:
        return images
    ids = (str(image.get("id", image.get("image_id"))) for image in images)
    return [image | {COCO_LABEL: ";".join(sorted(labels.get(own, ())))} for own, image in zip(ids, images, strict=True)]


def _coco_boxes(images: list[dict[str, Any]], annotations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a row for each box, and one for each image that has none. A crowd is no single object."""
    boxes: dict[str, list[dict[str, Any]]] = {}
    for note in annotations:
        if note.get("bbox") and str(note.get("iscrowd")) != "1":
            boxes.setdefault(str(note["image_id"]), []).append({key: note[key] for key in ("bbox", COCO_LABEL)})
    return [image | box for image in images for box in boxes.get(str(image.get("id")), [{"bbox": "", COCO_LABEL: ""}])]


def _keys(record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        yield from (f"{key}.{inner}" for inner in _keys(value)) if isinstance(value, dict) else [key]
