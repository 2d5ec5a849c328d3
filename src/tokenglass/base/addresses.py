"""Whether an address stays on this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Judge a host by its spelling alone, since its owner decides what a name resolves to."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
