"""Every use of a name that Ray does not document. pyproject.toml caps Ray's version: check these before raising it."""

import contextlib
import logging
import sys
from typing import Any
from unittest import mock


def skip_unused_processes() -> None:
    """Keep a local Ray from starting its dashboard and monitors, which would double its start-up and memory."""
    sys.modules["ray.dashboard.optional_deps"] = None  # type: ignore[assignment]
    from ray._private.node import Node

    for unused in ("start_monitor", "start_log_monitor", "start_api_server"):
        setattr(Node, unused, lambda *_, **__: None)


def without_worker_reports() -> contextlib.AbstractContextManager[Any]:
    """Keep `ray.init` from printing a report of each lost worker, which it does even without `log_to_driver`."""
    return mock.patch("ray._private.worker.listen_error_messages", lambda *_: None)


def hide_client_warnings() -> None:
    logging.getLogger("ray.util.client.logsclient").addFilter(lambda record: record.levelno >= logging.ERROR)


def runs_on_this_machine() -> bool:
    from ray._private.services import find_node_ids

    return bool(find_node_ids())  # type: ignore[no-untyped-call]


def forget_token() -> None:
    """Make Ray read its token again. It keeps the first one, and each local run has its own."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
