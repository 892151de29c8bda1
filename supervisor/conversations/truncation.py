"""Keeping only the start and the end of a long output."""

KEPT = 15_000  # Bytes at each end.
MAX_WHOLE = 16 << 20  # Bytes of a command's output that are kept in one piece, beside its end.


class HeadAndTail:
    def __init__(self, head: int = KEPT) -> None:
        self._head_size, self._head, self._tail = head, bytearray(), b""
        self.size = 0

    def add(self, data: bytes | bytearray | memoryview) -> None:
        room = self._head_size - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:][-KEPT:])[-KEPT:]
        self.size += len(data)

    def take(self) -> bytearray:
        """Gives up what is kept, without copying the head, and starts anew."""
        kept = self._head
        if dropped := self.size - len(kept) - len(self._tail):
            kept += f"\n[... {dropped:,} bytes of output dropped ...]\n".encode()
        kept += self._tail
        self._head, self._tail, self.size = bytearray(), b"", 0
        return kept
