"""Fills in the options that a problem with a structured target needs."""

from dsray.core.options import TaskOptions
from dsray.data.sources import Tables
from dsray.tasks.kinds.queries import query_column, ranks_by_precision
from dsray.tasks.kinds.regions import with_boxes, with_masks
from dsray.tasks.kinds.stated import stated_problems
from dsray.tasks.kinds.survival import survival_targets


def recognise_kind(tables: Tables, options: TaskOptions) -> tuple[Tables, TaskOptions, dict[str, str]]:
    """Return the tables and the options, and the evidence for each finding that the user's options didn't settle."""
    stated = stated_problems(tables.description, options)
    found: dict[str, object]
    if tables.regions:
        found, evidence = {"problem": tables.regions}, {"problem": str(tables.labelled_by)}
    elif stated == {"survival"}:
        found = {"problem": "survival", "target": survival_targets(tables, options)}
        evidence = {"problem": "the metric", "target": "the test table lacks them"}
    elif stated == {"ranking"} or ranks_by_precision(tables, options):
        found = {"problem": "ranking", "group_column": query_column(tables.train, options)}
        evidence = {"problem": "the metric", "group_column": "it names the queries"}
    elif regions := (masks := with_masks(tables, stated, options)) or with_boxes(tables, stated, options):
        tables, found = regions[0], {"problem": "masks" if masks else "boxes", "target": regions[1]}
        evidence = dict.fromkeys(found, f"the columns of {tables.train.name}")
    else:
        return tables, options, {}
    inferred = {
        "validation" if name == "group_column" else name: why
        for name, why in evidence.items()
        if not getattr(options, name)
    }
    return tables, options.model_copy(update=found), inferred
