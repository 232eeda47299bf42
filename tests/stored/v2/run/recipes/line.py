import numpy as np


def embed(rows, context):
    return rows[["x"]].to_numpy()


def fit(X, y, context):
    line = np.polyfit(X.embed_0, y, 1)
    return lambda rows: np.polyval(line, rows.embed_0) + 0 * len(context.split())
