"""A model folder's sets of trained members: the run's own, and any that were retrained."""

import json
import secrets
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dsray.core.utils.files import write_durably
from dsray.predictor.card import MEMBERS, ModelCard, member_file

RETRAINED, _VERSIONS = "retrained", "versions.json"


class Members(NamedTuple):
    folder: Path
    versions: dict[str, str]


def whole_sets(folder: Path, card: ModelCard) -> Iterator[Members]:
    """Yield each set that has all of the card's members, the run's own first."""
    own = {name: version for saved in card.versions.values() for name, version in saved.items()}
    later = sorted(folder.glob(f"{RETRAINED}/*/{_VERSIONS}"))
    for members in [Members(folder / MEMBERS, own), *(Members(f.parent, json.loads(f.read_bytes())) for f in later)]:
        if all((members.folder / member_file(model)).exists() for model in card.mixture.models()):
            yield members


def add_retrained(folder: Path, pickles: Mapping[str, bytes], versions: Mapping[str, str]) -> None:
    """Keep a new set beside the others. It counts once its versions are written."""
    place = folder / RETRAINED / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    for name, content in pickles.items():
        write_durably(place / name, content)
    write_durably(place / _VERSIONS, json.dumps(versions))
