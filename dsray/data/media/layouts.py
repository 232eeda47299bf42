"""Makes the tables that a media task lacks: training rows from its folders or file names, and test rows."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from dsray.core.options import TaskOptions
from dsray.data.media.files import MEDIA_NAME, MediaFile
from dsray.data.media.index import MediaIndex, part_of
from dsray.data.tables import Table

# Such names set inputs apart from their answers, as in segmentation. They are no classes.
_NO_CLASS = re.compile(r"(?i)(.*[ _-])?(images?|imgs?|masks?|labels?|annotations?|gt|truth|inputs?|targets?|cleaned)")
_LABEL_IN_NAME = (r"(\D.*?)[._ -]?\d+", r"([^._ -]+)[._ -].*", r".*[._ -]([^._ -]+)")
_FEWEST_IN_A_CLASS = 3  # on average


def labelled_files(
    media: MediaIndex, like: Table | None, is_sample: bool, options: TaskOptions
) -> tuple[Table, str] | None:
    """Return the training rows, and where their labels were found. The columns are named as in `like`."""
    files = _commonest_kind([file for file in media.files if part_of(file.name) == "train"])
    files = files or _commonest_kind([file for file in media.files if part_of(file.name) is None])
    in_folders = [file for file in files if "/" in file.name]
    if len({_folder(file) for file in in_folders if not part_of(f"{_folder(file)}/")}) > 1:
        files, source = [file for file in in_folders if not part_of(f"{_folder(file)}/")], "each file's folder"
        labels = _as_classes([_folder(file) for file in files])
    else:
        labels, source = _labels_in_names(files), "each file's name"
    if labels is None:
        return None
    names = [] if like is None else list(like.frame)[: None if is_sample else 1]
    target = options.target if isinstance(options.target, str) else names[1] if len(names) == 2 else "label"
    frame = pd.DataFrame({names[0] if names else "file": [file.name for file in files], target: labels})
    return Table(f"the {files[0].kind} files", frame), source


def test_files(media: MediaIndex, column: str, with_suffix: bool) -> Table | None:
    """Return the rows of a test folder, where no table lists them."""
    files = _commonest_kind([file for file in media.files if part_of(file.name) == "test"])
    return rows_of_files("the test folder", files, column, with_suffix) if files else None


def rows_of_files(name: str, files: Sequence[MediaFile], column: str, with_suffix: bool = True) -> Table:
    """Make a row of each file's name, or of its path if names repeat. Folders don't set the order."""
    ordered = sorted((len(own := file.name.rpartition("/")[2]), own, file.name) for file in files)
    cells = [own if with_suffix else MEDIA_NAME.sub("", own) for _, own, _ in ordered]
    return Table(name, pd.DataFrame({column: cells if len(set(cells)) == len(cells) else [p for *_, p in ordered]}))


def _commonest_kind(files: list[MediaFile]) -> list[MediaFile]:
    kinds = Counter(file.kind for file in files).most_common(1)
    return [file for file in files if file.kind == kinds[0][0]]


def _folder(file: MediaFile) -> str:
    """Return the folder that names a file's class, which may be one step up, as in `cat/images/`."""
    *above, folder, _ = file.name.split("/")
    return above[-1] if above and folder.lower() == "images" else folder


def _labels_in_names(files: Sequence[MediaFile]) -> list[str] | None:
    """Read labels from names: all before a closing number, as in `cat.12`, or else the first or last word."""
    stems, found = [MEDIA_NAME.sub("", file.name.rpartition("/")[2]) for file in files], []
    for pattern in map(re.compile, _LABEL_IN_NAME):
        labels = [match[1] for stem in stems if (match := pattern.fullmatch(stem))]
        if len(labels) == len(stems) and _as_classes(labels):
            if pattern.pattern == _LABEL_IN_NAME[0]:
                return labels
            found.append(labels)
    return min(found, key=lambda labels: len(set(labels)), default=None)


def _as_classes(labels: list[str]) -> list[str] | None:
    classes = set(labels)
    usable = 2 <= len(classes) <= len(labels) / _FEWEST_IN_A_CLASS
    structural = sum(bool(_NO_CLASS.fullmatch(label) or part_of(f"{label}/")) for label in classes)
    return labels if usable and structural < len(classes) / 2 else None
