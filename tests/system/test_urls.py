import pytest

from streamsed.system.text import printable
from streamsed.system.urls import Url, without_secrets


@pytest.mark.parametrize(
    ("text", "password", "host", "rest"),
    [
        ("rtsp://me:s3cret@cam:554/a", "s3cret", "cam:554", "/a"),
        ("RTSP://me:s3%40cret@[::1]:554", "s3@cret", "[::1]:554", ""),
        ("rtsp://me:s3@c/r?et#@cam/a", "s3@c/r?et#", "cam", "/a"),
        ("rtsp://me:s3/cret==@cam/a", "s3/cret==", "cam", "/a"),
        ("rtsp://me:12/s3cret@cam/a", "12/s3cret", "cam", "/a"),
        ("http://cam:81/a.cgi?use=me&pas=x@s3cret", "", "cam:81", "/a.cgi?use=me&pas=x@s3cret"),
        ("http://me:p@cam/a?mail=me@x.org&sig=s3cret", "p", "cam", "/a?mail=me@x.org&sig=s3cret"),
        ("rtsps://cam/s3cret@2?a=1", "", "cam", "/s3cret@2?a=1"),
    ],
)
def test_pasted_urls_are_understood_and_shown_without_secrets(text, password, host, rest):
    url = Url.parse(text)
    assert (url.password, url.host, url.rest) == (password, host, rest)
    assert Url.parse(url.encoded) == url
    assert without_secrets(f"bad {text} here") == f"bad {url.scheme}://{host} here"


def test_only_harmful_characters_are_spelled_out():
    assert printable("10.00\u202fAM\u3000犬\u200c") == "10.00\u202fAM\u3000犬\u200c"
    assert printable("a\n\x1b\u202e\udce9") == "a\\n\\x1b\\u202e\\udce9"


def test_a_password_may_hold_spaces():
    text = "bad 'rtsp://me:a s3cret word@cam:554/a' and http://b:81 here"
    assert without_secrets(text) == "bad 'rtsp://cam:554 and http://b:81 here"
