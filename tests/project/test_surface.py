"""What programs may rely on. A line of surface.txt that was released is never changed or deleted."""

from pathlib import Path

import pytest
from surface import commands_of, flags_of, surface

import dsray

PROMISED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
REFERENCE = (Path(__file__).parents[2] / "docs/reference.md").read_text()


def test_nothing_that_was_promised_is_gone():
    assert sorted(PROMISED - set(surface())) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(surface()) - PROMISED) == [], "make these private, or add them to surface.txt"
    assert dir(dsray) == sorted(dsray.__all__)


def test_the_reference_names_every_command_flag_and_function():
    names = [word for name, command in commands_of() for word in (name, *flags_of(command))]
    assert [name for name in (*names, *dsray.__all__) if name not in REFERENCE] == []


def test_the_kind_of_run_is_no_option():
    with pytest.raises(dsray.DsrayError, match="There is no option 'playbook'"):
        dsray.Agent(playbook="learn")
