"""Naming the extra that a missing package belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager

from streamsed.system.errors import StreamsedError


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise StreamsedError(
            f"{purpose} needs the {extra} extra ({error.name} is missing); "
            f'in the streamsed folder: pip install ".[{extra}]"'
        ) from None
