"""Makes the tables that a media task lacks: training rows from its folders or file names, and test rows."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from dsray.core.options import Problem, TaskOptions
from dsray.data.media.box_files import boxes_of_images
from dsray.data.media.files import FILE_NAME, MediaFile, MediaKind
from dsray.data.media.index import MediaIndex, part_of
from dsray.data.media.masks import read_masks
from dsray.data.tables import Table

BY_FOLDER = "each file's folder"
# Such names set inputs apart from their answers, as in segmentation. They are no classes.
_NO_CLASS = re.compile(r"(?i)(.*[ _-])?(images?|imgs?|labels?|annotations?|gt|truth|inputs?|targets?|cleaned)")
_DATE = re.compile(r"(19|20)\d\d[._-]?(0[1-9]|1[0-2])[._-]?[0-3]\d")  # when a file was recorded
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
        files, source = [file for file in in_folders if not part_of(f"{_folder(file)}/")], BY_FOLDER
        labels = None if _are_shards(files) else _as_classes([_folder(file) for file in files])
    else:
        labels, source = _labels_in_names(files), "each file's name"
    if labels is None:
        return None
    names = [] if like is None else list(like.frame)[: None if is_sample else 1]
    target = options.target if isinstance(options.target, str) else names[1] if len(names) == 2 else "label"
    frame = pd.DataFrame({names[0] if names else "file": [file.name for file in files], target: labels})
    return Table(f"the {files[0].kind} files", frame), source


def marked_images(
    media: MediaIndex, like: Table | None, description: str, is_sample: bool
) -> tuple[Table, Problem] | None:
    """Return the training rows, if each image has a file of its mask or its boxes, and which of those it is."""
    images = [file for file in media.files if file.kind == "image" and part_of(file.name) != "test"]
    masked = [image for image in images if image in media.masks]
    texts = (
        read_masks([media.masks[one] for one in masked], description, is_sample) if masked else boxes_of_images(images)
    )
    if texts is None:
        return None
    problem: Problem = "masks" if masked else "boxes"
    cells = {
        "file" if like is None else like.frame.columns[0]: [file.name for file in masked or images],
        problem: texts,
    }
    return Table("the image files", pd.DataFrame(cells)), problem


def test_files(media: MediaIndex, kind: MediaKind, column: str, with_suffix: bool) -> Table | None:
    """Return the rows of a test folder, where no table lists them."""
    files = [file for file in media.files if file.kind == kind and part_of(file.name) == "test"]
    return rows_of_files("the test folder", files, column, with_suffix) if files else None


def rows_of_files(name: str, files: Sequence[MediaFile], column: str, with_suffix: bool = True) -> Table:
    """Make a row of each file's name, or of its path if names repeat. Folders don't set the order."""
    ordered = sorted((len(own := file.name.rpartition("/")[2]), own, file.name) for file in files)
    cells = [own if with_suffix else FILE_NAME.sub("", own) for _, own, _ in ordered]
    return Table(name, pd.DataFrame({column: cells if len(set(cells)) == len(cells) else [p for *_, p in ordered]}))


def _commonest_kind(files: list[MediaFile]) -> list[MediaFile]:
    kinds = Counter(file.kind for file in files if file.kind != "signal").most_common(1)
    return [file for file in files if kinds and file.kind == kinds[0][0]]


def _folder(file: MediaFile) -> str:
    """Return the folder that names a file's class, which may be one step up, as in `cat/images/`."""
    *above, folder, _ = file.name.split("/")
    return above[-1] if above and folder.lower() == "images" else folder


def _are_shards(files: Sequence[MediaFile]) -> bool:
    """Return whether folders only spread the files out, as in `012/34/`, where `34` also lies under `013`."""
    pairs = {tuple(file.name.split("/")[-3:-1]) for file in files}
    numbered = [pair for pair in pairs if len(pair) == 2 and all(map(str.isdecimal, pair))]
    return len({inner for _, inner in numbered}) < len(numbered)


def _labels_in_names(files: Sequence[MediaFile]) -> list[str] | None:
    """Read labels from names: all before a closing number, as in `cat.12`, or else the first or last word."""
    stems, found = [FILE_NAME.sub("", file.name.rpartition("/")[2]) for file in files], []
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
    structural = sum(
        bool(_NO_CLASS.fullmatch(label) or _DATE.fullmatch(label) or part_of(f"{label}/")) for label in classes
    )
    return labels if usable and structural < len(classes) / 2 else None
