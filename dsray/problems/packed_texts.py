"""Predicted texts as a plain array, which is stored and sent as numbers are.

One text in each cell would pad every row to the longest. So the texts run on from cell to cell, each closed by a
byte that UTF-8 never uses. There is a cell for each text, and packed arrays can be joined end to end, but not cut.
"""

from collections.abc import Collection

import numpy as np

_END = b"\xff"


def pack_texts(texts: Collection[str]) -> np.ndarray:
    stream = b"".join(text.encode(errors="replace") + _END for text in texts).replace(b"\0", b"")
    width = max(1, -(-len(stream) // max(1, len(texts))))
    return np.frombuffer(stream.ljust(width * len(texts), b"\0"), f"S{width}")


def unpack_texts(packed: np.ndarray) -> np.ndarray:
    """Return a text for each cell, even if a candidate has tampered with them."""
    found = packed.tobytes().replace(b"\0", b"").split(_END, len(packed))[: len(packed)]
    texts = np.full(len(packed), "", dtype=object)
    texts[: len(found)] = [text.decode(errors="replace") for text in found]
    return texts
