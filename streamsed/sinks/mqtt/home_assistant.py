"""One source as a Home Assistant device: its topics, and its retained messages."""

import json
from collections.abc import Collection, Sequence
from importlib.metadata import version

from streamsed.system.text import printable, slug

ONLINE, OFFLINE = "online", "offline"


class Device:
    def __init__(
        self, node: str, name: str, labels: Sequence[str], *, prefix: str, discovery_prefix: str
    ) -> None:
        self.base = f"{prefix}/{node}"
        self.availability_topic, self.level_topic = (
            f"{self.base}/availability",
            f"{self.base}/level",
        )
        self._node, self._name, self._labels = f"streamsed_{node}", printable(name), labels
        self._discovery_prefix = discovery_prefix

    @property
    def own_topic_filters(self) -> list[str]:
        """Where an earlier run, with other labels, may have left retained messages."""
        configs = [self._config_topic("binary_sensor", "+")] if self._discovery_prefix else []
        return [f"{self.base}/sound/+", *configs]

    def state_topic(self, label: str) -> str:
        return f"{self.base}/sound/{slug(label)}"

    def states(self, sounding: Collection[str], *, available: bool) -> dict[str, str]:
        """Payloads by topic. Availability comes last, so that no stale state is ever shown."""
        states = {
            self.state_topic(label): "ON" if label in sounding else "OFF" for label in self._labels
        }
        return states | {self.availability_topic: ONLINE if available else OFFLINE}

    def discovery(self) -> dict[str, str]:
        if not self._discovery_prefix:
            return {}
        origin = {"name": "streamsed", "sw_version": version("streamsed")}
        shared = {
            "availability_topic": self.availability_topic,
            "device": origin | {"identifiers": [self._node], "name": self._name},
            "origin": origin,
        }
        configs: dict[str, dict[str, object]] = {
            self._config_topic("binary_sensor", slug(label)): {
                "name": printable(label.replace("_", " ")),
                "unique_id": f"{self._node}_sound_{slug(label)}",
                "state_topic": self.state_topic(label),
                "device_class": "sound",
            }
            for label in self._labels
        }
        configs[self._config_topic("sensor", "level")] = {
            "name": "Level",
            "unique_id": f"{self._node}_level",
            "state_topic": self.level_topic,
            "unit_of_measurement": "dBFS",
            "state_class": "measurement",
            "icon": "mdi:waveform",
        }
        return {topic: json.dumps(config | shared) for topic, config in configs.items()}

    def _config_topic(self, component: str, name: str) -> str:
        return f"{self._discovery_prefix}/{component}/{self._node}/{name}/config"
