"""Why a connection fails. gRPC says only "unavailable", so this tries the same handshake by hand."""

import socket
import ssl
from contextlib import suppress
from http.client import HTTPException

from hedgerow.common import addresses
from hedgerow.common.errors import HedgerowError
from hedgerow.common.text import printable
from hedgerow.network.certificates import Credentials
from hedgerow.network.proxy import LOGIN_VARIABLE, tunnel

SECONDS = 3

_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_IP = 9, 10, 62, 64  # OpenSSL's X509_V_ERR codes


class UnreachableError(HedgerowError):
    """Nothing suitable answers at an address, though it may later."""


def check_connection(
    address: str, credentials: Credentials, expect: str | None = None, proxy: str | None = None
) -> None:
    """Try a TLS handshake with `address`, through any `proxy`. If it fails, raise an error that says why.

    The certificate there must hold the name `expect`, which is by default the address's host.
    """
    credentials.check()
    host, port = addresses.split(address)
    tls = ssl.create_default_context(cafile=credentials.authority_file)
    tls.load_cert_chain(credentials.certificate_file, credentials.key_file)
    tls.set_alpn_protocols(["h2"])
    try:
        with _tunnel(proxy, address) if proxy else socket.create_connection((host, port), SECONDS) as plain:
            secure = tls.wrap_socket(plain, server_hostname=expect or host)
    except ssl.SSLCertVerificationError as error:
        raise HedgerowError(f"the certificate at {address} {_fault(error, expect or host)}") from None
    except ssl.SSLError as error:
        raise UnreachableError(f"what answers at {address} does not complete TLS ({error.reason})") from None
    except socket.gaierror:
        raise UnreachableError(f"the name {host} does not resolve; check the address and DNS") from None
    except ConnectionRefusedError:
        raise UnreachableError(
            f"nothing listens at {address}; check the address, and that it is started"
        ) from None
    except OSError as error:
        raise UnreachableError(
            f"{address} does not answer ({error}); check the address and firewalls"
        ) from None
    # TLS 1.3 judges a client's certificate after the handshake. A gRPC server that accepts it speaks first.
    with secure, suppress(OSError):
        if secure.recv(1):
            return
    raise UnreachableError(
        f"{address} does not accept the certificate of {credentials.name}; check the clock on that machine"
    )


def _tunnel(proxy: str, address: str) -> socket.socket:
    try:
        return tunnel(proxy, address, SECONDS)
    except (OSError, HTTPException) as error:
        cause = printable(error)
        raise UnreachableError(
            f"the proxy at {proxy} does not connect to {address} ({cause}); check network.proxy, that the"
            f" proxy allows that port, and, if it needs a login, {LOGIN_VARIABLE}"
        ) from None


def _fault(error: ssl.SSLCertVerificationError, name: str) -> str:
    if error.verify_code == _NOT_YET_VALID:
        return "is not valid yet, so this machine's clock is behind; set the clock"
    if error.verify_code == _EXPIRED:
        return "has expired; check this machine's clock, or issue a new one with `hedgerow kits renew`"
    if error.verify_code in (_WRONG_NAME, _WRONG_IP):
        return f"does not hold the name {name}; use a name that it holds, or add this to network.names"
    return f"is not from this kit's CA ({error.verify_message}); it belongs to another federation"
