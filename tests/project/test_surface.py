"""What programs may rely on: the names that the manual shows. surface.txt lists them, so that none goes unnoticed."""

import re
from pathlib import Path

import pytest
from surface import surface

import dsray

PROMISED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
MANUAL = "\n".join(page.read_text() for page in Path(__file__).parents[2].glob("docs/*.md"))


def test_nothing_that_was_promised_is_gone():
    assert sorted(PROMISED - set(surface())) == []


def test_nothing_is_public_by_accident():
    assert sorted(set(surface()) - PROMISED) == [], "make these private, or document them and add them to surface.txt"
    assert dir(dsray) == sorted(dsray.__all__)


def test_the_manual_names_all_that_is_promised():
    code = " ".join(block or span for block, span in re.findall(r"(?s)```(.*?)```|`([^`]+)`", MANUAL))
    words = set(re.findall(r"[\w-]+", code))
    assert "--time" in words and "--tim" not in words
    assert sorted(line for line in PROMISED if _name_in(line) not in words) == []


def _name_in(line):
    """Return the flag, value, parameter or member that a line of surface.txt adds."""
    if parameter := re.search(r"\((\w+)", line):
        return parameter[1]
    if line.startswith("metric"):  # the manual gives the averages once, as prefixes
        line = re.sub("(macro|micro|weighted)_", "", line)
    return re.findall(r"[\w-]+", re.sub(r" \[?[A-Z_]+\]?\b", "", line) if line.startswith("command") else line)[-1]


def test_the_kind_of_run_is_no_option():
    with pytest.raises(dsray.DsrayError, match="There is no option 'playbook'"):
        dsray.Agent(playbook="learn")
