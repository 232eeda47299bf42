"""Featuretools with cut-off times, and default LightGBM: `python related_peer.py TASK OUT.csv`.

It is told the schema of the tasks that build_related.py writes, and prints how many seconds its features took.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import featuretools as ft
import lightgbm as lgb
import pandas as pd


def entity_set(public: Path, households: pd.Series) -> ft.EntitySet:
    tables = {path.stem: pd.read_parquet(path) for path in public.glob("*.parquet")}
    sales, found = tables["transactions"].drop(columns="week"), ft.EntitySet("groceries")
    known = pd.concat([households, sales.household_id]).drop_duplicates().to_frame()
    found.add_dataframe(known.merge(tables["demographics"], how="left"), "households", index="household_id")
    products = sales[["product_id"]].drop_duplicates().merge(tables["products"], how="left")
    found.add_dataframe(products[["product_id", "department", "brand"]].copy(), "products", index="product_id")
    campaigns = tables["campaigns"].merge(tables["campaign_descriptions"]).drop(columns="end_date")
    events = {
        "transactions": (sales, "transaction_timestamp", ["store_id", "basket_id"]),
        "redemptions": (tables["coupon_redemptions"], "redemption_date", ["coupon_upc", "campaign_id"]),
        "campaigns": (campaigns, "start_date", ["campaign_id"]),
    }
    for name, (rows, when, ids) in events.items():
        types = dict.fromkeys(ids, "Categorical")
        found.add_dataframe(rows, name, index="row", make_index=True, time_index=when, logical_types=types)
        found.add_relationship("households", "household_id", name, "household_id")
    return found.add_relationship("products", "product_id", "transactions", "product_id")


def features_of(public: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Return Featuretools' default features, with the time since the first and the last event."""
    defaults = [primitive.name for primitive in ft.primitives.get_default_aggregation_primitives()]
    features, _ = ft.dfs(
        entityset=entity_set(public, rows.household_id),
        target_dataframe_name="households",
        cutoff_time=rows[["household_id", "date"]].rename(columns={"date": "time"}),
        include_cutoff_time=False,
        cutoff_time_in_index=True,
        agg_primitives=[*defaults, "time_since_first", "time_since_last"],
    )
    features = features.loc[list(zip(rows.household_id, rows.date, strict=True))]
    return pd.DataFrame(
        {
            f"f{place}": values.cat.codes if values.dtype == "category" else pd.to_numeric(values, errors="coerce")
            for place, (_, values) in enumerate(features.reset_index(drop=True).items())
        }
    ).astype(float)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    task, out = map(Path, sys.argv[1:])
    train, test = (pd.read_csv(task / f"public/{name}.csv", parse_dates=["date"]) for name in ("train", "test"))
    began = time.monotonic()
    X = features_of(task / "public", pd.concat([train, test], ignore_index=True))
    print(f"{time.monotonic() - began:.1f}")
    if json.loads((task / "private/task.json").read_text())["metric"] == "MAE":
        predicted = lgb.LGBMRegressor(verbose=-1).fit(X[: len(train)], train.target).predict(X[len(train) :])
    else:
        predicted = (
            lgb.LGBMClassifier(verbose=-1).fit(X[: len(train)], train.target).predict_proba(X[len(train) :])[:, 1]
        )
    test[["id"]].assign(target=predicted).to_csv(out, index=False)
