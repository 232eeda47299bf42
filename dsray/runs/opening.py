"""The event that opens a run's journal."""

import uuid
from importlib.metadata import version
from typing import Any

from dsray.core.events import RunStarted, TaskSummary
from dsray.core.options import Options
from dsray.core.utils.urls import without_password
from dsray.runs.limits import first_limits


def opening_of(strategy: str, options: Options, summary: TaskSummary, paid: bool = True) -> RunStarted:
    return RunStarted(
        run_id=uuid.uuid4().hex,
        strategy=strategy,
        options=storable_options(options),
        task=summary,
        limits=first_limits(options, paid),
        versions={name: version(name) for name in ("dsray", "numpy", "pandas", "scikit-learn", "lightgbm")},
    )


def storable_options(options: Options) -> dict[str, Any]:
    servers = {name: server.without_secrets().model_dump(mode="json") for name, server in options.mcp.items()}
    return options.model_dump(mode="json") | {
        "api_base": options.api_base and without_password(options.api_base),
        "mcp": servers,
    }
