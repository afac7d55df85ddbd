"""Receiving a detector's messages."""

import json
from collections.abc import Iterable
from typing import Self

import zmq

from streamsed.events import DEFAULT_ENDPOINT, Message, topic_level
from streamsed.system.errors import StreamsedError

MAX_WAITING_MESSAGES = 100_000


class Subscription:
    """An iterator of messages, which is connected from the start and can be closed."""

    def __init__(self, labels: Iterable[str], connect: str, timeout: float | None) -> None:
        self._timeout_ms = None if timeout is None else round(1000 * timeout)
        context: zmq.SyncContext = zmq.Context.instance()
        self._socket = context.socket(zmq.SUB)
        self._socket.linger = 0
        self._socket.rcvhwm = MAX_WAITING_MESSAGES
        self._socket.ipv6 = "[" in connect
        # Notices a publisher that lost its power, which TCP alone never would.
        self._socket.tcp_keepalive = 1
        self._socket.tcp_keepalive_idle = self._socket.tcp_keepalive_intvl = 5
        for topic in [f"event/{topic_level(label)}/" for label in labels] or [""]:
            self._socket.subscribe(topic)
        try:
            self._socket.connect(connect)
        except zmq.ZMQError:
            self.close()
            raise StreamsedError(f"{connect!r} is no endpoint like {DEFAULT_ENDPOINT}") from None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Message:
        if self._socket.closed or not self._socket.poll(self._timeout_ms):
            raise StopIteration
        try:
            message: Message = json.loads(self._socket.recv_multipart()[-1])
        except ValueError:
            raise StreamsedError("the publisher is not streamsed: it sends no JSON") from None
        return message

    def close(self) -> None:
        self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def subscribe(
    labels: str | Iterable[str] = (),
    *,
    connect: str = DEFAULT_ENDPOINT,
    timeout: float | None = None,
) -> Subscription:
    """Iterates over the events of `labels` or, with none given, over all events and statuses.

    It ends after `timeout` seconds without a message. The publisher may start later, or restart.
    """
    return Subscription([labels] if isinstance(labels, str) else labels, connect, timeout)
