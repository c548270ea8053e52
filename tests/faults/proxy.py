"""A TCP relay on loopback that behaves as a NAT does."""

import select
import socket
from contextlib import suppress
from threading import Thread


class Proxy:
    """Forwards its own `port` to `target`, and cuts any link that is silent for `idle` seconds."""

    def __init__(self, target, idle=None, port=0):
        self.links = self.cuts = 0
        self._target, self._idle = target, idle
        self._forgotten = 0
        self._listener = socket.create_server(("127.0.0.1", port))
        self.port = self._listener.getsockname()[1]
        Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def forget(self):
        """Pass on nothing more from the links so far, not even that they have closed."""
        self._forgotten = self.links

    def _accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self._relay, args=(self._listener.accept()[0],), daemon=True).start()

    def _relay(self, near):
        with near, suppress(OSError), socket.create_connection(self._target) as far:
            number = self.links = self.links + 1
            while ready := select.select([near, far], [], [], self._idle)[0]:
                if number <= self._forgotten:
                    while far.recv(1 << 16):
                        pass
                    return
                for source in ready:
                    if not (data := source.recv(1 << 16)):
                        return
                    (far if source is near else near).sendall(data)
            self.cuts += 1
