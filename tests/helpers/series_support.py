"""Made-up series for the tests."""

import numpy as np
import pandas as pd


def make_series(count=6, steps=120, freq="D", season=7, seed=0):
    """Series of very different sizes, with a trend, a season, a promotion and a column that follows the target."""
    random, times = np.random.default_rng(seed), pd.date_range("2022-01-03", periods=steps, freq=freq)
    parts = []
    for number in range(count):
        promo = (random.random(steps) < 0.2).astype(int)
        shape = (1 + 0.004 * np.arange(steps)) * (1 + 0.3 * np.sin(2 * np.pi * np.arange(steps) / season + number))
        units = (10 * 3**number * shape * (1 + 0.4 * promo) * random.normal(1, 0.03, steps)).round(2)
        own = {"store": f"s{number}", "region": "ab"[number % 2], "promo": promo, "visits": (units * 2).round(1)}
        parts.append(pd.DataFrame({"date": times, **own, "units": units}))
    return pd.concat(parts).sort_values("date", kind="stable", ignore_index=True)


def write_series(folder, rows, horizon=14, gap=0, metric="MASE"):
    """Write a Kaggle folder of the last steps, and return their answers."""
    times, rows = rows.date.drop_duplicates().sort_values(), rows.rename_axis("id").reset_index()
    train, test = rows[rows.date < times.iloc[-horizon - gap]], rows[rows.date >= times.iloc[-horizon]]
    folder.mkdir(parents=True, exist_ok=True)
    train.to_csv(folder / "train.csv", index=False)
    test.drop(columns=["units", "visits"], errors="ignore").to_csv(folder / "test.csv", index=False)
    test[["id"]].assign(units=0.0).to_csv(folder / "sample_submission.csv", index=False)
    (folder / "description.md").write_text(f"Submissions are evaluated on {metric}.")
    return test
