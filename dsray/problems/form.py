"""How a submission holds predictions: in which columns, and with which spelling of the labels."""

from collections.abc import Callable

from pydantic import Field

from dsray.core.errors import DsrayError, some_of
from dsray.core.node import Record
from dsray.core.options import Problem
from dsray.data.labels import label_key


class Form(Record):
    problem: Problem
    columns: list[str]  # one, or one for each class or target, in their order
    labels: list[list[str]] | None = None  # for each column, its classes' spelling, if labels are written
    separator: str | None = None  # where a cell lists several labels
    top: int | None = None  # and how many, if they are the likeliest in order
    least: float | None = None
    as_shares: bool = False  # each row must add up to 1
    event: str | None = None  # of a survival problem: the value that says that the event came
    as_survival: bool = False  # it submits 1 - risk, which rises with the time
    box_words: tuple[str, ...] = ()  # what is written of each box, in order
    no_boxes: str = ""  # the cell of an image that has none
    unseen: list[str] = Field(default_factory=list)  # the sample's columns for classes that training lacks
    unseen_share: float = 0.0  # the probability of each of those

    @property
    def written(self) -> list[str]:
        return [*self.columns, *self.unseen]

    def with_unseen(self, columns: list[str], trained_rows: int) -> "Form":
        """Add columns for classes that training lacks. They get a small share, since log loss punishes 0."""
        share = min(0.5 / max(trained_rows, len(columns)), 0.005)
        return self.model_copy(update={"unseen": columns, "unseen_share": share}) if columns else self


def column_per_class(columns: list[str], classes: list[str], target: str) -> list[str]:
    """Return the sample's column for each class."""
    found = []
    for label in classes:
        key = label_key(label)
        exact = [name for name in columns if name == label] or [name for name in columns if label_key(name) == key]
        # `Status_C` and `Class_1` carry a prefix
        found += (exact or [name for name in columns if name.casefold().endswith((f"_{key}", f" {key}"))])[:1]
    if not classes or len(set(found)) != len(classes):
        raise DsrayError(
            f"The sample's columns ({some_of(columns)}) are not the classes of {target!r}. Check --target and --sample."
        )
    return found


def spelled_like(given: list[str], classes: list[str]) -> list[str]:
    """Spell all the classes as the sample spells those that it shows, which is often only one."""
    styles: list[Callable[[str], str]] = [str, str.lower, str.upper, str.capitalize, str.title, label_key]
    styles.append(lambda label: f"{label_key(label)}.0")
    for true, false in (("True", "False"), ("TRUE", "FALSE"), ("true", "false")):
        styles.append(lambda label, words={"1": true, "0": false}: words.get(label_key(label), label))  # type: ignore[misc]
    spellings = ([style(label) for label in classes] for style in styles)
    return next((labels for labels in spellings if set(given) <= set(labels)), classes)
