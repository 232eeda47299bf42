"""Finds the JSON files that hold a task's rows. Most JSON beside a task is settings or maps of labels."""

import mmap
import re
from pathlib import Path
from typing import NamedTuple

JSON_NAME = re.compile(r"\.json(\.\w+)?$", re.IGNORECASE)
_MOST_FILES = 10  # in a folder for training or testing. With more, each is a row of its own.


class JsonFiles(NamedTuple):
    train: Path
    test: Path | None
    is_coco: bool


def find_json(folder: Path) -> JsonFiles | None:
    """Return `train.json`, or else the one COCO file for training, and the file for testing that goes with it."""
    train, test = (_of_part(folder, part) for part in ("train", "test"))
    plain = [path for path in train if path.parent == folder and _is_plainly_named(path)]
    if len(chosen := plain[:1] or list(filter(_is_coco, train))) != 1:
        return None
    tests = [path for path in test if _is_plainly_named(path)][:1] or test
    return JsonFiles(chosen[0], tests[0] if len(tests) == 1 else None, _is_coco(chosen[0]))


def _of_part(folder: Path, part: str) -> list[Path]:
    """Return the JSON files that a word of their name, or their folder's, marks as this part's."""
    word = re.compile(rf"(?<![a-z]){part}(ing)?(?![a-z])", re.IGNORECASE)
    near = [folder, *(path for path in _folders(folder) if not re.search("(?i)train|test|im(a?ge?)s?$", path.name))]
    own = [path for above in near for path in _folders(above) if word.search(path.name) or path.name == "annotations"]
    found = [path for path in _json_in(folder) if word.search(path.name)]
    for files in map(_json_in, own):
        found += [
            path for path in files if len(files) <= _MOST_FILES and word.search(f"{path.parent.name}/{path.name}")
        ]
    return found


def _folders(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*/") if path.name.lower() != "private"]


def _json_in(folder: Path) -> list[Path]:
    return sorted(
        path for path in folder.glob("[!.]*.[jJ][sS][oO][nN]*") if JSON_NAME.search(path.name) and path.is_file()
    )


def _is_plainly_named(path: Path) -> bool:
    return bool(re.fullmatch(r"(?i)(train|test)(ing)?[ _-]?(data|set)?", JSON_NAME.sub("", path.name)))


def _is_coco(path: Path) -> bool:
    """Look for COCO's keys without parsing the file, which can be very large."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(key) >= 0 for key in (b'"images"', b'"annotations"', b'"file_name"'))
