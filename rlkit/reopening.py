"""Whether a stored run or agent is being opened again, and not made for the first time.

Input that was once accepted must be so again, and what the first start has settled stays settled.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_is_reopening = ContextVar("is_reopening", default=False)


def is_reopening() -> bool:
    return _is_reopening.get()


@contextmanager
def reopening(condition: bool = True) -> Iterator[None]:
    """In this block, `is_reopening()` holds if `condition` does, or if it did before."""
    token = _is_reopening.set(condition or _is_reopening.get())
    try:
        yield
    finally:
        _is_reopening.reset(token)
