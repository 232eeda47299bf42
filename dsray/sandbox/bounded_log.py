"""Keeps the start and the end of a job's output."""


class BoundedLog:
    def __init__(self, size: int) -> None:
        self._half = size // 2
        self._start = self._end = b""
        self._total = 0

    def add(self, chunk: bytes) -> None:
        self._total += len(chunk)
        room = self._half - len(self._start)
        self._start += chunk[:room]
        self._end = (self._end + chunk[room:])[-self._half :]

    def __str__(self) -> str:
        left_out = self._total - len(self._start) - len(self._end)
        gap = f"\n[{left_out:,} bytes left out]\n".encode() if left_out else b""
        return (self._start + gap + self._end).decode(errors="replace")
