"""Reads the environment and `.env`, and keeps their keys out of everything that is stored or shown."""

import codecs
import io
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dotenv import dotenv_values

from dsray.core.errors import DsrayError
from dsray.core.utils.strings import encodable
from dsray.llm.messages import with_texts

_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_KEY = 8  # shorter ones are stand-ins such as "none", and hiding those would mangle code


def read_dotenv() -> dict[str, str]:
    """Return the variables of `.env` in the current folder. An empty variable of the environment switches one off."""
    try:
        content = Path(".env").read_bytes()
    except OSError:
        return {}
    text = content.decode("utf-16" if content.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", errors="replace")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value and os.environ.get(name) != ""}


def settings() -> dict[str, str]:
    """Return the environment, over `.env` in the current folder."""
    return {name: value for name, value in (read_dotenv() | os.environ).items() if value}


def with_variables(values: Any, owner: str) -> tuple[Any, list[str]]:
    """Fill in each `${NAME}` in nested texts from `settings`. Also return what was filled in."""
    known, used = settings(), []

    def fill(found: re.Match[str]) -> str:
        if found[1] not in known:
            raise DsrayError(f"{owner} needs {found[1]}. Set it in the environment or in .env.")
        used.append(known[found[1]])
        return used[-1]

    return with_texts(values, lambda text: re.sub(r"\$\{(\w+)\}", fill, text)), used


def dotenv_group(prefixes: tuple[str, ...], anchor: str) -> dict[str, str]:
    """Return the variables of `.env` that start with a prefix.

    Their secrets belong to `anchor`, an address or an account, so they are left out if the environment names another.
    """
    values = read_dotenv()
    is_replaced = anchor in values and os.environ.get(anchor, values[anchor]) != values[anchor]
    return {
        name: value
        for name, value in values.items()
        if name.startswith(prefixes) and not (is_replaced and _SECRET_NAME.search(name))
    }


class Redactor:
    def __init__(self, keys: Iterable[str | None]) -> None:
        variables = [*read_dotenv().items(), *os.environ.items()]
        named = (value for name, value in variables if _SECRET_NAME.search(name) and not value.startswith("/"))
        self._keys = sorted({key for key in (*keys, *named) if key and len(key) >= _SHORTEST_KEY}, key=len)[::-1]

    def __call__(self, text: str) -> str:
        """Remove keys from a text. Lone surrogates, which no file can hold, are replaced too."""
        for key in self._keys:
            text = text.replace(key, "[key]")
        return encodable(text)
