"""Reading code, patches and JSON out of what models really write."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsray.llm.patches import apply_patch
from dsray.llm.prompts import Prompts, gather_prompts
from dsray.llm.replies import Unusable, read_code, read_json, read_plan, syntax_fault, without_reasoning

GOOD = "import numpy as np\n\n\ndef fit(X, y, context):\n    return lambda rows: np.ones(len(rows))\n"
DECOY = "def fit(X, y, context):\n    return 'decoy'\n"


def code_in(reply):
    return read_code(without_reasoning(reply), needs_fit=True)


@pytest.mark.parametrize(
    "reply",
    [
        f"Plan.\n```python\n{GOOD}```",
        GOOD,
        f"Here it is:\n{GOOD}\nI hope that this helps!",
        f"```\n{GOOD}```",
        f"```Python3\n{GOOD}```",
        f"``` py title='a.py'\n{GOOD}```",
        f"~~~python\n{GOOD}~~~",
        f"````python\n{GOOD}````",
        f"<code>\n{GOOD}</code>",
        f"Use this: ```python\n{GOOD.rstrip()}```",
        f"```python\n{GOOD}",
        f"```python\n{GOOD}```".replace("\n", "\r\n"),
        "1. Code:\n   ```python\n" + "".join(f"   {line}\n" for line in GOOD.splitlines()) + "   ```",
        f"```bash\npip install numpy\n```\n```python\n{GOOD}```\nUse it so:\n```python\nfit(a, b, c)\n```",
        f"Before:\n```python\n{DECOY}```\nAfter:\n```python\n{GOOD}```",
        f"<think>```python\n{DECOY}```</think>```python\n{GOOD}```",
        f"<think>a<think>b</think>```python\n{DECOY}```</think>```python\n{GOOD}```",
        f"```python\n{DECOY}```</think>\n```python\n{GOOD}```",
        f"```python\n{GOOD}```\n<think>or else\n```python\n{DECOY}```",
    ],
)
def test_the_intended_code_is_taken(reply):
    assert code_in(reply) == GOOD


@pytest.mark.parametrize("line", ["TAG = '<think>'", 'NOTE = """\n```\n"""'])
def test_tags_and_fences_inside_code_are_code(line):
    assert code_in(f"```python\n{line}\n{GOOD}```") == f"{line}\n{GOOD}"


def test_imports_and_helpers_in_earlier_blocks_are_kept():
    code = code_in(f"```python\nimport math\n```\nThen:\n```python\n{DECOY}```")
    assert code.startswith("import math") and code.endswith(DECOY)


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ("I can't help with that.", "no Python code"),
        (f"<think>maybe\n```python\n{GOOD}```", "no Python code"),
        ("```python\nprint(1)\n```", "no top-level function fit"),
        ("```python\ndef fit(X, y, context):\n    return (\n```", "does not parse"),
    ],
)
def test_otherwise_the_complaint_says_why(reply, complaint):
    with pytest.raises(Unusable, match=complaint):
        code_in(reply)


@given(st.lists(st.sampled_from(["```", "```python\n", "<think>", "</think>", GOOD, "(", "\0", "text\n", "{", "~~~"])))
def test_any_reply_gives_whole_code_or_a_complaint(parts):
    reply = "".join(parts)
    assert isinstance(read_json(reply), dict) and len(read_plan(reply)) <= 2000
    with contextlib.suppress(Unusable):
        assert syntax_fault(code_in(reply)) is None


@pytest.mark.parametrize(
    "reply",
    [
        '{"plan": "a", "complexity": 4}',
        "Sure!\n```json\n{'Plan': 'a', 'complexity': 4,}\n```\nDone.",
        '{plan: "a", // the idea\n complexity: 4',
    ],
)
def test_almost_json(reply):
    assert read_json(reply) == {"plan": "a", "complexity": 4}


def edit(old, new):
    return f"<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


def test_a_patch_changes_only_its_lines():
    patched = apply_patch(GOOD, "Why.\n```\n" + edit("import numpy as np  ", "import numpy as np\nimport os") + "```")
    assert patched == GOOD.replace("np\n", "np\nimport os\n", 1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("if y:\n    a = 1", "if y:\n    a = 2"),
        ("if y:\n        a = 1", "if y:\n        a = 2"),
        ("a = 1", "        a = 2"),
        ("a = 1", "a = 2"),
        ("          a = 1", "          a = 2"),
    ],
)
def test_a_patch_that_lost_its_indentation_gets_it_back(old, new):
    code = "def fit(X, y, context):\n    if y:\n        a = 1\n"
    assert apply_patch(code, edit(old, new)) == code.replace("1", "2")


def test_the_edit_that_does_not_fit_is_named():
    with pytest.raises(Unusable, match="edit 2, which starts `import os`"):
        apply_patch(GOOD, edit("import numpy as np", "import numpy") + edit("import os", "pass"))


@pytest.mark.parametrize(
    "patch", [edit("import os", "pass"), edit("", "pass"), edit("import numpy as np", "("), "<<<<<<< SEARCH\nimport"]
)
def test_a_patch_that_does_not_fit_is_refused_whole(patch):
    with pytest.raises(Unusable):
        apply_patch(GOOD, edit("def fit(X, y, context):", "def fit(X, y, _):") + patch)


def test_every_bundled_prompt_compiles():
    prompts = Prompts({name: f"{text} " for name, text in gather_prompts(None).items()})
    assert prompts.has("system")
