"""Who may connect: each node's name, with the serial numbers of its valid certificates."""

import json
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from cryptography import x509
from pydantic import TypeAdapter

from hedgerow.errors import HedgerowError, SettingError
from hedgerow.files import write_atomically
from hedgerow.names import node_index
from hedgerow.network.certificates import name_of

log = logging.getLogger(__name__)


class Roster:
    """The roster in the file at `path`. Replacing the file takes effect without a restart."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp = _stamp(path)
        self._serials = self._read()

    @classmethod
    def create(cls, path: Path, certificates: Iterable[x509.Certificate]) -> Self:
        _write(path, {name_of(certificate): [_serial(certificate)] for certificate in certificates})
        return cls(path)

    def names(self) -> list[str]:
        """Everyone who has ever been on the roster."""
        return list(self._serials)

    def nodes(self) -> list[int]:
        return sorted(node_index(name) for name, serials in self._serials.items() if serials)

    def admit(self, certificate: x509.Certificate) -> int:
        """The node that holds `certificate`, or an error that says why it may not connect."""
        name = name_of(certificate)
        if name not in self._serials:
            raise HedgerowError(f"{name} is not on the roster")
        if _serial(certificate) not in self._serials[name]:
            raise HedgerowError(f"this certificate of {name} is revoked, or is newer than the roster")
        return node_index(name)

    def add(self, certificate: x509.Certificate) -> None:
        self._serials.setdefault(name_of(certificate), []).append(_serial(certificate))
        _write(self.path, self._serials)

    def revoke(self, name: str) -> None:
        self._serials[name] = []
        _write(self.path, self._serials)

    def refresh(self) -> bool:
        """Read the file again if it has changed, and say whether it had. A damaged file changes nothing."""
        stamp, self._stamp = self._stamp, _stamp(self.path)
        if stamp == self._stamp:
            return False
        try:
            self._serials = self._read()
        except SettingError as error:
            log.warning("keeping the previous roster: %s", error)
            return False
        return True

    def _read(self) -> dict[str, list[str]]:
        try:
            serials = TypeAdapter(dict[str, list[str]]).validate_json(self.path.read_bytes())
            for name in serials:
                node_index(name)
        except (OSError, ValueError):
            raise SettingError(
                f"{self.path} is missing or damaged; copy it again from where you provisioned"
            ) from None
        return serials


def _stamp(path: Path) -> tuple[int, ...]:
    """More than the time, which a copy may preserve, and which two quick writes may share."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _serial(certificate: x509.Certificate) -> str:
    return f"{certificate.serial_number:x}"


def _write(path: Path, serials: dict[str, list[str]]) -> None:
    write_atomically(path, json.dumps(serials, indent=1).encode())
