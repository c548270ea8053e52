"""Signatures, so that a relay cannot alter, forge or replay an answer, and a revoked key cannot ask."""

import hashlib
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils
from flwr.app import ArrayRecord, RecordDict

from hedgerow.common.errors import HedgerowError
from hedgerow.common.names import node_name, node_names
from hedgerow.network.certificates import Credentials
from hedgerow.network.roster import Roster
from hedgerow.peers.protocol import ProtocolError, Question, Signature
from hedgerow.topology.settings import MAX_PEERS

_SCHEME = ec.ECDSA(utils.Prehashed(hashes.SHA256()))


class Signer:
    """Signs with the key in `credentials`, and believes the certificates of its authority on `roster`."""

    def __init__(self, credentials: Credentials, roster: Roster) -> None:
        self._key = credentials.key
        self._certificate = credentials.certificate.public_bytes(serialization.Encoding.DER)
        self._authority = credentials.authority
        self._roster = roster

    def enrolled(self) -> set[int]:
        """The peers that are not revoked."""
        self._roster.refresh()
        return set(self._roster.nodes())

    def signed(self, question: Question, answer: RecordDict) -> RecordDict:
        """`answer`, with a signature that ties it to `question`."""
        return self._sign(_digest(question, answer)).beside(answer)

    def verify(self, question: Question, answer: RecordDict) -> None:
        """Raise a `ProtocolError` unless the peer that was asked gave just this answer to this question."""
        if not self._is_signed(answer, question.route[0], _digest(question, answer)):
            relays = node_names(question.route[1:-1])
            raise ProtocolError(f"what came by way of {relays} does not bear its valid signature")

    def proof(self, neighbour: int) -> RecordDict:
        """What shows `neighbour`, and no one else, which key this peer holds. It goes with each question."""
        return self._sign(_greeting(neighbour)).beside()

    def check_proof(self, asker: int, node: int, question: RecordDict) -> None:
        """Raise a `ProtocolError` unless `question` holds a `proof` for `node` by a current key of `asker`.

        A peer answers on connections that it dialled. There gRPC checks the name in the other end's
        certificate but does not show it, so a key that was revoked and replaced would still pass.
        """
        if not self._is_signed(question, asker, _greeting(node)):
            raise ProtocolError(f"{node_name(node)} answers no key of {node_name(asker)} that is revoked")

    def _sign(self, digest: bytes) -> Signature:
        return Signature(certificate=self._certificate, signature=self._key.sign(digest, _SCHEME))

    def _is_signed(self, content: RecordDict, node: int, digest: bytes) -> bool:
        try:
            certificate = _verified(self._authority, Signature.of(content), digest)
            self._roster.refresh()
            is_current = datetime.now(UTC) <= certificate.not_valid_after_utc
            return is_current and self._roster.admit(certificate) == node
        except (HedgerowError, InvalidSignature, x509.InvalidVersion, TypeError, ValueError):
            return False


@lru_cache(maxsize=MAX_PEERS)  # a neighbour's proof is the same in every question
def _verified(authority: x509.Certificate, given: Signature, digest: bytes) -> x509.Certificate:
    certificate = x509.load_der_x509_certificate(given.certificate)
    certificate.verify_directly_issued_by(authority)
    key: Any = certificate.public_key()
    key.verify(given.signature, digest, _SCHEME)
    return certificate


def _greeting(node: int) -> bytes:
    return hashlib.sha256(repr(("hedgerow question", node)).encode()).digest()


def _digest(question: Question, answer: RecordDict) -> bytes:
    digest = hashlib.sha256(repr(("hedgerow answer", question.model_dump(exclude={"may_wait"}))).encode())
    for key in sorted(answer.keys() - {Signature.__name__}):
        record = answer[key]
        digest.update(repr((key, type(record).__name__, len(record))).encode())
        if not isinstance(record, ArrayRecord):
            digest.update(repr(sorted(record.items())).encode())
            continue
        for name, array in sorted(record.items()):
            digest.update(
                repr((name, array.dtype, tuple(array.shape), array.stype, len(array.data))).encode()
            )
            digest.update(array.data)
    return digest.digest()
