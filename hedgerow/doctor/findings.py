"""What a check finds."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """One check's result. Unless all is well, `text` names the cause and the fix."""

    status: Literal["ok", "warning", "fault"]
    topic: str
    text: str

    @property
    def failed(self) -> bool:
        return self.status == "fault"
