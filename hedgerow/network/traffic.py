"""Counting what crosses a link."""

from dataclasses import dataclass


@dataclass
class Traffic:
    """Bytes of frames, and messages. One thread may count each way while another takes the counts."""

    bytes_sent: int = 0
    bytes_received: int = 0
    messages_sent: int = 0
    messages_received: int = 0
    _taken = (0, 0, 0, 0)

    def take(self) -> "Traffic":
        """What has been counted since this was last called."""
        before = self._taken
        self._taken = self.bytes_sent, self.bytes_received, self.messages_sent, self.messages_received
        return Traffic(*(now - then for now, then in zip(self._taken, before, strict=True)))
