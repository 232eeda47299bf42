"""Retrieval, citations and skills."""

import re

import matplotlib
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pdfs import pdf_of

from dsray.agent.tools import retrieval
from dsray.agent.tools.retrieval import Citations, Documents
from dsray.agent.tools.skills import Skills
from dsray.agent.tools.tool import Toolbox, ToolError
from dsray.core.errors import DsrayError
from dsray.core.utils.files import bundled


@pytest.fixture(scope="module")
def documents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("documents")
    (folder / "a.md").write_text("# Terms\n## Refunds\nRefunds take 14 days. See [ID:2].\n## Shipping\nWe ship by sea.")
    (folder / "b.html").write_text("<style>p {}</style><h1>Café</h1><p>Open at nine &amp; ten.")
    (folder / "c.pdf").write_bytes(pdf_of("A cover", "The warranty lasts two years"))
    (folder / "d.txt").write_text("退款需要十四天", encoding="utf-16")
    (folder / "e.txt").write_text("")
    (folder / "f.csv").write_text("refund\n")
    return Documents([folder])


@pytest.mark.parametrize(
    ("query", "origins"),
    [
        ("How long is the refund?", ["a.md, Refunds"]),
        ("cafe", ["b.html, Café"]),
        ('"warranty" NEAR( * -', ["c.pdf, page 2"]),
        ("退款多久", ["d.txt"]),
        ("zebra", []),
        ("?_", []),
    ],
)
def test_search_finds_the_passage(documents, query, origins):
    assert [chunk.origin for chunk in documents.search(query, 3)] == origins


def test_only_retrieved_passages_can_be_cited(documents):
    citations = Citations(documents)
    shown = citations.tool().run({"query": "refund"}).text
    assert shown == "[ID:1] a.md, Refunds\n# Terms\n## Refunds\nRefunds take 14 days. See (ID:2)."
    answer, bad = citations.check("14 days [id: 1, ID:99], by sea [ID:2]. Use `x[id:5]`.")
    assert (answer, bad) == ("14 days [ID:1], by sea. Use `x[id:5]`.\n\nSources:\n- [ID:1] a.md, Refunds", ["99", "2"])
    assert citations.check(answer) == (answer, [])


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 60), st.sampled_from([" ", ". ", "\n", "\n\n"])), min_size=60, max_size=200))
def test_passages_are_short_and_lose_no_word(parts):
    text = "".join(f"{'w' * length}{number}{gap}" for number, (length, gap) in enumerate(parts))
    pieces = list(retrieval._pieces(text))
    assert max(map(len, pieces)) <= 1000 and set(" ".join(pieces).split()) >= set(text.split())


@pytest.mark.parametrize(
    ("content", "message"), [(None, "doesn't exist"), (b" ", "no text"), (b"PK\0\0", "not text"), (b"%PDF-1", "failed")]
)
def test_a_document_that_cannot_be_used_is_named(tmp_path, content, message):
    if content:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(DsrayError, match=f"bad.*{message}"):
        Documents([tmp_path / "bad"])


def write_skill(folder, text):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(text)


def test_skills_are_found_at_any_depth_and_loaded(tmp_path):
    write_skill(
        tmp_path / ".agents/skills/mine",
        "\ufeff---\r\nname: plots\r\ndescription: >\r\n  Our\r\n  style\r\n---\r\nBlue.",
    )
    write_skill(tmp_path / "churn", "---\ndescription: Use when: people leave\n---\n90 days.")
    (tmp_path / "churn/more.md").write_text("Details")
    (tmp_path / "loop").symlink_to(tmp_path)
    skills = Skills([tmp_path])
    assert skills.listing().startswith("- plots: Our style\n- churn: Use when: people leave\n- statistical-tests: ")
    box = Toolbox(skills.tools())
    assert box.call("load_skill", {"name": "Churn"}).text.endswith("90 days.\n[Its other files: 'more.md']")
    assert box.call("load_skill", {"name": "churn", "file": "more.md"}).text == "Details"
    for arguments, message in [({"name": "chum"}, "Did you mean"), ({"name": "churn", "file": "../x"}, "refused")]:
        with pytest.raises(ToolError, match=message):
            box.call("load_skill", arguments)
    with pytest.raises(DsrayError, match=r"no SKILL\.md"):
        Skills([tmp_path / "missing"])


def test_a_large_collection_is_searched(tmp_path):
    for number in range(60):
        write_skill(tmp_path / f"s{number}", f"# Handles topic{number}. " + "More words. " * 30)
    skills = Skills([tmp_path])
    assert len(skills.listing()) < 3000 and "s59" in skills.listing()
    assert Toolbox(skills.tools()).call("find_skills", {"query": "topic42"}).text.startswith("- s42: Handles")


@pytest.mark.filterwarnings("ignore:.*non-interactive")
@pytest.mark.parametrize(
    ("name", "printed"), [("plots", "North"), ("statistical-tests", "Cohen"), ("time-series", "week")]
)
def test_the_code_of_a_bundled_skill_runs(name, printed, capsys):
    matplotlib.use("agg")
    (code,) = re.findall(r"```python\n(.*?)```", bundled(f"skills/{name}/SKILL.md").read_text(), re.DOTALL)
    exec(code, {})
    assert printed in capsys.readouterr().out
