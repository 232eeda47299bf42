"""Puts a task together from its tables."""

import functools
import hashlib
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from dsray.core.errors import NO_TEST_FILE, DsrayError, some_of
from dsray.core.events import TaskSummary
from dsray.core.options import TaskOptions
from dsray.core.periods import time_order
from dsray.core.splits import Fold, Splitter
from dsray.core.utils.extras import has_extra, how_to_install
from dsray.data.findings import FROM_OPTION, Findings
from dsray.data.labels import Target, label_separator
from dsray.data.media.files import FILE_NAME, MEDIA_KINDS
from dsray.data.media.sizes import measure
from dsray.data.media.store import rename_media
from dsray.data.samples import ENOUGH_ROWS, in_order
from dsray.data.sources import Tables
from dsray.data.tables import ID_NAME, Table
from dsray.data.target_cells import read_target
from dsray.data.totals import without_totals
from dsray.data.typed_reader import TypedReader
from dsray.metrics.catalog import find_metric
from dsray.problems import KINDS
from dsray.problems.base import Given
from dsray.tasks.assembly import Features, assemble
from dsray.tasks.checks import check_drift, check_features, check_id
from dsray.tasks.constraints import monotone_columns
from dsray.tasks.folds import FoldBuilder
from dsray.tasks.groups import FEWEST_ROWS
from dsray.tasks.kinds.recognition import recognise_kind
from dsray.tasks.media_columns import find_media, has_suffixes
from dsray.tasks.objective import Objective, find_objective
from dsray.tasks.own_metric import is_own
from dsray.tasks.repeats import find_repeats
from dsray.tasks.roles import Roles, find_id, find_roles
from dsray.tasks.sample_rows import match_rows
from dsray.tasks.scheme import Scheme, evident_scheme, named_scheme, series_scheme
from dsray.tasks.series.backtests import cut_backtests
from dsray.tasks.series.detection import find_series, past_columns
from dsray.tasks.series.ends import SERIES_ENDS, series_ends
from dsray.tasks.series.future import FUTURE, named_keys, with_future
from dsray.tasks.submission import Layout, asked_columns, find_form, with_other_classes
from dsray.tasks.task import Task, TaskSpec


def infer_task(
    tables: Tables, options: TaskOptions, seconds: float | None = None, spare_rows: bool = False
) -> tuple[Task, TaskSummary]:
    """Work out the task from its tables. `seconds` is the run's time limit, and `spare_rows` is FoldBuilder's."""
    findings = Findings()
    tables, options = (
        with_future(tables, options) if options.horizon else (_with_blank_test_rows(tables, options), options)
    )
    tables, options, evidence = recognise_kind(tables, options)
    keys = named_keys(tables.train, options.group_column)
    options = options.model_copy(update={"group_column": None}) if len(keys or ()) > 1 else options
    tables, media_kinds = find_media(tables, options, findings)
    tables = _with_sample_as_test(tables)
    _note_files(tables, options, findings)
    reader, listed, sample = TypedReader(tables.train, options), tables.test or tables.train, tables.sample
    roles = find_roles(tables, media_kinds, options, findings)
    targets, weights = _read_targets(tables, reader, roles, options, findings)
    rows = targets[0].rows
    id_column = find_id(tables, roles.targets, media_kinds, options, Findings() if options.horizon else findings)
    outputs = roles.targets[:1] if options.problem == "survival" else roles.targets
    asked = sample.as_text()[asked_columns(sample, listed, outputs, id_column, findings)] if sample else None
    match = match_rows(sample, listed, id_column, list(asked)) if sample and asked is not None else None
    if match:
        findings.add("sample's rows", f"matched {match.how}", f"{sample and sample.name} and {listed.name}")
        if match.derived and len(match.derived.parts) == 1 and not id_column:
            id_column = match.derived.parts[0]
            findings.revise("id", id_column, f"it has the values of {match.derived.name!r} in the sample")
    given = Given(targets, asked, tables.description, options, findings)
    objective = find_objective(given, weights is not None)
    kind = objective.kind
    if kind.may_be_empty and "image" not in media_kinds.values():
        raise DsrayError(f"No column of {tables.train.name} names the images of its {kind.name}. Set media=FOLDER.")
    features = assemble(tables, reader, roles, id_column, rows, objective, media_kinds, options, findings)
    if kind.name == "text" and not media_kinds and not has_extra("text"):
        findings.warn(f"A network that writes texts needs the text extra. {how_to_install('text')}")

    if options.quantiles and (kind.name != "regression" or kind.targets > 1):
        raise DsrayError(
            f"The option quantiles is for one numeric target, and this problem is {kind.name}. Leave it out."
        )

    labels = objective.labels
    if series := find_series(reader, features, roles, keys, objective, options, findings):
        features, scheme = replace(features.without(series.blank), only_to_join=()), series_scheme(series)
    else:
        scheme = named_scheme(reader, rows, roles, options) or evident_scheme(
            tables, features, roles, rows, labels, options
        )
        features = _with_text_keys(features, tables, rows)
        repeats = find_repeats(*features.learnable, None if scheme.kind == "time" else labels, options, findings)
        scheme = replace(scheme, splitter=replace(scheme.splitter, repeats=repeats))
    if unused := [name for name in features.absent if not (series and name in series.spec.past)]:
        findings.warn(f"{listed.name} lacks {some_of(unused)}, so training leaves that out.")
    fingerprint = _fingerprint(features, objective)
    if series:
        order = np.argsort(series.ages, kind="stable")
        splitter, folds = scheme.splitter.take(order), cut_backtests(series, order, seconds, options, findings)
    else:
        deep = bool(features.media.files) or not kind.is_numeric
        builder = FoldBuilder(features.train, labels, scheme, options, findings, deep, spare_rows)
        fold_cells = reader.table.text(roles.fold).take(rows) if roles.fold else None
        seed = int(fingerprint, 16)
        order, splitter, folds = _arrange(builder, fold_cells, seed, objective, len(features.test), seconds)
        _check_metric_needs(objective, splitter)
    if not series or series.spec.known:  # a series' key may well tell its values
        own = (*series.spec.keys, *series.spec.fixed) if series else ()
        _check(reader, rows, features.without(own), objective, scheme, findings)

    form = find_form(given, objective)
    time_columns = tuple(name for name in scheme.time_columns if name in features.test)
    test_order = time_order(features.test, time_columns)  # as the held-out rows are
    place_of_test_row = np.argsort(test_order)
    if sample and match:
        form = with_other_classes(form, sample, listed, len(roles.targets), len(rows))
        layout = Layout(sample.as_text(), place_of_test_row[match.rows], form, kind)
    elif series and options.horizon:
        template = listed.as_text()[[*series.spec.keys, *series.spec.time_columns]]
        layout = Layout(template, place_of_test_row, form, kind)
    elif tables.test:
        layout = Layout(
            _ids(listed, id_column, np.arange(len(features.test)), form.columns), place_of_test_row, form, kind
        )
    else:
        in_file = rows[order[np.concatenate([fold.held for fold in folds])]]
        in_file, firsts = np.unique(in_file, return_index=True)  # repeated folds predict a row several times
        layout = Layout(_ids(listed, id_column, in_file, form.columns), firsts, form, kind)
        findings.warn(NO_TEST_FILE)

    spec = TaskSpec(
        goal=tables.description,
        targets=roles.targets,
        problem=kind.name,
        classes=list(objective.target.classes),
        metric=objective.metric.name,
        own_metric=objective.own_metric.spec if objective.own_metric else None,
        columns=features.columns,
        joins=[side.join for side in features.sides],
        only_to_join=features.only_to_join,
        aged=features.aged,
        header=list(dict.fromkeys([*layout.template, *form.columns])),
        row_column=None if match and match.derived else _row_column(layout, listed),
        derived_id=match.derived if match else None,
        form=form,
        time_columns=time_columns,
        series=series.spec if series else None,
        quantiles=tuple(sorted(set(options.quantiles))),
        adjusts=_is_adjusted(objective, series is not None),
        monotone=monotone_columns(features.learnable[0], kind, series is not None, options, findings),
        is_compact=bool(options.max_model_size or options.max_predict_time),
        weight_column=roles.weight,
        group_column=roles.group if kind.name == "ranking" else scheme.column if scheme.kind == "group" else None,
        has_sample=sample is not None,
        secret_paths=(*tables.secret_paths, *(root for root, _ in tables.media.roots if features.media.files)),
        ids_have_suffix=all(
            has_suffixes(listed.text(own)[:100], FILE_NAME) for own in listed.match(media_kinds).values()
        ),
        media_sizes=measure(features.media.files.values()),
    )
    shuffled, ordered = in_order(features.train, order), in_order(features.test, test_order)
    (train, test), files = rename_media([shuffled, ordered], spec.media, features.media.files)
    lookups = {name: lookup for side in features.sides for name, lookup in side.lookups.items()}
    every_row = pd.concat([train, test], ignore_index=True) if features.sides else train
    if series:
        lookups[SERIES_ENDS] = series_ends(series.spec, train, labels[order], spec.metric)
    task = Task(
        spec=spec,
        dataset=spec.dataset(train, test, splitter),
        labels=objective.target.truth[order],
        weights=None if weights is None else weights[order] / weights.mean(),
        folds=folds,
        layout=layout,
        file_rows=rows[order].astype(np.int32),
        own_metric=objective.own_metric,
        past=past_columns(reader, series, rows[order]) if series else None,
        side_tables={side.join.name: side.join.for_candidates(side.side, every_row) for side in features.sides},
        lookups=lookups,
        media=files,
    )
    findings.give_sources(evidence)
    summary = TaskSummary(
        name=tables.name,
        metric=objective.metric.name,
        direction=objective.metric.direction,
        folds=len(folds),
        serves_one_model=task.serves_one_model,
        fingerprint=fingerprint[:16],
        findings=tuple(findings.facts),
        warnings=tuple(findings.warnings),
    )
    return task, summary


def _with_blank_test_rows(tables: Tables, options: TaskOptions) -> Tables:
    """Keep the test table's blank rows if rows go by their position, since each then needs a prediction."""
    test, sample = tables.test, tables.sample
    if (
        not test
        or options.id
        or any(map(ID_NAME.fullmatch, test.frame))
        or (sample and test.match(sample.frame.columns[:1]))
    ):
        return tables
    if sample and len(sample.frame) == len(test.frame) - 1:
        return replace(tables, test=without_totals(test, options))
    return replace(tables, test=test.with_blank_rows(len(sample.frame) if sample else None))


def _with_sample_as_test(tables: Tables) -> Tables:
    """Take the sample's ids as the test rows, where all that is known of a row is in side tables."""
    train, sample = tables.train, tables.sample
    if tables.test or not (sample and tables.sides) or train.frame.shape[1] > sample.frame.shape[1]:
        return tables
    ids = sample.frame.iloc[:, :1]
    return replace(tables, test=Table(f"the ids of {sample.name}", ids)) if train.match(ids) else tables


def _is_adjusted(objective: Objective, is_forecast: bool) -> bool:
    """Return whether the metric may want other predictions than some models give, which are fitted to the mean."""
    metric, own = objective.metric, objective.own_metric
    if metric.reads not in ("values", "probabilities") or objective.kind.name in (
        "multiclass",
        "ordinal",
        "ranking",
        "survival",
    ):
        return False
    name = (own.spec.like if own else metric.name) or ""
    return not name or (name.startswith("pinball") and not is_forecast)


def _with_text_keys(features: Features, tables: Tables, rows: np.ndarray) -> Features:
    keys = {key.own for side in features.sides for key in side.join.keys} & set(features.only_to_join)
    names = [name for name in keys if isinstance(features.train[name].dtype, pd.CategoricalDtype)]
    train = pd.DataFrame({name: tables.train.text(name).take(rows) for name in names})
    test = {name: tables.test.text(own) for name, own in tables.test.match(names).items()} if tables.test else train[:0]
    return features.with_keys_as_text(train, pd.DataFrame(test))


def _note_files(tables: Tables, options: TaskOptions, findings: Findings) -> None:
    if tables.sample and not tables.test:
        raise DsrayError(f"There is a sample, {tables.sample.name}, but no test file. Name it with --test.")
    for role, table in (("train", tables.train), ("test", tables.test), ("sample", tables.sample)):
        if table and table.name != FUTURE:
            source = (
                FROM_OPTION
                if getattr(options, role)
                else "its name"
                if tables.test and not options.horizon
                else "the only table"
            )
            source = "no table lists them" if table.name.startswith("the ") else source
            findings.add(role, f"{table.name}, {len(table.frame):,} rows", source)
    if tables.label_file:
        findings.add("labels", tables.label_file, f"{tables.train.name} lacks the target")
    for fault in tables.unread:
        findings.warn(f"A side table is left out. {fault}")


def _read_targets(
    tables: Tables, reader: TypedReader, roles: Roles, options: TaskOptions, findings: Findings
) -> tuple[list[Target], np.ndarray | None]:
    """Return the targets and the weights, of the rows that have them all."""
    named = find_metric(options.metric) if isinstance(options.metric, str) and not is_own(options.metric) else None
    problems = [options.problem] if options.problem else named.problems if named else []
    types, table = {KINDS[problem].target_type for problem in problems}, reader.table
    as_text = types == {"texts"}
    holds = "texts" if as_text else "classes" if types == {"classes"} or options.class_order else None
    targets = [read_target(reader, name, holds, tables.sample, tables.description) for name in roles.targets]
    may_list = len(targets) == 1 and not as_text and options.problem in (None, "multilabel")
    if (may_list and label_separator(targets[0], bool(options.problem))) or (
        options.problem and KINDS[options.problem].may_be_empty
    ):
        targets = [Target(one.name, np.arange(len(table.frame)), table.text(one.name), None) for one in targets]
    rows = functools.reduce(np.intersect1d, (target.rows for target in targets))
    if dropped := len(table.frame) - len(rows):
        lacking = some_of(target.name for target in targets if len(target.rows) < len(table.frame))
        findings.warn(f"Left out {dropped:,} of the rows of {table.name}, where {lacking} is missing or infinite.")
    weights = None
    if roles.weight:
        column = read_target(reader, roles.weight).only(rows)
        if column.numbers is None or (column.numbers < 0).any():
            raise DsrayError(f"The weights in {roles.weight!r} must be numbers, none below 0. Check --weight-column.")
        if dropped := len(rows) - (column.numbers > 0).sum():
            findings.warn(f"Left out {dropped:,} of the rows of {table.name}, whose weight is 0 or missing.")
        rows, weights = column.rows[column.numbers > 0], column.numbers[column.numbers > 0]
    if len(rows) < FEWEST_ROWS:
        needed = repr(roles.targets[0]) + (" and a weight above zero" if roles.weight else "")
        raise DsrayError(f"{table.name} has {len(rows)} rows with a {needed}. Give at least {FEWEST_ROWS}.")
    return [target if len(target.rows) == len(rows) else target.only(rows) for target in targets], weights


def _arrange(
    builder: FoldBuilder,
    fold_cells: pd.Series | None,
    seed: int,
    objective: Objective,
    test_rows: int,
    seconds: float | None,
) -> tuple[np.ndarray, Splitter, list[Fold]]:
    """Return the order in which the run keeps its rows, and the splitter and the folds in that order."""
    splitter, given = builder.scheme.splitter, None
    if fold_cells is not None:
        given = builder.by_column(str(fold_cells.name), fold_cells)
    elif builder.options.splitter is not None:
        given, splitter = builder.by_splitter()
    # Files are often sorted by their target. A shuffle that depends on the labels leaves a job nothing to undo.
    order = np.random.default_rng(seed).permutation(len(builder.labels))
    if splitter.times is not None:
        order = order[np.argsort(splitter.times[order], kind="stable")]
    if given is None:
        outputs = math.prod(objective.kind.shape(1))
        folds = builder.by_scheme(order, test_rows, outputs, seconds)
    else:
        place = np.argsort(order)
        folds = [Fold(np.sort(place[train]), np.sort(place[held])) for train, held in given]
    splitter = splitter.take(order)
    # Numbered afresh, because a number in the file's order would give that order away.
    groups, repeats = (None if old is None else pd.factorize(old)[0] for old in (splitter.groups, splitter.repeats))
    return order, Splitter(groups, splitter.times, repeats), folds


def _check_metric_needs(objective: Objective, splitter: Splitter) -> None:
    name, needs = objective.metric.name, set(objective.metric.needs)
    if objective.own_metric and needs & {"groups", "groups_train"} and splitter.groups is None:
        raise DsrayError(f"The metric {name} takes the rows' groups. Name their column with --group-column.")
    if (
        not objective.own_metric
        and "scales" in needs
        and splitter.times is not None
        and splitter.groups is None
        and not pd.Index(splitter.times).is_unique
    ):
        raise DsrayError(
            f"{name} needs one row for each time, and some rows share theirs. "
            "Name their series with --group-column, or use --metric mae."
        )


def _check(
    reader: TypedReader, rows: np.ndarray, features: Features, objective: Objective, scheme: Scheme, findings: Findings
) -> None:
    if not objective.kind.is_numeric:  # it is meant to follow from its source
        return
    labels, media = objective.labels, [column.name for column in features.columns if column.kind in MEDIA_KINDS]
    train, test = (frame.drop(columns=media) for frame in features.learnable)
    check_features(train, labels, bool(media), findings)
    if (name := features.bare_id) and scheme.kind == "random":
        ids = reader.numbers(name) if reader.kind(name) == "number" else reader.table.text(name)
        check_id(name, ids.take(rows), labels, findings)
    expected = [
        scheme.column,
        *scheme.time_columns,
        *(feature.name for events in features.dated for feature in events.features),  # histories grow
        *(train.select_dtypes("datetime") if scheme.kind == "time" else ()),
    ]
    groups = scheme.splitter.groups
    independent = len(test) if groups is None else max(1, len(test) * len(np.unique(groups)) // len(train))
    check_drift(train.drop(columns=expected, errors="ignore"), test, independent, findings)


def _ids(table: Table, id_column: str | None, rows: np.ndarray, taken: list[str]) -> pd.DataFrame:
    """Return the submission's template where there is no sample: the ids, or else row numbers from 1."""
    if id_column:
        return pd.DataFrame({id_column: table.text(id_column).take(rows).reset_index(drop=True)})
    return pd.DataFrame({"row_number" if "row" in taken else "row": table.row_number(rows).astype(str)})


def _row_column(layout: Layout, listed: Table) -> str | None:
    name = str(layout.template.columns[0])
    is_own = name in layout.form.written or listed.find(name)
    return None if is_own or not (name in ("row", "row_number") or layout.template[name].iloc[0] == "1") else name


def _fingerprint(features: Features, objective: Objective) -> str:
    digest = hashlib.sha256(objective.labels.tobytes())
    digest.update(np.array([size for _, size in sorted(features.media.sizes.items())], np.int64).tobytes())
    texts = [] if objective.target.texts is None else [pd.Series(objective.target.texts)]
    for frame in (features.train, features.test, *texts):
        rows = frame.iloc[:: len(frame) // ENOUGH_ROWS + 1]
        digest.update(pd.util.hash_pandas_object(rows, index=False).to_numpy().tobytes())
    return digest.hexdigest()
