"""The HTTP endpoint that Prometheus scrapes."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from hedgerow import addresses
from hedgerow.errors import SettingError

log = logging.getLogger(__name__)


@contextmanager
def serving(registry: CollectorRegistry, address: str | None, default: str | None = None) -> Iterator[int]:
    """Serve /metrics at `address`, or else at `default`, and yield the port, or 0 if there is neither.

    An `address` that cannot be bound is an error. A busy `default` gives way to a free port.
    """
    if not (wanted := address or default):
        yield 0
        return
    host, port = addresses.split(wanted)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        if address:
            raise SettingError(
                f"monitoring.address: cannot serve /metrics on {address} ({error});"
                " choose a free port, and an address of this machine"
            ) from None
        server, _ = start_http_server(0, host, registry)
    busy = f", since port {port} is busy" if port not in (0, server.server_port) else ""
    log.info("metrics are at http://%s:%d/metrics%s", wanted.rpartition(":")[0], server.server_port, busy)
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
