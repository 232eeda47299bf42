"""The parts that the built-in recipes are made of.

A node never imports this package. The bundler copies into it the parts that it uses, with their constants set.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from dsray.sandbox.context import Context

__all__ = ["Array", "Context", "Predict", "Train"]

Array: TypeAlias = np.ndarray
Predict: TypeAlias = Callable[[pd.DataFrame], Any]
Train: TypeAlias = Callable[[pd.DataFrame, Array, Context], Predict]
