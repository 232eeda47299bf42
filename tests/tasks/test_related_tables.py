"""Side tables with times: which keys, links and times are chosen, and when dsray asks."""

import numpy as np
import pandas as pd
import pytest
from side_support import MONTHS, START, in_file_order, make_orders, snapshots, write_task
from support import facts, infer

from dsray import DsrayError

ORDERS = make_orders()
ROWS = snapshots(ORDERS)
TRAIN = ROWS[ROWS.date < MONTHS[-1]]
CUSTOMERS = ROWS[ROWS.date == MONTHS[2]][["customer_id", "left"]].reset_index(drop=True)
IS_NEW = CUSTOMERS.customer_id > 150


def earlier(table, time="placed", days=0):
    pairs = TRAIN.merge(table, how="left", on="customer_id")
    return (pairs[time] < pairs.date - pd.Timedelta(days=days)).groupby(pairs["id"]).sum().to_numpy()


def features_of(folder, rows=ROWS, options=None, **sides):
    return in_file_order(infer(write_task(folder, rows, **sides), **options or {})[0])


def test_a_row_sees_only_earlier_side_rows_and_is_validated_forward(tmp_path):
    task, summary = infer(write_task(tmp_path, ROWS, orders=ORDERS))
    assert (in_file_order(task)["orders rows"] == earlier(ORDERS)).all()
    assert facts(summary)["side time"] == "orders.csv: placed before date"
    assert facts(summary)["validation"] == "3 folds, forward in date" and not summary.warnings
    assert task.spec.keys == ("customer_id", "date") and not {"customer_id", "date"} & set(task.features)
    assert {name for name in task.dataset.train if "_id" in name and "orders" in name} <= {
        name for name in task.dataset.train if "store_id distinct" in name or "store_id new values" in name
    }
    assert list(task.dataset.feature_sets) == ["windows", "categories"]
    assert task.side_tables["orders"].placed.max() < MONTHS[0]


def test_what_comes_after_every_row_has_no_say(tmp_path):
    later = ORDERS[ORDERS.placed >= MONTHS[-1]].assign(amount=-1e6, channel="phone")
    changed = pd.concat([ORDERS[ORDERS.placed < MONTHS[-1]], later, later.assign(order_id=later.order_id + 10**6)])
    one, other = (features_of(tmp_path, orders=table) for table in (ORDERS, changed))
    pd.testing.assert_frame_equal(one, other, check_categorical=False, check_dtype=False)


def test_a_numeric_target_is_no_forecast_and_needs_no_test_file(tmp_path):
    write_task(tmp_path, ROWS.assign(left=ROWS.left + ROWS.id % 7 / 2), orders=ORDERS)
    assert infer(tmp_path)[0].spec.series is None
    (tmp_path / "test.csv").unlink()
    assert "forward in date" in facts(infer(tmp_path, target="left")[1])["validation"]


@pytest.mark.parametrize(
    ("rows", "orders", "options"),
    [
        (
            ROWS.assign(date=ROWS.date.dt.strftime("%Y-%m")),
            ORDERS.assign(placed=ORDERS.placed.dt.strftime("%d.%m.%Y")),
            {},
        ),
        (ROWS.assign(date=ROWS.date + pd.Timedelta(hours=15)), ORDERS, {}),  # an order of that day may be later
        (ROWS.assign(signup_date=START - pd.to_timedelta(ROWS.customer_id, "D")), ORDERS, {}),
        (ROWS, ORDERS.assign(shipped=(ORDERS.placed + pd.Timedelta(days=9)).where(ORDERS.amount > 9)), {}),
        (ROWS, ORDERS.rename(columns={"customer_id": "cust"}).sample(frac=1, random_state=0), {}),
        (
            ROWS.assign(customer_id="C" + ROWS.customer_id.astype(str)),
            ORDERS.assign(buyer="c" + ORDERS.customer_id.astype(str)).drop(columns="customer_id"),
            {},
        ),
        (
            ROWS.assign(date=(ROWS.date - START).dt.days),
            ORDERS.assign(placed=(ORDERS.placed - START).dt.days),
            {"as_of": "date", "side_times": "orders:placed"},
        ),
        (ROWS, ORDERS, {"drop": "date,customer_id"}),
    ],
)
def test_other_spellings_give_the_same_history(tmp_path, rows, orders, options):
    assert (features_of(tmp_path, rows, options, orders=orders)["orders rows"] == earlier(ORDERS)).all()


def test_times_as_counts_of_days_or_as_a_year_and_a_month(tmp_path):
    is_test, orders = ROWS.date == MONTHS[-1], ORDERS.assign(day=(ORDERS.placed - START).dt.days).drop(columns="placed")
    rows = ROWS.assign(snapshot_day=(ROWS.date - START).dt.days).drop(columns="date")
    assert (features_of(tmp_path, rows, is_test=is_test, orders=orders)["orders rows"] == earlier(ORDERS)).all()
    with pytest.raises(DsrayError, match="'snapshot_day' seems to be the rows' time, and can't be compared"):
        features_of(tmp_path, rows, is_test=is_test, orders=ORDERS)
    rows = ROWS.assign(year=2024, month=ROWS.date.dt.month).drop(columns="date")
    assert (features_of(tmp_path, rows, is_test=is_test, orders=ORDERS)["orders rows"] == earlier(ORDERS)).all()


def test_it_asks_which_column_is_the_time(tmp_path):
    orders = ORDERS.assign(paid=ORDERS.placed + pd.Timedelta(days=3)).rename(columns={"placed": "sent"})
    rows = ROWS.assign(renewal=ROWS.date + pd.Timedelta(days=40))
    write_task(tmp_path, rows, orders=orders)
    with pytest.raises(DsrayError, match="--set side_times=orders:sent"):
        infer(tmp_path, as_of="date")
    with pytest.raises(DsrayError, match="--set as_of=date"):
        infer(tmp_path, side_times="orders:paid")
    task, _ = infer(tmp_path, side_times="orders:paid", as_of="date")
    assert (in_file_order(task)["orders rows"] == earlier(orders, "paid")).all()
    assert set(task.features["renewal days ago"]) == {-40}
    for wrong, message in [({"as_of": "dat"}, "Did you mean 'date'"), ({"side_times": "order:paid"}, "no side table")]:
        with pytest.raises(DsrayError, match=message):
            infer(tmp_path, **{"side_times": "orders:paid"} | wrong)


@pytest.mark.parametrize("days", [28, 200])
def test_it_asks_when_a_table_runs_on_past_undated_labels(tmp_path, days):
    write_task(tmp_path, CUSTOMERS, IS_NEW, orders=ORDERS[ORDERS.placed < MONTHS[2] + pd.Timedelta(days=days)])
    with pytest.raises(DsrayError, match=r"from about 2024-0[5-7]-.* give the target away.*as_of=DATE"):
        infer(tmp_path)
    task, summary = infer(tmp_path, as_of="2024-07-01")
    assert facts(summary)["side time"] == "orders.csv: placed before 2024-07-01"
    assert task.side_tables["orders"].placed.max() < MONTHS[2] and task.lookups["orders"].placed.max() < MONTHS[2]
    assert infer(tmp_path, as_of="end")[0].lookups["orders"].placed.max() > MONTHS[2]


def test_undated_labels_take_the_end_of_the_table(tmp_path):
    past = ORDERS[ORDERS.placed < MONTHS[2]]
    task, summary = infer(write_task(tmp_path, CUSTOMERS, IS_NEW, orders=past))
    assert facts(summary)["side time"] == "orders.csv: placed before 2024-07-01"
    later = past.assign(placed=past.placed + pd.to_timedelta((past.customer_id > 150) * 91, "D"))
    assert infer(write_task(tmp_path, CUSTOMERS, IS_NEW, orders=later))[0].dataset.test.equals(task.dataset.test)
    write_task(tmp_path, CUSTOMERS, IS_NEW, orders=ORDERS[(ORDERS.placed < MONTHS[2]) | (ORDERS.customer_id <= 150)])
    with pytest.raises(DsrayError, match="ends on 2024-06-30 for the test rows"):
        infer(tmp_path)


def test_training_rows_are_as_far_behind_as_the_test_rows(tmp_path):
    task, summary = infer(write_task(tmp_path, ROWS, orders=ORDERS[ORDERS.placed < MONTHS[-2]]))
    assert "31 days" in facts(summary)["side gap"]
    assert (in_file_order(task)["orders rows"] == earlier(ORDERS, days=31)).all()


def test_folds_leave_the_gap_that_the_test_does(tmp_path):
    rows = snapshots(ORDERS, pd.DatetimeIndex([*pd.date_range("2024-04-01", periods=12, freq="7D"), "2024-07-15"]))
    task, _ = infer(write_task(tmp_path, rows, orders=ORDERS))
    dates = task.dataset.train.date
    assert {(dates[held].min() - dates[train].max()).days for train, held in task.folds} == {28}


def test_order_lines_get_their_customer_and_time_from_orders_and_their_kind_from_products(tmp_path):
    lines = pd.DataFrame({"order_id": np.repeat(ORDERS.order_id, 2), "sku": np.resize(np.arange(30), 2 * len(ORDERS))})
    lines["sku"] = "P" + lines.sku.astype(str)
    products = pd.DataFrame({"code": [f"P{n}" for n in range(30)], "aisle_id": np.arange(30) % 3, "grams": range(30)})
    aisles = pd.DataFrame({"id": range(3), "kind": ["food", "food", "toys"]})
    returns = ORDERS[::3][["order_id"]].assign(returned=ORDERS.placed + pd.Timedelta(days=20), reason="size")
    sides = {"orders": ORDERS, "lines": lines, "products": products, "aisles": aisles, "returns": returns}
    task, summary = infer(write_task(tmp_path, ROWS, **sides))
    features, whole = in_file_order(task), lines.merge(ORDERS).merge(products, left_on="sku", right_on="code")
    assert (features["lines rows"] == 2 * earlier(ORDERS)).all() and not summary.warnings
    toys = (features["lines.aisles.kind share of toys"].fillna(0) * features["lines rows"]).round()
    assert (toys == earlier(whole[whole.aisle_id == 2])).all()
    assert (features["returns rows"] == earlier(returns.merge(ORDERS), "returned")).all()


def test_a_table_with_one_row_for_each_key_shows_no_later_date(tmp_path):
    ids, last = np.arange(1, 201), ORDERS.groupby("customer_id").placed.max().to_numpy()
    joined, ended = START - pd.to_timedelta(ids, "D"), pd.Series(last).where(last < MONTHS[-1])
    customers = pd.DataFrame({"id": ids, "joined": joined, "ended": ended, "last_order": last, "age": ids % 50})
    leavers = customers.dropna()[["id", "ended"]].set_axis(["customer_id", "on"], axis=1).assign(why="price")
    task, summary = infer(write_task(tmp_path, ROWS, customers=customers, leavers=leavers))
    features, known = in_file_order(task), TRAIN.merge(customers, left_on="customer_id", right_on="id")
    assert (features["customers.joined days ago"] == (known.date - known.joined).dt.days).all()
    assert (features["customers.age"] == known.age).all()
    for name in ("customers.ended days ago", "leavers.why"):
        assert (features[name].notna() == (known.ended < known.date)).all()
    assert "'last_order' of customers often lies after" in summary.warnings[0]


def test_columns_of_the_rows_own_date_are_joined_if_the_test_has_them_too(tmp_path):
    offers = ROWS[["customer_id", "date"]].assign(discount=ROWS.id % 9)
    weather = pd.DataFrame({"date": pd.date_range(START, periods=300), "heat": range(300)})
    features = features_of(tmp_path, offers=offers, weather=weather)
    assert (features["offers.discount"] == TRAIN.id % 9).all()
    assert (features["weather.heat"] == (TRAIN.date - START).dt.days).all()
    features = features_of(tmp_path, offers=offers[offers.date < MONTHS[-1]])
    assert (features["offers rows"] == TRAIN.date.dt.month - 5).all()


def test_two_keys_give_features_of_each_and_of_the_pair(tmp_path):
    rows = ROWS.assign(store_id=100 + ROWS.id % 40)
    features, pairs = (
        features_of(tmp_path, rows, orders=ORDERS),
        rows.merge(ORDERS, how="left")[lambda one: one.date < MONTHS[-1]],
    )
    assert (features["orders by customer_id rows"] == earlier(ORDERS)).all()
    assert (
        features["orders by customer_id and store_id rows"] == (pairs.placed < pairs.date).groupby(pairs.id).sum()
    ).all()


def test_ids_that_only_count_up_alike_are_no_key(tmp_path):
    products = pd.DataFrame({"product_id": range(1, 201), "grams": range(200, 400)})
    _, summary = infer(write_task(tmp_path, ROWS, products=products))
    assert "products.csv shares no key" in summary.warnings[0]
    people = CUSTOMERS.rename(columns={"customer_id": "id"})
    orders = ORDERS[ORDERS.placed < MONTHS[2]].rename(columns={"order_id": "id"})
    (tmp_path / "products.csv").unlink()
    task, _ = infer(write_task(tmp_path, people, IS_NEW, orders=orders))
    assert [(key.own, key.side) for key in task.spec.joins[0].keys] == [("id", "customer_id")]


def test_sales_of_the_rows_own_day_are_not_joined_by_their_date(tmp_path):
    rows, sales = (table.assign(shop="s" + (table.customer_id % 3).astype(str)) for table in (ROWS, ORDERS))
    task, _ = infer(write_task(tmp_path, rows, sales=sales[["shop", "placed"]].rename(columns={"placed": "date"})))
    assert [key.own for key in task.spec.joins[0].keys] == ["shop"] and task.spec.joins[0].events.as_of == ("date",)


@pytest.mark.parametrize(
    "coded", [(ORDERS.placed - pd.Timestamp("1899-12-30")).dt.days, ORDERS.placed.map(pd.Timestamp.timestamp)]
)
def test_dates_that_were_saved_as_numbers_are_not_summed_up(tmp_path, coded):
    with pytest.raises(DsrayError, match=r"'placed' in orders.csv seems to hold dates"):
        infer(write_task(tmp_path, ROWS, orders=ORDERS.assign(placed=coded)))
    assert "days since" not in str(list(infer(tmp_path, side_times="orders.csv:none")[0].features))
