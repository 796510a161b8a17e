"""Wraps a non-blocking socket, plain or TLS, and tells when its bytes reached the kernel."""

import errno
import os
import socket
import ssl
import struct
import sys
from contextlib import suppress

_SO_TIMESTAMPNS = 35  # Linux; the socket module does not name it
_IP_BIND_ADDRESS_NO_PORT = 24  # likewise
_STREAMS_PER_SOURCE = 8192  # the kernel's search for a port slows down long before they run out
_TIMESPEC = struct.Struct("ll")
_STAMP_SPACE = socket.CMSG_SPACE(_TIMESPEC.size)
_READ_BYTES = 1 << 16
_NOT_CONNECTED_YET = (errno.EAGAIN, errno.ENOTCONN)


def stamped_socket(family: socket.AddressFamily) -> socket.socket:
    made = socket.socket(family)
    if sys.platform == "linux":
        with suppress(OSError):  # sandboxed kernels lack it; reads are then timed by the clock
            made.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    return made


def source_addresses(address: tuple[object, ...], streams: int) -> list[str | None]:
    """One address has too few ports for the largest loads. A local server can be sent more."""
    count = min(-(-streams // _STREAMS_PER_SOURCE), 250)
    if count > 1 and sys.platform == "linux":
        with suppress(OSError), socket.socket() as trial:
            trial.bind((address[0], 0))
            return [f"127.0.0.{number + 1}" for number in range(count)]
    return [None]


class Connection:
    def __init__(
        self, family: socket.AddressFamily, address: tuple[object, ...], source: str | None = None
    ) -> None:
        self.socket = stamped_socket(family)
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unsent = b""
        self.wake_bytes = 1
        if source:
            with suppress(OSError):
                self.socket.setsockopt(socket.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 1)
                self.socket.bind((source, 0))
        code = self.socket.connect_ex(address)
        if code not in (0, errno.EINPROGRESS):
            self.socket.close()
            raise OSError(code, os.strerror(code))

    @property
    def delivered(self) -> bool:
        return not self.unsent

    def send(self, request: bytes) -> None:
        self.unsent = request
        self.flush()

    def flush(self) -> None:
        try:
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except OSError as error:
            if error.errno not in _NOT_CONNECTED_YET:
                raise

    def receive(self) -> tuple[bytes, float | None]:
        """Returns bytes, and the Unix time at which the last of them arrived. Raises EOFError."""
        data, stamps, _, _ = self.socket.recvmsg(_READ_BYTES, _STAMP_SPACE)
        if not data:
            raise EOFError
        if not stamps:
            return data, None
        seconds, nanoseconds = _TIMESPEC.unpack(stamps[0][2])
        return data, seconds + nanoseconds * 1e-9

    def wake_after(self, count: int) -> None:
        """Keeps the socket unreadable until this many bytes wait, or the server hangs up."""
        if count != self.wake_bytes:
            self.wake_bytes = count
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, count)

    def close(self) -> None:
        # A reset leaves no TIME_WAIT, which would use up the ports at 470 requests/s.
        with suppress(OSError):
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.socket.close()


class TlsConnection(Connection):
    """Decrypts in memory, because an SSLSocket hides the kernel's timestamps."""

    def __init__(
        self,
        family: socket.AddressFamily,
        address: tuple[object, ...],
        context: ssl.SSLContext,
        host: str,
        source: str | None = None,
    ) -> None:
        super().__init__(family, address, source)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._request = b""

    @property
    def delivered(self) -> bool:
        return not self.unsent and not self._request

    def send(self, request: bytes) -> None:
        self._request = request
        self._encrypt()

    def receive(self) -> tuple[bytes, float | None]:
        data, arrived = super().receive()
        self._incoming.write(data)
        if self._request:
            self._encrypt()
        pieces = []
        with suppress(ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            while not self._request and (piece := self._tls.read(_READ_BYTES)):
                pieces.append(piece)
        return b"".join(pieces), arrived

    def _encrypt(self) -> None:
        with suppress(ssl.SSLWantReadError):
            self._tls.do_handshake()
            self._tls.write(self._request)
            self._request = b""
        self.unsent += self._outgoing.read()
        if self.unsent:
            self.flush()
