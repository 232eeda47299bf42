"""Imports LiteLLM, and gives it the process-wide settings that it needs for as long as a model is open."""

import contextlib
import functools
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from dsray.core.utils import offline

_NOISE = "Pydantic serializer warnings|Item .* on TypedDict class"


class _SharedSettings:
    """Several models may be open at once, so the program's own settings come back when the last one closes."""

    def __init__(self) -> None:
        self.added: set[str] = set()  # environment variables
        self._users = 0
        self._undo = contextlib.ExitStack()
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        try:
            with self._lock:
                self._users += 1
                if self._users == 1:
                    self.add_variables(offline.LITELLM)
                    self._silence()
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()

    def add_variables(self, variables: Mapping[str, str]) -> None:
        """Add those that the environment lacks. Call it only within `applied`."""
        with self._lock:
            for name in variables.keys() - os.environ.keys():
                os.environ[name] = variables[name]
                self.added.add(name)
                self._undo.callback(self.added.discard, name)
                self._undo.callback(os.environ.pop, name, None)

    def _silence(self) -> None:
        import litellm

        self._undo.callback(setattr, litellm, "suppress_debug_info", litellm.suppress_debug_info)
        litellm.suppress_debug_info = True
        logger = logging.getLogger("LiteLLM")
        self._undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)  # its errors can quote a key, and dsray reports them
        warnings.filterwarnings("ignore", _NOISE)
        self._undo.callback(_remove_filter, warnings.filters[0])


def _remove_filter(entry: Any) -> None:
    with contextlib.suppress(ValueError):
        warnings.filters.remove(entry)  # type: ignore[attr-defined]


shared_settings = _SharedSettings()


@functools.cache
def litellm() -> Any:
    with shared_settings.applied():
        import litellm

    return litellm
