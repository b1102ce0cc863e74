"""Refuses look-ups and connections beyond loopback, in the suite and each Python it starts."""

import ipaddress
import sys


class LeftTheMachine(BaseException):
    """Not an Exception, so that code under test cannot mistake it for an outage and carry on."""


def is_local(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "localhost")


def refuse_outside_hosts(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if not is_local(host):
        raise LeftTheMachine(f"tests may only reach loopback, not {host!r}")


sys.addaudithook(refuse_outside_hosts)
