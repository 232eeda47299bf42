"""The most that dsray takes. Each is far above ordinary data, and is checked before the costly work."""

from dsray.core.errors import DsrayError

MOST_COLUMNS = 30_000
MOST_CLASSES = 10_000
LONGEST_CELL = 1_000_000
CELL_BYTES = 8  # the least that a cell takes in memory, even if it is empty
_MOST_UNPACKED, _ALWAYS_UNPACKED, _MOST_GROWTH = 50 * 10**9, 500 * 10**6, 200


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise DsrayError(f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Keep fewer.")


def most_unpacked(packed: int) -> int:
    """Return the most bytes that an archive may unpack to. Real data shrinks far less than a zip bomb."""
    return min(_MOST_UNPACKED, max(_ALWAYS_UNPACKED, packed * _MOST_GROWTH))


def check_unpacked(name: str, packed: int, unpacked: int) -> None:
    if unpacked > (most := most_unpacked(packed)):
        raise DsrayError(
            f"{name} unpacks to over {most / 1e9:.3g} GB, the limit for a file of its size. "
            "If you trust it, unpack it yourself."
        )


def most_in_memory(file_size: int, growth: int = _MOST_GROWTH) -> int:
    return max(_ALWAYS_UNPACKED, file_size * growth)


def check_cells(name: str, size: int, most: int) -> None:
    if size > most:
        raise DsrayError(
            f"{name} would take over {most / 1e9:.3g} GB of memory, the limit for a file of its size. Look for very "
            "long cells, or for columns that nearly no row fills. If it is sound, load it with pandas and give the "
            "DataFrame."
        )
