"""Reads Parquet and Feather files, once it is clear that they won't fill the memory."""

import io
from collections.abc import Iterator
from typing import IO

import numpy as np
import pandas as pd
from pyarrow import ipc, parquet

from dsray.data.limits import CELL_BYTES, check_cells, check_width, most_in_memory

_ZSTD_MAGIC = 0xFD2FB528
_GROWTH = 2000  # a sparse column takes a few bits for each cell


def read_parquet(name: str, source: IO[bytes]) -> pd.DataFrame:
    return _checked(name, source).read(use_pandas_metadata=True).to_pandas(split_blocks=True, self_destruct=True)


def parquet_parts(name: str, source: IO[bytes], rows: int) -> Iterator[tuple[int, pd.DataFrame]]:
    """Yield the file in parts, each with the number of rows before it."""
    start = 0
    for batch in _checked(name, source).iter_batches(rows, use_pandas_metadata=True):
        yield start, batch.to_pandas()
        start += len(batch)


def _checked(name: str, source: IO[bytes]) -> parquet.ParquetFile:
    most, file = most_in_memory(source.seek(0, io.SEEK_END), _GROWTH), parquet.ParquetFile(source, pre_buffer=False)
    layout = file.metadata
    check_width(name, len(file.schema_arrow))
    groups = [layout.row_group(place) for place in range(layout.num_row_groups)]
    chunks = [
        (place, group.column(column)) for place, group in enumerate(groups) for column in range(group.num_columns)
    ]
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values * CELL_BYTES) for _, chunk in chunks)
    check_cells(name, size, most)
    for place, chunk in chunks:
        # A text is stored once for all the rows that repeat it, so only reading shows its size.
        if "BYTE_ARRAY" in chunk.physical_type and chunk.num_values * chunk.total_uncompressed_size > most / len(
            chunks
        ):
            rows = max(1, min(65_536, most // 8 // chunk.total_uncompressed_size))
            for batch in file.iter_batches(rows, [place], [chunk.path_in_schema]):
                check_cells(name, size := size + batch.nbytes, most)
    return file


def read_feather(name: str, content: bytes) -> pd.DataFrame:
    if content.startswith(b"ARROW1"):
        check_width(name, len(ipc.open_file(content).schema))
    # Arrow aligns each compressed buffer to 8 bytes, and puts its unpacked length before it. LZ4 grows little.
    words = np.frombuffer(content, "<i8", len(content) // 8)
    lengths = words[:-1][words[1:] & 0xFFFFFFFF == _ZSTD_MAGIC]
    check_cells(name, int(lengths[(lengths > 0) & (lengths < 2**40)].sum()), most_in_memory(len(content), _GROWTH))
    return pd.read_feather(io.BytesIO(content))
