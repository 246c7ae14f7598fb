"""Ownership of runs, held by the operating system so that it ends the moment its process does."""

from __future__ import annotations

import os
import sys
import threading
from pathlib import Path

from ..core.values import hashed

if sys.platform == "win32":
    import msvcrt

    def _set(descriptor: int, offset: int, locked: bool) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if locked else msvcrt.LK_UNLCK, 1)

else:
    import fcntl
    import struct

    def _set(descriptor: int, offset: int, locked: bool) -> None:
        if (
            sys.platform == "linux"
        ):  # these belong to the descriptor, so other code that reads the file cannot drop them
            request = struct.pack("hhqqi4x", fcntl.F_WRLCK if locked else fcntl.F_UNLCK, os.SEEK_SET, offset, 1, 0)
            fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, request)
        else:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if locked else fcntl.LOCK_UN, 1, offset)


class Locks:
    """Named locks, each one byte of an empty file.

    The system lets a holder take a lock twice, so there is one of these for a file in each process, and it keeps its
    own list of what is held.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held: set[str] = set()
        self._descriptor = -1
        self._guard = threading.Lock()

    def take(self, name: str) -> bool:
        with self._guard:
            if name in self._held:
                return False
            if not self._held:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                _set(self._descriptor, _offset(name), True)
                self._held.add(name)
            except (BlockingIOError, PermissionError):
                if not self._held:
                    os.close(self._descriptor)
            return name in self._held

    def release(self, name: str) -> None:
        with self._guard:
            _set(self._descriptor, _offset(name), False)
            self._held.remove(name)
            if not self._held:
                os.close(self._descriptor)


def _offset(name: str) -> int:
    return int(hashed(name)[:11], 16)
