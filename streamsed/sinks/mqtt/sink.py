"""Publishing messages and Home Assistant's sensors over MQTT."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from streamsed.config import MqttConfig
from streamsed.events import Message, to_json, topic_of
from streamsed.sinks.mqtt.broker import Broker, claim_node
from streamsed.sinks.mqtt.home_assistant import OFFLINE, Device
from streamsed.sinks.sink import Setup, Sink, Update
from streamsed.system.text import printable

LEVEL_EVERY_S = 5  # Home Assistant stores every change
CLOSE_S = 1.0

log = logging.getLogger(__name__)


def open_sink(setup: Setup) -> Sink:
    assert setup.config.mqtt is not None
    labels = setup.config.labels_by_source(setup.model.info)
    return MqttSink(setup.config.mqtt, lambda name: labels.get(name) or labels[None])


class MqttSink(Sink):
    """Each source has a connection of its own, since a connection has only one last will."""

    def __init__(self, config: MqttConfig, labels_of: Callable[[str], Sequence[str]]) -> None:
        self._config, self._broker, self._labels_of = config, Broker(config), labels_of
        self._connections: dict[str, Connection] = {}

    def send(self, update: Update) -> None:
        source = update.source
        if source not in self._connections:
            labels = self._labels_of(source)
            self._connections[source] = Connection(self._broker, self._config, source, labels)
        for message in update.messages:
            self._connections[source].send(message)

    def close(self) -> None:
        deadline = time.monotonic() + CLOSE_S
        for connection in self._connections.values():
            connection.close(deadline)


class Connection:
    """While the broker is away, only what is true now is kept: stale events would set off
    automations long after the sound. An `on` that went out always gets its `off`."""

    def __init__(
        self, broker: Broker, config: MqttConfig, source: str, labels: Sequence[str]
    ) -> None:
        node, self._node_lock = claim_node(source)
        self._broker_name = broker.name
        self._device = Device(
            node, source, labels, prefix=config.prefix, discovery_prefix=config.discovery_prefix
        )
        self._discovery = self._device.discovery()
        self._lock = threading.RLock()
        self._is_connected = self._is_available = self._has_tried = self._has_warned = False
        self._open: dict[int, Message] = {}
        self._unsent: set[int] = set()
        self._retained: dict[str, str] = {}
        self._level_due_s = 1.0
        self._client = broker.client(node)
        self._client.will_set(self._device.availability_topic, OFFLINE, qos=1, retain=True)
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_failure
        self._client.on_disconnect = self._on_failure
        self._client.on_message = self._on_retained
        self._client.loop_start()

    def send(self, message: Message) -> None:
        with self._lock:
            if message["type"] == "status":
                self._take_status(message)
            elif message["state"] == "on":
                self._open[message["id"]] = message
                self._unsent.add(message["id"])
            else:
                del self._open[message["id"]]
                if message["id"] not in self._unsent or self._is_connected:
                    self._publish(message, qos=1)
                self._unsent.discard(message["id"])
            self._bring_up_to_date()

    def close(self, deadline: float) -> None:
        """Gives the last messages until `deadline`. If they don't get through, the will speaks."""
        while not self._has_tried and time.monotonic() < deadline:
            time.sleep(0.01)
        with self._lock:
            self._has_warned, was_connected = True, self._is_connected
        if was_connected:
            last = self._client.publish(self._device.availability_topic, OFFLINE, 1, retain=True)
            if not last.rc:
                last.wait_for_publish(max(0, deadline - time.monotonic()))
        self._client.disconnect()
        os.close(self._node_lock)

    def _take_status(self, status: Message) -> None:
        was_available, self._is_available = self._is_available, status["state"] == "listening"
        if not self._is_connected:
            return
        self._publish(status, qos=0)
        if was_available and self._is_available and status["time"] >= self._level_due_s:
            self._level_due_s = status["time"] + LEVEL_EVERY_S
            self._client.publish(self._device.level_topic, str(status["level_dbfs"]), retain=True)

    def _bring_up_to_date(self) -> None:
        if not self._is_connected:
            return
        while self._unsent:
            self._unsent.remove(number := min(self._unsent))
            self._publish(self._open[number], qos=1)
        sounding = {on["label"] for on in self._open.values()}
        states = self._device.states(sounding, available=self._is_available)
        for topic, payload in (self._discovery | states).items():
            if self._retained.get(topic) != payload:
                # At QoS 0, as a state sent again after a reconnection could be out of date.
                self._client.publish(topic, payload, retain=True)
                self._retained[topic] = payload

    def _publish(self, message: Message, *, qos: int) -> None:
        topic = printable(f"{self._device.base}/{topic_of(message)}")
        self._client.publish(topic, to_json(message), qos)

    def _on_connect(self, client: Client, _: Any, flags: Any, reason: ReasonCode, __: Any) -> None:
        if reason.is_failure:
            self._warn(str(reason))
            return
        client.subscribe([(topic, 0) for topic in self._device.own_topic_filters])
        with self._lock:
            self._is_connected, self._has_warned, self._retained = True, False, {}
            self._bring_up_to_date()
            self._has_tried = True

    def _on_failure(self, *_: Any) -> None:
        # paho calls this while it handles the error, but does not pass it on.
        self._warn(str(sys.exception() or "the connection was lost"))

    def _warn(self, cause: str) -> None:
        self._is_connected, self._has_tried = False, True
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s; trying again", self._broker_name, cause)

    def _on_retained(self, client: Client, _: Any, message: MQTTMessage) -> None:
        if message.retain and message.payload and message.topic not in self._retained:
            client.publish(message.topic, b"", retain=True)
