"""The transport for commands such as submit and join: a request and its answer, on the Grid's own port."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Protocol

import grpc
from cryptography import x509

from hedgerow.common.errors import HedgerowError, SettingError
from hedgerow.common.text import printable
from hedgerow.network import wire
from hedgerow.network.certificates import Credentials
from hedgerow.network.diagnosis import UnreachableError, check_connection
from hedgerow.network.stream import dial

METHOD, COMMAND_KEY = "Command", "hedgerow-command"


class Service(Protocol):
    """What carries out commands. A `HedgerowError` that it raises is raised in the caller."""

    def authorize(self, command: str, caller: x509.Certificate) -> int:
        """The most bytes that the request may have, or an error if `caller` may not give `command`."""

    def execute(self, command: str, caller: x509.Certificate, request: bytes) -> Iterable[bytes]:
        """The answer, in pieces of any size. It runs off the event loop."""


async def handle(service: Service, call: grpc.aio.ServicerContext, caller: x509.Certificate) -> None:
    """Answer one command. Nothing is read from a caller until it is authorized."""
    said = dict(call.invocation_metadata())
    command, request = str(said.get(COMMAND_KEY)), bytearray()
    try:
        wire.check_version(said.get(wire.VERSION_KEY))
        limit = service.authorize(command, caller)
        while (frame := await call.read()) is not grpc.aio.EOF:
            request += frame
            if len(request) > limit:
                raise SettingError(f"the request to {command} is over the limit of {limit:,} bytes")
        answer = _frames(await asyncio.to_thread(service.execute, command, caller, bytes(request)))
        while frame := await asyncio.to_thread(next, answer, b""):
            await call.write(frame)
    except SettingError as error:
        await call.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:2000])
    except HedgerowError as error:
        await call.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error)[:2000])


def send(
    address: str, credentials: Credentials, command: str, request: bytes = b"", proxy: str | None = None
) -> Iterator[bytes]:
    """The answer of the server at `address` to `command`, frame by frame."""
    credentials.check()
    said = [(wire.VERSION_KEY, wire.VERSION), (COMMAND_KEY, command)]
    with dial(address, credentials, proxy) as channel:
        try:
            yield from channel.stream_stream(f"/{wire.SERVICE}/{METHOD}")(_frames([request]), metadata=said)
        except grpc.RpcError as error:
            details = "\n".join(printable(line, None) for line in (error.details() or "").split("\n"))
            match error.code():
                case grpc.StatusCode.INVALID_ARGUMENT:
                    raise SettingError(details) from None
                case grpc.StatusCode.FAILED_PRECONDITION:
                    raise HedgerowError(details) from None
                case grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise UnreachableError(f"{address} is busy: {details}") from None
                case grpc.StatusCode.UNIMPLEMENTED:
                    raise HedgerowError(f"{address} takes no commands; upgrade Hedgerow there") from None
                case grpc.StatusCode.UNKNOWN:
                    raise HedgerowError(f"{address} failed to {command}; its log says why") from None
            check_connection(address, credentials, proxy=proxy)
            raise UnreachableError(f"lost the connection to {address} ({details})") from None


def _frames(pieces: Iterable[bytes]) -> Iterator[bytes]:
    for piece in pieces:
        for start in range(0, len(piece), wire.FRAME):
            yield piece[start : start + wire.FRAME]
