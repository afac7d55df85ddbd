"""Keeping users' text harmless where it is shown or stored."""

import hashlib
import re
from urllib.parse import quote

_USER_INFO = re.compile(r"\b((?:rtsps?|rtmps?|https?|mqtts?):/+)\S*@", re.IGNORECASE)
# Some cameras take their password in the path or the query.
_SECRET_FIELD = re.compile(r"(pass\w*|pwd|token|secret|auth|key)=[^&\s]*", re.IGNORECASE)


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def without_secrets(text: str) -> str:
    """`text` without the credentials of any URL in it."""
    return _SECRET_FIELD.sub(r"\1=***", _USER_INFO.sub(r"\1", text)) if ":/" in text else text


def public_url(url: str) -> str:
    """A URL without its credentials and its query, whatever characters the password has."""
    scheme, _, rest = url.partition("://")
    before, _, after = rest.rpartition("@")
    ahead_of_secret = _SECRET_FIELD.split(before)[0]
    if ahead_of_secret != before and "/" in ahead_of_secret:  # the @ comes after the host
        after = ahead_of_secret.rpartition("@")[2]
    return without_secrets(f"{scheme}://{after.partition('?')[0]}")


def file_name(text: str) -> str:
    """`text` as one visible file name, percent-encoded where it has to be."""
    name = re.sub(r'^[.\s]|[.\s]$|[\x00-\x1f\x7f/\\:*?"<>|%]', _encoded, printable(text))
    return name if len(name.encode()) <= 120 else f"{name[:25]}-{digest(text)}"


def slug(text: str) -> str:
    """An identifier of ASCII letters, digits, _ and -, that differs wherever `text` does."""
    plain = re.sub(r"[^a-z0-9]+", "_", text.lower()).strip("_")[:40]
    return plain if plain == text else f"{plain}-{digest(text)}".lstrip("-")


def digest(text: str) -> str:
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:8]


def _encoded(match: re.Match[str]) -> str:
    return "%2E" if match[0] == "." else quote(match[0], safe="")
