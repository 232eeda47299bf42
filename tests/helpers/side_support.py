"""Made-up customers and their dated orders."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
MONTHS = pd.date_range("2024-05-01", periods=5, freq="MS")


def make_orders(customers=200, days=300, seed=0):
    """Each customer orders at a rate of their own, until they leave."""
    random = np.random.default_rng(seed)
    rates, ends = random.uniform(0.05, 0.3, customers), random.uniform(60, 2.5 * days, customers)
    customer, day = np.nonzero((random.random((customers, days)) < rates[:, None]) & (np.arange(days) < ends[:, None]))
    orders = pd.DataFrame({"customer_id": customer + 1, "placed": START + pd.to_timedelta(day, "D")})
    orders["amount"] = random.gamma(2, 10, len(orders)).round(2)
    orders["store_id"], orders["channel"] = (
        random.integers(100, 140, len(orders)),
        random.choice(["web", "shop"], len(orders)),
    )
    return orders.sort_values("placed", ignore_index=True).rename_axis("order_id").reset_index()


def snapshots(orders, dates=MONTHS):
    """Each customer on each date, and whether they then order nothing for 28 days."""
    rows = pd.MultiIndex.from_product([dates, np.unique(orders.customer_id)], names=["date", "customer_id"]).to_frame(
        False
    )
    active = {date: orders.customer_id[(orders.placed - date).dt.days.between(0, 27)] for date in dates}
    rows["left"] = np.concatenate([~rows.customer_id[rows.date == date].isin(active[date]) for date in dates]).astype(
        int
    )
    return rows.rename_axis("id").reset_index()


def write_task(folder, rows, is_test=None, **sides):
    """Write a task whose test rows are those of the last date, unless `is_test` says otherwise."""
    is_test = rows.date == rows.date.max() if is_test is None else is_test
    folder.mkdir(exist_ok=True)
    for name, table in {"train": rows[~is_test], "test": rows[is_test].drop(columns="left"), **sides}.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder


def in_file_order(task):
    return task.dataset.train.take(np.argsort(task.file_rows)).reset_index(drop=True)
