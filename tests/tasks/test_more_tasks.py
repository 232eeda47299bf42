"""Several targets, several labels, weights and side tables."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import facts, infer, make_rows, submit

from dsray import DsrayError

ROWS = make_rows()


def write(folder, rows, targets, sample, description="", **others):
    tables = {"train": rows[:200], "test": rows[200:].drop(columns=targets), **others}
    for name, table in (tables | {"sample_submission": rows[200:][["id"]].assign(**sample)}).items():
        table.to_csv(folder / f"{name}.csv", index=False)
    (folder / "description.md").write_text(description)
    return folder


def test_several_values_follow_the_samples_columns(tmp_path):
    task, _ = infer(write(tmp_path, ROWS.assign(z=-ROWS.y), ["y", "z"], {"Z": 0, "y": 0}, "Scored on MCRMSE."))
    assert (task.spec.targets, task.spec.problem, task.labels.shape) == (["z", "y"], "regression", (200, 2))
    assert submit(task, [[-1.5, 2.5]] * 40).iloc[0].to_dict() == {"id": "201", "Z": "-1.5", "y": "2.5"}


def test_a_column_for_each_label(tmp_path):
    rows = ROWS.drop(columns="y").assign(big=np.where(ROWS.x > 0, "Yes", "No"), odd=ROWS.id % 2, never=0)
    task, _ = infer(write(tmp_path, rows, names := ["big", "odd", "never"], dict.fromkeys(names, 0.5)))
    assert (task.spec.problem, task.spec.metric) == ("multilabel", "auc")
    assert ((task.labels[:, 0] == 1) == (task.dataset.train.x > 0)).all() and not task.labels[:, 2].any()
    assert list(submit(task, [[0.9, 0.25, 0]] * 40).iloc[0]) == ["201", "0.9", "0.25", "0.0"]
    task, _ = infer(tmp_path, metric="accuracy")
    assert list(submit(task, [[0.9, 0.25, 0]] * 40).iloc[0]) == ["201", "Yes", "0", "0"]


@pytest.mark.parametrize("separator", [";", ", ", "|", " "])
def test_labels_listed_in_one_column(tmp_path, separator):
    marks = np.random.default_rng(0).random((240, 4)) < 0.4
    tags = [separator.join(np.array(["ant", "bee", "cat", "dog"])[row]) for row in marks]
    task, _ = infer(write(tmp_path, ROWS.assign(y=tags), ["y"], {"y": "ant"}))
    assert (task.spec.classes, task.spec.metric) == (["ant", "bee", "cat", "dog"], "micro_f1")
    assert task.labels.sum() == marks[:200].sum() and len(task.labels) == 200
    assert list(submit(task, marks[200:] * 1.0, task.labels[task.scored_rows] * 1.0).y) == tags[200:]


@pytest.mark.parametrize("labels", [["good", "very good", "bad", "very bad"], ["Paris, TX", "Paris, FR", "Nice, FR"]])
def test_labels_of_several_words_are_classes(labels):
    assert infer(ROWS.assign(y=np.resize(labels, 240)), target="y")[0].spec.problem == "multiclass"


def test_one_hot_columns_under_log_loss_are_classes(tmp_path):
    rows = ROWS.drop(columns="y").assign(a=1 * (ROWS.id % 3 == 0), b=1 * (ROWS.id % 3 == 1), tie=1 * (ROWS.id % 3 == 2))
    task, _ = infer(write(tmp_path, rows, ["a", "b", "tie"], {"tie": 0, "a": 0, "b": 0}, "Scored on log loss."))
    assert task.spec.problem == "multiclass"
    assert submit(task, [[0.5, 0.3, 0.2]] * 40).iloc[0].to_dict() == {"id": "201", "tie": "0.2", "a": "0.5", "b": "0.3"}


def test_map_at_k_submits_the_likeliest_labels(tmp_path):
    task, _ = infer(write(tmp_path, make_rows("multiclass"), ["y"], {"y": "low mid"}, "Scored on MAP@2."))
    assert submit(task, [[0.1, 0.3, 0.6]] * 40).y[0] == "top mid"


def test_weights_are_found_by_name_and_rows_without_one_are_counted(tmp_path):
    rows = ROWS.assign(sample_weight=ROWS["count"].where(ROWS.id > 3))
    task, summary = infer(write(tmp_path, rows, ["y", "sample_weight"], {"y": 0}))
    np.testing.assert_allclose(task.weights, task.dataset.train["count"] / task.dataset.train["count"].mean())
    assert f"Left out {200 - len(task.labels)} " in summary.warnings[0] and len(task.labels) < 197


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "y,colour"}, "need numbers"),
        ({"target": ["count", "colour"], "metric": "accuracy"}, "each have two classes"),
        ({"target": "count", "metric": "mape"}, "zeros"),
    ],
)
def test_targets_that_no_metric_can_score(options, message):
    with pytest.raises(DsrayError, match=message):
        infer(ROWS, **options)


WORDS = st.text(st.characters(codec="utf-8", exclude_categories=["C", "Z"]) | st.sampled_from(', "'), min_size=1).map(
    str.strip
)


@settings(max_examples=25)
@given(
    st.lists(
        st.integers(0, 10**30).map("{:04d}".format) | WORDS.map("id{}".format), min_size=8, max_size=8, unique=True
    ),
    st.sampled_from([("None", "NA"), ("TRUE", "FALSE"), ("007", "8"), ("=1+1", 'a "b", c'), ("да", "нет")]),
    st.permutations(range(8)),
)
def test_ids_and_labels_come_back_as_they_went_in(tmp_path_factory, ids, labels, order):
    folder, train = tmp_path_factory.mktemp("trip"), ROWS[:20].assign(y=labels * 10)
    train.to_csv(folder / "train.csv", index=False)
    ROWS[:8].drop(columns="y").assign(id=ids).to_csv(folder / "test.csv", index=False)
    pd.DataFrame({"id": [ids[n] for n in order], "y": labels[0]}).to_csv(folder / "sample_submission.csv", index=False)
    task, _ = infer(folder, metric="accuracy")
    submission = submit(task, [float(task.spec.classes.index(labels[n % 2])) for n in range(8)])
    assert list(submission.itertuples(index=False, name=None)) == [(ids[n], labels[n % 2]) for n in order]


def visits():
    return pd.DataFrame({"ID": ["001", "1", "2", "201"], "spent": ["1", "3", "", "9"], "shop": ["a", "b", "a", "a"]})


def test_side_tables_are_joined_or_summed_up_by_their_key(tmp_path):
    colours = pd.DataFrame({"Colour": ["RED", "Green"], "warmth": [9, 4]})
    many = pd.concat([visits(), pd.DataFrame({"ID": range(10, 60), "spent": 1, "shop": "b"})])
    task, summary = infer(
        write(
            tmp_path,
            ROWS,
            ["y"],
            {"y": 0},
            colours=colours,
            train_visits=many[many.ID != "201"],
            test_visits=visits()[3:],
        )
    )
    train, test = task.dataset.train.set_index("id"), task.dataset.test
    assert train.groupby("colour")["colours.warmth"].max().fillna(0).to_dict() == {"blue": 0, "green": 4, "red": 9}
    assert list(train.loc["1", ["visits rows", "visits.spent mean", "visits.shop share of a"]]) == [2, 2, 0.5]
    assert train.loc["3", "visits rows"] == 0 and test["visits.spent sum"][0] == 9
    assert "id" not in task.features and list(task.side_tables["visits"]) == ["id", "spent", "shop"]
    assert "side table" not in facts(infer(tmp_path, side_tables="")[1]) and "side table" in facts(summary)


def test_a_key_of_several_columns_or_of_another_name(tmp_path):
    prices = (
        ROWS[["colour", "count"]].drop_duplicates().assign(price=lambda rows: rows["count"] * rows.colour.str.len())
    )
    train = infer(write(tmp_path, ROWS, ["y"], {"y": 0}, prices=prices))[0].dataset.train
    assert (train["prices.price"] == train["count"] * train.colour.str.len()).all()
    prices.rename(columns={"colour": "hue"}).to_csv(tmp_path / "prices.csv", index=False)
    assert infer(tmp_path, side_tables="prices.csv:hue=colour+count")[0].dataset.train.equals(train)


def test_the_target_never_travels_in_a_side_table(tmp_path):
    copy, renamed = ROWS[["id", "y"]], ROWS[["id"]].assign(outcome=ROWS.y * 2, shoe=ROWS.id % 5)
    unrelated = pd.DataFrame({"a": [1], "b": [2]})
    task, summary = infer(
        write(tmp_path, ROWS, ["y"], {"y": 0}, copy=copy, extra=renamed, answers=copy, other=unrelated)
    )
    assert {name: list(table) for name, table in task.side_tables.items()} == {"extra": ["id", "shoe"]}
    assert list(task.features) == ["x", "count", "colour", "extra.shoe"]
    for told, expected in zip(
        summary.warnings, ["gives the target away", "holds the target", "shares no key"], strict=True
    ):
        assert expected in told
    with pytest.raises(DsrayError, match="holds the target"):
        infer(tmp_path, side_tables="copy.csv")
