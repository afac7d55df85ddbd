"""The one error type for bad input."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import ValidationError


class StreamsedError(ValueError):
    """A bad input or option. The message is one line and shows the bad value."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """ "; did you mean 'dog'?", or "" if nothing known is near `word`."""
    spellings = {name.casefold(): name for name in known}
    nearest = get_close_matches(word.casefold(), spellings, n=1)
    return f"; did you mean {spellings[nearest[0]]!r}?" if nearest else ""


def first_problem(error: ValidationError) -> str:
    """The first of pydantic's complaints as one line, with its key and value."""
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    text = problem["msg"].removeprefix("Value error, ")
    if problem["type"] not in ("missing", "value_error", "json_invalid"):
        text = f"{text[0].lower()}{text[1:]}, not {problem['input']!r}"
    return f"{key}: {text}" if key else text
