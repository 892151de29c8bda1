"""Whose is the other end of a connection within this machine. When that cannot be told, it is a stranger's."""

import os
import socket
import struct
from collections.abc import Container
from contextlib import suppress

from moh.worker.broker.network import addresses, diag

_SO_COOKIE = 57
_CREDENTIALS = struct.Struct("4xI4x")


def cookie_of(sock: socket.socket) -> int:
    """A number that no other socket gets, and that the kernel knows this one by even after it is closed."""
    return int(struct.unpack("Q", sock.getsockopt(socket.SOL_SOCKET, _SO_COOKIE, 8))[0])


def is_this_user(connection: socket.socket, own_cookies: Container[int] = ()) -> bool:
    """For an accepted connection in the calling thread's network namespace."""
    with suppress(OSError):  # It was reset, so the other end is gone.
        if connection.family == socket.AF_UNIX:
            peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            return bool(_CREDENTIALS.unpack(peer)[0] == os.geteuid())
        theirs, ours = (addresses.endpoint(*name[:2]) for name in (connection.getpeername(), connection.getsockname()))
        if found := diag.with_ends(theirs, ours):
            # A socket that its program has closed has no inode, and soon reads as root's whoever had it.
            known = found.cookie in own_cookies or (found.uid == os.geteuid() and (found.inode != 0 or found.uid != 0))
        else:
            known = addresses.owner(theirs, ours) == os.geteuid()  # Slow, but it needs no kernel module.
        # Had it been reset meanwhile, what was found could be a later connection between the same two ports.
        return known and addresses.state_of(connection) != addresses.CLOSED
    return False
