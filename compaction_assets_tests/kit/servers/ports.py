"""Ports for servers that must be told one."""

import socket
from contextlib import suppress

# Below those that the kernel hands out, so none is given away while its server is starting.
_PORTS = range(20_000, 32_768)
_claims: list[socket.socket] = []


def free_port() -> int:
    """For TCP. Holding its UDP twin tells suites that run beside this one to take another."""
    claim = socket.socket(type=socket.SOCK_DGRAM)
    for port in _PORTS:
        with suppress(OSError), socket.socket() as probe:
            probe.bind(("127.0.0.1", port))
            claim.bind(("127.0.0.1", port))
            _claims.append(claim)
            return port
    raise OSError(f"No port of {_PORTS} is free.")
