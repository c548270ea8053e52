"""A server's roster, with the changes that are made while it runs: joins, revocations, quarantines, trust.

The server certifies nodes with a key of its own, the issuer's, which no other machine trusts. So it cannot
make an operator or another server, and the authority's key stays with the operator.
"""

from contextlib import suppress
from threading import RLock
from typing import Any

from cryptography import x509
from pydantic import Field

from hedgerow.common.errors import HedgerowError
from hedgerow.common.files import write_atomically
from hedgerow.common.names import OPERATOR, node_index, node_name
from hedgerow.common.options import unknown
from hedgerow.federation.invitations import INVITED
from hedgerow.federation.kit import ROSTER, Kit
from hedgerow.jobs.job import Document
from hedgerow.network.certificates import (
    Authority,
    authority_of,
    is_issued_by,
    issued_at,
    load_public_key,
    name_of,
    pem_of,
    serial_of,
)
from hedgerow.network.roster import Roster

FILE = "enrolment.json"


class RosterChanges(Document):
    """The changes made while a server runs, kept apart so that a copied roster.json undoes none of them."""

    joined: dict[str, str] = Field(default_factory=dict)
    """By node, the serial number of the token with which it last joined."""
    spent: dict[str, str] = Field(default_factory=dict)
    """By a token's serial number, the certificate that was issued for it."""
    revoked: frozenset[str] = frozenset()
    """Serial numbers."""
    revoked_at: dict[str, int] = Field(default_factory=dict)
    """By node, the time in nanoseconds, on the operator's clock, before which its tokens are void."""
    quarantined: frozenset[str] = frozenset()
    trusted: frozenset[str] = frozenset()
    operator: int = 0
    """When the newest certificate of the operator was issued. Earlier ones are refused."""


class Enrolment(Roster):
    """The roster of the server whose kit is `kit`. Any thread may use it."""

    def __init__(self, kit: Kit) -> None:
        kit.credentials.check()
        self._root, self._folder = kit.credentials.authority, kit.folder
        super().__init__(kit.folder / ROSTER, authority_of(self._root))
        self._changes = (
            RosterChanges.read(kit.folder / FILE) if (kit.folder / FILE).exists() else RosterChanges()
        )
        self.size: int | None = None
        """If it is set, only the nodes below it take part in the present job."""
        self._own_issuer = kit.issuer()
        self._lock, self._changed = RLock(), False

    @property
    def quarantined(self) -> frozenset[str]:
        """Nodes that may connect, but are sent no job and no model, and count towards no quorum."""
        return self._changes.quarantined

    @property
    def trusted(self) -> frozenset[str]:
        """Nodes that the operator vouches for in every job, until they are revoked or join anew."""
        return self._changes.trusted

    def names(self) -> list[str]:
        return list(dict.fromkeys((*super().names(), *self._changes.joined)))

    def nodes(self) -> list[int]:
        """Those that take part in the present job."""
        wanted = (node for node in super().nodes() if self.size is None or node < self.size)
        return [node for node in wanted if node_name(node) not in self.quarantined]

    def nodes_and_quarantined(self) -> tuple[set[int], set[int]]:
        """Both at one moment, so that a node whose quarantine is just lifted is in one or the other."""
        with self._lock:
            return set(self.nodes()), set(map(node_index, self.quarantined))

    def serials(self, name: str) -> list[str]:
        changes = self._changes
        listed = (*super().serials(name), *filter(None, [changes.joined.get(name)]))
        return [serial for serial in listed if serial not in changes.revoked]

    def refresh(self) -> bool:
        changed, self._changed = self._changed, False
        return super().refresh() or changed

    def check_operator(self, caller: x509.Certificate) -> None:
        if name_of(caller) != OPERATOR or not is_issued_by(caller, self._root):
            raise HedgerowError(f"only the operator may do that, and this is the kit of {name_of(caller)}")
        if issued_at(caller) < self._changes.operator:
            raise HedgerowError("this operator's kit has been replaced by a newer one")
        if issued_at(caller) > self._changes.operator:
            with suppress(HedgerowError):  # a kit that cannot be written still answers `status`
                self._change(operator=issued_at(caller))

    def check_invited(self, caller: x509.Certificate) -> None:
        if not name_of(caller).startswith(INVITED) or not is_issued_by(caller, self._root):
            raise HedgerowError("joining needs a token from `hedgerow kits invite`")

    def join(self, token: x509.Certificate, public_key: bytes) -> bytes:
        """Certify `public_key` for the node that `token` invites, in place of its earlier keys."""
        name, serial, key = (
            name_of(token).removeprefix(INVITED),
            serial_of(token),
            load_public_key(public_key),
        )
        with self._lock:
            changes = self._changes
            if issued_at(token) < changes.revoked_at.get(name, 0) or serial in changes.revoked:
                raise HedgerowError(f"the token is void: {name} has since been revoked, or has joined anew")
            if serial in changes.spent:
                certificate = x509.load_pem_x509_certificate(changes.spent[serial].encode())
                if certificate.public_key() != key:  # the same device may ask again, if the answer was lost
                    raise HedgerowError("the token has been used already; ask for another")
                return self.chain(certificate)
            certificate = self._issuer.certify(name, key, renews=serial)
            self._change(
                joined=changes.joined | {name: serial},
                spent=changes.spent | {serial: pem_of(certificate)},
                revoked=changes.revoked.union(self.serials(name)),
                revoked_at=changes.revoked_at | {name: issued_at(token)},
                trusted=changes.trusted - {name},
            )
        return self.chain(certificate)

    def renew(self, current: x509.Certificate) -> x509.Certificate:
        """A new certificate for the same key. It is revoked together with the one that it renews."""
        key: Any = current.public_key()
        return self._issuer.certify(name_of(current), key, renews=serial_of(current))

    def chain(self, certificate: x509.Certificate) -> bytes:
        return (pem_of(certificate) + pem_of(self._issuer.certificate)).encode()

    def revoke_with_tokens(self, name: str, now: int) -> None:
        """Refuse every certificate of `name`, and every token for it that was issued before `now`."""
        node_index(name)
        with self._lock:
            changes = self._changes
            self._change(
                revoked=changes.revoked.union(self.serials(name)),
                revoked_at=changes.revoked_at | {name: now},
                quarantined=changes.quarantined - {name},
                trusted=changes.trusted - {name},
            )

    def quarantine(self, name: str, lift: bool = False) -> None:
        self._mark("quarantined", name, lift)

    def vouch(self, name: str, lift: bool = False) -> None:
        self._mark("trusted", name, lift)

    @property
    def issuers(self) -> bytes:
        """The certificate that the server must trust beside the authority's, as PEM."""
        return pem_of(self._own_issuer.certificate).encode() if self._own_issuer else b""

    @property
    def _issuer(self) -> Authority:
        if self._own_issuer is None:
            raise HedgerowError("this server cannot certify nodes until it has once been started with --stay")
        return self._own_issuer

    def _mark(self, key: str, name: str, lift: bool) -> None:
        """Add the member `name` to that set of the changes, or with `lift` take it out."""
        with self._lock:
            if not self.serials(name):
                raise unknown("node", name, filter(self.serials, self.names()))
            marked = getattr(self._changes, key)
            self._change(**{key: marked - {name} if lift else marked | {name}})

    def _change(self, **changes: Any) -> None:
        with self._lock:
            changed = self._changes.model_copy(update=changes)
            write_atomically(self._folder / FILE, changed.encode())
            self._changes, self._changed = changed, True
