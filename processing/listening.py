"""The socket of the page or of the server. It is taken before the model loads, so that a mistake shows at once."""

import socket
from collections.abc import Sequence
from ipaddress import ip_address

LOOPBACK = "127.0.0.1"


def listen(host: str, ports: Sequence[int]) -> socket.socket:
    """On the first of `ports` that is free."""
    for port in ports:
        try:
            return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        except (OSError, OverflowError) as error:
            cause = error
    raise ValueError(f"Cannot listen on {host}:{port} ({cause}); choose another --port.")


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
