from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def queued() -> Iterator[None]:
    yield
