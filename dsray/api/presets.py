"""Merges options: the preset, then the user's file, then flags."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from dsray.core.errors import DsrayError, did_you_mean
from dsray.core.options import Options, parse_options

DEFAULT_STRATEGY = "auto"


def resolve_options(strategy: str, overrides: Mapping[str, Any]) -> Options:
    """`strategy` is a preset's name, or a YAML file of changes to the default preset."""
    presets = {
        file.name.removesuffix(".yaml"): file
        for file in resources.files("dsray.strategies").iterdir()
        if file.name.endswith(".yaml")
    }
    own: dict[str, Any] = {}
    if strategy.lower().endswith((".yaml", ".yml")):
        strategy, own = DEFAULT_STRATEGY, _read_file(Path(strategy).expanduser())
    elif strategy not in presets:
        raise DsrayError(f"There is no strategy {strategy!r}. {did_you_mean(strategy, presets)}")
    return parse_options(yaml.safe_load(presets[strategy].read_bytes()) | own | _with_underscores(overrides))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
    except OSError as error:
        raise DsrayError(f"The strategy file {path} can't be read: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise DsrayError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise DsrayError(f"{path} must hold options as lines of `key: value`.")
    values = _with_underscores(values)
    if "recipes" in values:  # a file's recipes are found from where the file is
        recipes = parse_options({"recipes": values["recipes"]}).recipes
        values["recipes"] = [str(path.parent / Path(name).expanduser()) if "." in name else name for name in recipes]
    return values


def _with_underscores(values: Mapping[str, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in values.items()}
