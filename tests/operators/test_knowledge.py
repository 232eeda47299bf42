import importlib.util
import json
from collections import Counter

import pytest
from support import need

from dsray import DsrayError
from dsray.core.options import WritingOptions
from dsray.knowledge.cases import Case, CaseFolder
from dsray.knowledge.entries import load_tricks
from dsray.knowledge.library import open_library

TABULAR = frozenset({"tabular"})


def stored(folder, name, description, labels=("tabular",)):
    about = {"task": name, "fingerprint": name, "metric": "auc", "score": 0.5, "verified": True}
    CaseFolder(folder).add(name, Case(labels=list(labels), description=description, **about), f"code of {name}")


def retrieved(folder, description, **options):
    library = open_library(WritingOptions(case_dir=folder, **options), TABULAR, description, "homes")
    return [case.name for case in library.cases]


def test_the_tricks_cover_every_kind_and_are_chosen_by_it():
    tricks = load_tricks()
    kinds = Counter(kind for trick in tricks for kind in trick.labels)
    assert set(kinds) == {"tabular", "time series", "text", "image", "audio"} and min(kinds.values()) >= 6
    assert len({trick.name for trick in tricks}) == len(tricks) >= 60
    chosen = open_library(WritingOptions(trick_prob=1), frozenset({"audio"}), "bird calls", "").tricks
    assert len(chosen) == kinds["audio"]


def test_cases_are_retrieved_by_meaning_within_their_kind(tmp_path, monkeypatch):
    need(importlib.util.find_spec("fastembed"), "needs the rag extra, and the model hub")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)  # another test may have imported it so
    stored(tmp_path, "homes", "Estimate what a house will sell for")
    stored(tmp_path, "churn", "Which subscribers will cancel their phone contract")
    stored(tmp_path, "facades", "Dwelling valuation from photographs", ["image"])
    (tmp_path / "notes.md").write_text("A tabular model for diagnosing cardiac illness in hospital patients")
    best, *rest = retrieved(tmp_path, "Dwelling valuation")
    assert best == "homes" and set(rest) == {"churn", "notes"}
    assert retrieved(tmp_path, "heart disease")[0] == "notes"
    assert "homes" not in retrieved(tmp_path, "Dwelling valuation", exclude_same_task=True)
    assert len(list((tmp_path / "vectors").iterdir())) == 4


def test_without_rag_cases_are_kept_and_nothing_is_embedded(tmp_path):
    stored(tmp_path, "homes", "Estimate what a house will sell for")
    assert retrieved(tmp_path, "houses", enable_rag=False) == []
    assert {path.name for path in tmp_path.rglob("*")} == {"cases", "homes.md", "vectors", "metadata.json"}


@pytest.mark.parametrize(("content", "shown"), [(json.dumps({"version": 99}), "Upgrade dsray"), ("[", "damaged")])
def test_metadata_that_cannot_be_read_is_left_alone(tmp_path, content, shown):
    (tmp_path / "metadata.json").write_text(content)
    with pytest.raises(DsrayError, match=shown):
        CaseFolder(tmp_path)
    assert (tmp_path / "metadata.json").read_text() == content
