"""Reaching an MQTT broker: its address, credentials and TLS, and a lasting client id."""

import fcntl
import logging
import os
import socket
import ssl
import tempfile
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from streamsed.config import MqttConfig
from streamsed.system.errors import StreamsedError
from streamsed.system.text import digest, slug
from streamsed.system.urls import Url

KEEPALIVE_S = 5
MAX_QUEUED_EVENTS = 1000

log = logging.getLogger(__name__)


class Broker:
    def __init__(self, config: MqttConfig) -> None:
        text = config.url.get_secret_value()
        url = Url.parse(text if "://" in text else f"mqtt://{text}")
        self.name = url.public
        try:
            place = urlsplit(self.name)
            port = place.port
        except ValueError:
            place = urlsplit("")
        if place.scheme not in ("mqtt", "mqtts") or not place.hostname:
            raise StreamsedError("the broker's URL is not like mqtt://HOST[:PORT] or mqtts://HOST")
        if config.ca_file and place.scheme != "mqtts":
            raise StreamsedError(f"mqtt.ca_file is set, but {self.name} is not mqtts://")
        self._tls = None
        if place.scheme == "mqtts":
            try:
                self._tls = ssl.create_default_context(cafile=config.ca_file)
            except OSError as error:
                raise StreamsedError(f"{config.ca_file}: {error.strerror}") from None
        self._host, self._port = place.hostname, port or (8883 if self._tls else 1883)
        self._user = url.user or os.environ.get("STREAMSED_MQTT_USERNAME") or config.username
        self._password = (
            url.password
            or os.environ.get("STREAMSED_MQTT_PASSWORD")
            or (config.password and config.password.get_secret_value())
        )

    def client(self, node: str) -> Client:
        """A client that connects, and keeps reconnecting, once its loop is started."""
        client = Client(CallbackAPIVersion.VERSION2, client_id=f"streamsed{digest(node)}")
        if self._user:
            client.username_pw_set(self._user, self._password or None)
        if self._tls:
            client.tls_set_context(self._tls)
        client.max_queued_messages_set(MAX_QUEUED_EVENTS)
        client.reconnect_delay_set(1, 2)
        client.connect_async(self._host, self._port, KEEPALIVE_S)
        return client


def claim_node(source: str) -> tuple[str, int]:
    """An id for this source on this host that survives a restart, and the lock that holds it.

    Two clients with one id would throw each other off the broker in turns.
    """
    for number in count(1):
        node = slug(f"{socket.gethostname()} {source}" + f" {number}" * (number > 1))
        path = Path(tempfile.gettempdir(), f"streamsed-{os.getuid()}-{node}.lock")
        lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            continue
        break
    if number > 1:
        log.warning("another process is called %r too; --name keeps their sensors apart", source)
    return node, lock
