"""New rows with fresh side rows: as files, within the rows, through MLflow, and for code that reads the tables."""

import shutil

import pandas as pd
import pytest
from side_support import MONTHS, make_orders, snapshots, write_task
from support import command_here, infer, need_landlock, solve, train_here, tree_of, write_recipes

import dsray
from dsray.core.options import TaskOptions
from dsray.data.findings import Findings
from dsray.data.tables import from_frame
from dsray.predictor.rows import prepare
from dsray.predictor.sides import bring_up_to_date, nested_sides
from dsray.recipes.catalog import Catalog
from dsray.recipes.files import gather_sources
from dsray.recipes.profile import profile_of

ORDERS = make_orders()
ROWS = snapshots(ORDERS)
PAST = ORDERS[ORDERS.placed < MONTHS[-1]]
NOW = pd.DataFrame({"customer_id": range(1, 201), "date": MONTHS[-1] + pd.Timedelta(days=50)})
LATER = pd.Timedelta(days=91)

READS_ROWS = """
import numpy as np, pandas as pd

def fit(X, y, context):
    def recent(rows):
        return np.bincount(context.side_rows("orders", rows, ["amount"], days=21)["_row"], minlength=len(rows))
    rates = pd.Series(y).groupby(recent(X).clip(0, 2)).mean()
    return lambda rows: rates[recent(rows).clip(0, 2)].to_numpy()
"""
READS_FILE = """
import pandas as pd

def fit(X, y, context):
    orders = pd.read_parquet(context.side_files["orders"])
    assert (X.merge(orders).placed < X.merge(orders).date).all()
    counts = orders.groupby("customer_id").size()
    return lambda rows: 1 / (2 + rows.customer_id.map(counts).fillna(0).to_numpy())
"""
PEEKS = """
import glob, numpy as np, pandas as pd, pytest

def fit(X, y, context):
    with pytest.raises(ValueError, match="side_rows takes rows of X"):
        context.side_rows("orders", X.assign(date=X.date + pd.Timedelta(days=28)))
    with pytest.raises(OSError):
        open(context.side_files["orders"].parents[2] / "dated/orders.arrow", "rb")
    assert context.test["orders rows"].isna().all()
    return lambda rows: np.full(len(rows), 0.5)
"""


def features(task, rows, as_of=None, **sides):
    table, options, findings = from_frame("rows", rows), TaskOptions(as_of=as_of), Findings()
    given = nested_sides(table, task.spec) | {name: from_frame(name, side) for name, side in sides.items()}
    current = bring_up_to_date(task.spec, task.lookups, given, options, findings)
    return prepare(table, task.spec, current, options, findings).filter(like="orders")


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    return infer(write_task(tmp_path_factory.mktemp("dated"), ROWS, orders=PAST))[0]


def test_new_rows_an_overlapping_export_and_the_whole_table_give_the_same(dated):
    whole = features(dated, NOW, orders=ORDERS)
    assert list(whole["orders rows"]) == list(ORDERS[ORDERS.placed < NOW.date[0]].groupby("customer_id").size())
    for start in (MONTHS[-1], MONTHS[-2]):
        pd.testing.assert_frame_equal(features(dated, NOW, orders=ORDERS[ORDERS.placed >= start]), whole)
    nested = [one.drop(columns="customer_id").to_dict("records") for _, one in ORDERS.groupby("customer_id")]
    twice = pd.concat([NOW.assign(orders=nested)] * 2, ignore_index=True)
    pd.testing.assert_frame_equal(features(dated, twice)[:200], whole)


def test_other_rows_of_a_key_replace_its_stored_ones(dated):
    rows = ROWS[ROWS.date == MONTHS[-1]].reset_index(drop=True)
    moved = features(dated, rows.assign(date=rows.date + LATER), orders=PAST.assign(placed=PAST.placed + LATER))
    pd.testing.assert_frame_equal(moved, features(dated, rows))
    pd.testing.assert_frame_equal(moved, dated.dataset.test[moved.columns])


def test_a_table_that_is_out_of_date_or_lacks_a_key_is_named(dated):
    with pytest.raises(dsray.DsrayError, match="orders ends on 2024-08-31, long before 200 of the rows"):
        features(dated, NOW)
    with pytest.raises(dsray.DsrayError, match=r"orders has no earlier rows for 1 of the rows, .* '999'"):
        features(dated, NOW[:1].assign(customer_id=999), orders=ORDERS)


def test_undated_rows_are_as_old_as_their_side_rows_and_may_have_none(tmp_path):
    past, rows = ORDERS[ORDERS.placed < MONTHS[2]], ROWS[ROWS.date == MONTHS[2]][["customer_id", "left"]]
    task, _ = infer(write_task(tmp_path, rows, rows.customer_id > 150, orders=past[past.customer_id > 9]))
    known, new = features(task, rows[9:]), rows[9:].assign(customer_id=rows.customer_id + 1000)
    theirs = past.assign(customer_id=past.customer_id + 1000)
    pd.testing.assert_frame_equal(features(task, new, orders=theirs.assign(placed=theirs.placed + LATER)), known)
    pd.testing.assert_frame_equal(features(task, new[:1], orders=theirs[theirs.customer_id == 1010]), known[:1])
    whole = ORDERS.assign(customer_id=ORDERS.customer_id + 1000)
    pd.testing.assert_frame_equal(features(task, new, as_of="2024-07-01", orders=whole), known)
    assert set(features(task, new)["orders rows"]) == {0}


def run_with(code, folder, **options):
    task, recipes = write_task(folder / "task", ROWS, orders=PAST), write_recipes(folder, own=code)
    solve(task, folder / "run", recipes=recipes, max_nodes=1, folds=2, **options)
    assert tree_of(folder / "run").nodes[0].status == "complete"
    return folder / "run"


@pytest.mark.parametrize("code", [READS_ROWS, READS_FILE])
def test_code_that_reads_a_side_table_uses_fresh_rows_by_every_road(code, tmp_path, shared_ray, capsys):
    import mlflow.pyfunc

    from dsray.tracking.winner import describe_model

    run, theirs = run_with(code, tmp_path), PAST.assign(customer_id=PAST.customer_id + 1000)
    assert describe_model(run / "model")
    new = pd.DataFrame({"customer_id": range(1001, 1041), "date": "2024-09-01"})
    new.to_csv(tmp_path / "new.csv", index=False)
    theirs.to_csv(tmp_path / "orders.csv", index=False)
    command_here(
        capsys, "predict", run, tmp_path / "new.csv", "--side", tmp_path / "orders.csv", "--out", tmp_path / "p.csv"
    )
    batch = pd.read_csv(tmp_path / "p.csv").left
    if code == READS_ROWS:
        assert (
            list(batch) == pytest.approx(list(pd.read_csv(run / "submission.csv").left[:40])) and batch.nunique() == 3
        )
    else:
        assert list(batch) == pytest.approx(list(1 / (2 + theirs.groupby("customer_id").size()[:40])))
    nested = [one.astype({"placed": str}).to_dict("records") for _, one in theirs.groupby("customer_id")][:40]
    served = mlflow.pyfunc.load_model(run / "model")
    assert list(served.predict(new.assign(orders=nested)).left) == pytest.approx(list(batch))
    with pytest.raises(mlflow.MlflowException, match="orders has no earlier rows"):
        served.predict(new)
    if code == READS_FILE:
        shutil.rmtree(run / "model/training")
        with pytest.raises(dsray.DsrayError, match="fresh side rows need the training data"):
            dsray.predict(run, new, side_tables={"orders": theirs})


def test_no_road_leads_a_candidate_to_the_future(tmp_path, shared_ray):
    need_landlock()
    run_with(PEEKS, tmp_path, refit=False)


def test_recipes_draft_on_the_quick_features_and_improve_with_wider_ones(dated, tmp_path):
    catalog, rows = Catalog(["forest"], gather_sources([]), profile_of(dated)), dated.dataset.test
    wider, blank = catalog.recipes["forest"].improvements[0], dict.fromkeys(dated.dataset.feature_sets["windows"], 0.0)
    for settings, reads_them in (({}, False), (wider.settings, True)):
        predict = train_here(catalog.code("forest", settings), dated, dated.folds[0], tmp_path)
        assert (predict(rows) != predict(rows.assign(**blank))).any() == reads_them
