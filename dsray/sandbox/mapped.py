"""A pickle whose arrays lie beside it in one file, so that all of a machine's jobs share one copy of them."""

import mmap
import pickle
import struct
from typing import IO, Any

_ALIGNMENT = 64
_LENGTH = struct.Struct("<Q")


def parts_of(value: Any) -> list[memoryview]:
    """Return the file's content. The arrays are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    stream = pickle.dumps(value, 5, buffer_callback=buffers.append)
    header = pickle.dumps((stream, [buffer.raw().nbytes for buffer in buffers]))
    parts = []
    for part in (memoryview(_LENGTH.pack(len(header)) + header), *(buffer.raw() for buffer in buffers)):
        parts += [part, memoryview(bytes(-part.nbytes % _ALIGNMENT))]
    return parts


def load_mapped(file: IO[bytes]) -> Any:
    """Load the value. A change to one of its arrays stays in this process."""
    content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
    (stream, sizes), buffers = pickle.loads(content[_LENGTH.size : end]), []
    for size in sizes:
        start = end + -end % _ALIGNMENT
        buffers.append(content[start : (end := start + size)])
    return pickle.loads(stream, buffers=buffers)
