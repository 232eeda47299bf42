"""Similarity by sentence embeddings, with each text's vector cached in a case folder."""

import contextlib
import hashlib
import io
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dsray.core.errors import DsrayError
from dsray.core.utils.extras import has_extra, how_to_install
from dsray.core.utils.files import write_durably

_MODEL = "Xenova/all-MiniLM-L6-v2"


class Embeddings:
    def __init__(self, vectors: Path) -> None:
        if not has_extra("rag"):
            raise DsrayError(
                f"Retrieving cases needs the rag extra, or --set enable_rag=false. {how_to_install('rag')}"
            )
        self._vectors = vectors

    def __call__(self, query: str, texts: Sequence[str]) -> list[float]:
        wanted = next(iter(self._model.embed([query])))
        return [float(self._vector(text) @ wanted) for text in texts]

    def _vector(self, text: str) -> np.ndarray:
        path = self._vectors / f"{hashlib.sha256(f'{_MODEL}{text}'.encode()).hexdigest()[:32]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):  # a vector can always be made again
            return np.asarray(np.load(path))
        vector = np.asarray(next(iter(self._model.embed([text]))), dtype=np.float32)
        np.save(content := io.BytesIO(), vector)
        with contextlib.suppress(OSError):  # another run may be writing the same one
            write_durably(path, content.getvalue())
        return vector

    @cached_property
    def _model(self) -> Any:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        if all(known["model"] != _MODEL for known in TextEmbedding.list_supported_models()):
            source = ModelSource(hf=_MODEL)
            TextEmbedding.add_custom_model(_MODEL, PoolingType.MEAN, True, source, 384, "onnx/model.onnx")
        cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "dsray")
        try:
            return TextEmbedding(_MODEL, cache_dir=str(cache), threads=1)
        except (ValueError, OSError) as error:
            raise DsrayError(
                f"The embedding model {_MODEL} can't be fetched: {error} Check the network, "
                "or add --set enable_rag=false."
            ) from None
