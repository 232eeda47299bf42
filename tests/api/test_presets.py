"""Copies of the files in strategies/."""

import pytest

from dsray import Agent, DsrayError
from dsray.core.utils.files import bundled
from dsray.runs.presets import resolve_options

PRESETS = sorted(file.stem for file in bundled().glob("*.yaml"))


def copy(name, folder, old="", new=""):
    (path := folder / "mine.yaml").write_text(bundled(f"{name}.yaml").read_text().replace(old, new))
    return str(path)


@pytest.mark.parametrize("name", PRESETS)
def test_a_copy_gives_the_options_of_the_original(name, tmp_path, monkeypatch):
    path = copy(name, tmp_path)
    for variable in ("UNRELATED", "LLM_MODEL", "DEFAULT_MODEL", "CODING_MODEL"):
        monkeypatch.setenv(variable, variable.lower())
        for flags in ({}, {"max_iterations": 3}, {"model": "other"}, {"questions": "questions.jsonl"}):
            assert resolve_options(path, flags) == resolve_options(name, flags)


def test_a_copys_changed_and_deleted_lines_count(tmp_path, monkeypatch):
    monkeypatch.setenv("LLM_MODEL", "from-the-environment")
    assert resolve_options(copy("aide", tmp_path, "model: default", "model: mine"), {}).model == "mine"
    assert resolve_options(copy("aide", tmp_path, "blend: false"), {}).blend
    assert Agent(copy("automind", tmp_path), automind={"trick_prob": 0.1})._options.trick_prob == 0.1
    with pytest.raises(DsrayError, match="can't extend another"):
        resolve_options(copy("aide", tmp_path, "blend: false", "extends: auto"), {})
