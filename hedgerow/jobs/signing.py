"""Jobs as they travel: each part is signed with the operator's key, which the server does not hold."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Self

from cryptography import x509
from pydantic import ConfigDict, Field

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.names import OPERATOR, SERVER
from hedgerow.jobs.code import APP, SETTINGS, Files, sources_of, weights_of
from hedgerow.jobs.job import NODES, Document, JobPart, parts_of
from hedgerow.network.certificates import DAMAGE, Credentials, is_issued_by, name_of, pem_of, verify
from hedgerow.scenario import Scenario

MOST_CODE = 8 << 20
"""The most bytes of source files that a job carries."""

_PURPOSE = b"hedgerow job\0"  # so that nothing else that the key signs can pass for a job


class Job(Document):
    """Some or all of a job's parts, with the source files that they name."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    parts: dict[str, str]
    """Each `JobPart` as the text that was signed, by audience."""
    signatures: dict[str, bytes] = Field(default_factory=dict)
    certificate: str = ""
    """The operator's. The job of the server's own kit has none."""
    files: Files = Field(default_factory=dict)
    weights: bytes = b""
    """The starting weights, as a .safetensors file."""

    @classmethod
    def unsigned(cls, scenario: Scenario) -> Self:
        """The job that a server's kit holds. It carries no code, since the nodes' kits have theirs."""
        return cls(parts=_texts(parts_of(scenario)[0]))

    @classmethod
    def signed(cls, scenario: Scenario, operator: Credentials, serial: int) -> Self:
        if scenario.federation.has_peers:
            raise SettingError("federation.mode: a job for a server cannot be run by peers")
        if (size := sum(source.stat().st_size for source in sources_of(scenario).values())) > MOST_CODE:
            raise SettingError(f"the job's code takes {size:,} bytes, and the limit is {MOST_CODE:,}")
        parts, files = parts_of(scenario, serial)
        if (file := weights_of(scenario)) and file.suffix != ".safetensors":
            raise SettingError(f"model.weights: a job carries no pickle; save {file.name} as .safetensors")
        if weights := file.read_bytes() if file else b"":
            parts[SERVER] = parts[SERVER].model_copy(update={"weights": sha256(weights).hexdigest()})
        texts = _texts(parts)
        signatures = {audience: operator.sign(_PURPOSE + text.encode()) for audience, text in texts.items()}
        certificate = pem_of(operator.certificate)
        return cls(parts=texts, signatures=signatures, certificate=certificate, files=files, weights=weights)

    def for_node(self, name: str) -> Self:
        """What the node `name` may see of it."""
        audience = self.audience(name)
        needed = JobPart.decode(self.parts[audience]).code
        kept = {
            "parts": {audience: self.parts[audience]},
            "signatures": {key: value for key, value in self.signatures.items() if key == audience},
            "files": {path: source for path, source in self.files.items() if path in needed},
            "weights": b"",
        }
        return self.model_copy(update=kept)

    def part(self, name: str) -> JobPart:
        """The part for the machine `name`, with nothing verified."""
        return JobPart.decode(self.parts[self.audience(name)])

    def verified(self, name: str, authority: x509.Certificate) -> JobPart:
        """The part for the machine `name`, if the operator of `authority` signed it and its files for it."""
        audience = self.audience(name)
        if not self.certificate or audience not in self.signatures:
            raise HedgerowError("the job is not signed")
        try:
            signer = x509.load_pem_x509_certificate(self.certificate.encode())
            if name_of(signer) != OPERATOR or not is_issued_by(signer, authority):
                raise HedgerowError("the job is not signed by this federation's operator")
            verify(signer, self.signatures[audience], _PURPOSE + self.parts[audience].encode())
        except DAMAGE:
            raise HedgerowError("the job was altered after it was signed") from None
        part = self.part(name)
        if part.audience != audience:
            raise HedgerowError("the job was signed for another machine")
        for path, digest in part.code.items():
            suffixes = (".py", *SETTINGS) if path.startswith(f"{APP}/") else ".py"
            if not (re.fullmatch(r"([^./\\:\0][^/\\:\0]*/)*[^/\\:\0]*", path) and path.endswith(suffixes)):
                raise HedgerowError(f"the job's file {path!r:.80} is not a module within its own folder")
            if path not in self.files or sha256(self.files[path]).hexdigest() != digest:
                raise HedgerowError(f"the job's file {path!r:.80} was altered after it was signed")
        if part.weights and sha256(self.weights).hexdigest() != part.weights:
            raise HedgerowError("the job's starting weights were altered after it was signed")
        return part

    def audience(self, name: str) -> str:
        """The key of the part for the machine `name`."""
        if (audience := name if name in self.parts or name == SERVER else NODES) not in self.parts:
            raise HedgerowError(f"the job has no part for {name}")
        return audience


def _texts(parts: Mapping[str, JobPart]) -> dict[str, str]:
    return {audience: part.model_dump_json() for audience, part in parts.items()}
