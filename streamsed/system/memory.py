"""Sparing a job the page faults of memory that it frees and takes again for every block."""

_LARGEST_BLOCK = 16 << 20


def keep_freed_memory() -> None:
    """glibc gives large blocks straight back to the kernel, until it has seen a larger one freed.

    This one is never touched, so it takes no memory. A sensor does without, as it runs for months.
    """
    bytes(_LARGEST_BLOCK)
