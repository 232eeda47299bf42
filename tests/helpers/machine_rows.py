"""A made-up table whose structure only shows when one looks at the rows."""

import numpy as np
import pandas as pd


def machine_rows(count=3600):
    random = np.random.default_rng(7)
    a, b, c = random.uniform(1, 9, (3, count)).round(2)
    size, grade = random.integers(10, 99, count), random.choice(list("ABCD"), count)
    codes = [
        f"{letter}{noise}-{number}"
        for letter, noise, number in zip(grade, random.integers(100, 999, count), size, strict=True)
    ]
    signal = a / b * 3 + np.sin(size / 6) * 2 + (grade == "C") * c
    y = (signal + random.normal(scale=0.3, size=count)).round(3)
    return pd.DataFrame({"id": range(count), "a": a, "b": b, "c": c, "code": codes, "y": y})
