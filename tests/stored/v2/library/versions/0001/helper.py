"""Helpers for questions about this data. Edit them freely, then run `dsray qa check`.

Wherever they run, `pd`, `np` and `load_table(name)` are defined.
"""


def rows_of(colour: str) -> int:
    """How many rows have a colour. Example: rows_of("red")"""
    if not isinstance(colour, str):
        raise ValueError(colour)
    return int((load_table("train.csv").colour == colour).sum())
