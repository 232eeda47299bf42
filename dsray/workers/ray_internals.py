"""Every use of a name that Ray does not document. pyproject.toml caps Ray's version: check these before raising it."""

import contextlib
import logging
import sys
from pathlib import Path
from typing import Any
from unittest import mock

# A raylet must be given two agents, and lives as long as they do. `cat` ends when the raylet does.
_WITHOUT_AGENTS = {"--dashboard_agent_command": "cat", "--runtime_env_agent_command": "cat"} | dict.fromkeys(
    ("--metrics-agent-port", "--metrics_export_port", "--dashboard_agent_listen_port", "--runtime_env_agent_port"), "-1"
)


def skip_unused_processes() -> None:
    """Keep a local Ray from starting its dashboard, monitors and agents, which would double its start-up and memory."""
    sys.modules["ray.dashboard.optional_deps"] = None  # type: ignore[assignment]
    from ray._private import services
    from ray._private.node import Node

    for unused in ("start_monitor", "start_log_monitor", "start_api_server"):
        setattr(Node, unused, lambda *_, **__: None)
    start = services.start_ray_process

    def without_agents(command: list[str], kind: str, **how: Any) -> Any:
        last_word = [f"{flag}={value}" for flag, value in _WITHOUT_AGENTS.items() if kind == "raylet"]
        return start([*command, *last_word], kind, **how)

    services.start_ray_process = without_agents  # type: ignore[assignment]


def private_driver(folder: Path) -> dict[str, Any]:
    """Return the arguments for `ray.init` to join a local Ray, which has no agent to set up a hook's environment."""
    return {"_node_ip_address": "127.0.0.1", "_temp_dir": str(folder), "_skip_env_hook": True}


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
