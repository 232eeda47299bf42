"""The kinds of problem. Each is one class, which knows its targets, its predictions and its submission.

To add one, write a subclass of `ProblemKind` in a file here, list it in KINDS, and add its name to `Problem` in
core/options. Its metrics go in metrics/catalog.py.
"""

from dsray.problems.base import InvalidPredictions, ProblemKind
from dsray.problems.binary import Binary
from dsray.problems.boxes import Boxes
from dsray.problems.masks import Masks
from dsray.problems.multiclass import Multiclass
from dsray.problems.multilabel import Multilabel
from dsray.problems.ordinal import Ordinal
from dsray.problems.ranking import Ranking
from dsray.problems.regression import Regression
from dsray.problems.survival import Survival
from dsray.problems.text import Text

__all__ = ["KINDS", "InvalidPredictions", "ProblemKind"]

KINDS: dict[str, type[ProblemKind]] = {
    kind.name: kind
    for kind in (Binary, Multiclass, Multilabel, Ordinal, Regression, Text, Ranking, Survival, Masks, Boxes)
}
