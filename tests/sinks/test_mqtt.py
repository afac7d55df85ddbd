import json
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from streamsed.config import MqttConfig
from streamsed.sinks.mqtt.broker import Broker
from streamsed.sinks.mqtt.home_assistant import Device
from streamsed.system.errors import StreamsedError
from tests.processes import Running, assert_paired, need, until
from tests.services import HttpRadio, Mosquitto
from tests.signals import noise, stereo, write


@pytest.fixture
def radio(tmp_path):
    with HttpRadio(write(tmp_path / "drone.wav", stereo(noise(10, band="low")))) as service:
        yield service.start()


@pytest.fixture
def broker():
    with Mosquitto() as service:
        yield service


@pytest.fixture
def live(toy_path, radio):
    words = ("live", "--model", toy_path, "--no-publish", "--input", radio.url)
    return lambda *more, **options: Running(*words, *more, **options)


class Home:
    """What Home Assistant would show, by following discovery."""

    def __init__(self):
        self.topics, self.events = {}, []

    def on_message(self, client, _, message):
        self.topics[message.topic] = message.payload.decode()
        if "/event/" in message.topic:
            self.events.append(json.loads(message.payload))

    def configs(self):
        found = [text for topic, text in list(self.topics.items()) if topic.endswith("/config")]
        return [json.loads(text) for text in found if text]

    def sensors(self):
        return {
            config["name"]: self.topics.get(config["state_topic"])
            if self.topics.get(config["availability_topic"]) == "online"
            else "unavailable"
            for config in self.configs()
        }

    def shows(self, **states):
        until(lambda: states.items() <= self.sensors().items(), states)


@contextmanager
def home(broker, prepare=lambda client: None):
    seen, client = Home(), Client(CallbackAPIVersion.VERSION2)
    client.on_message = seen.on_message
    prepare(client)
    client.connect("127.0.0.1", broker.port)
    client.subscribe("#", qos=1)
    client.loop_start()
    yield seen
    client.disconnect()
    client.loop_stop()


def test_sensors_follow_events_the_source_and_a_shutdown(live, broker, radio):
    with home(broker.start()) as seen, live("--mqtt", broker.url) as running:
        seen.shows(low="ON", high="OFF")
        assert float(until(lambda: seen.sensors()["Level"])) == pytest.approx(-26, abs=2)
        radio.kill()
        seen.shows(low="unavailable")
        radio.start()
        seen.shows(low="ON")
        running.stop()
        seen.shows(low="unavailable")
        until(lambda: len(seen.events) == 4)
    assert seen.events == [each for each in running.messages if each["type"] == "event"]
    assert "ON" not in seen.topics.values()


def test_a_broker_that_is_late_killed_or_frozen_gets_the_right_states(live, broker, radio):
    with live("--mqtt", broker.url) as running:
        running.next(state="on")
        with home(broker.start()) as seen:
            seen.shows(low="ON", high="OFF")
            broker.kill()
        with home(broker.start()) as seen:
            seen.shows(low="ON", high="OFF")
            broker.freeze()
            radio.kill()
            running.next(state="source_lost")
            broker.thaw()
            seen.shows(low="unavailable")
            until(lambda: "ON" not in seen.topics.values())
            broker.freeze()
            assert running.stop() == 0
            broker.thaw()
    assert_paired(running.messages)


def test_a_crash_leaves_sensors_unavailable_and_a_restart_keeps_ids_and_clears_old_labels(
    live, broker
):
    with home(broker.start()) as seen:
        with live("--mqtt", broker.url) as running:
            seen.shows(low="ON")
            ids = {config["name"]: config["unique_id"] for config in seen.configs()}
            running.stop(signal.SIGKILL)
            seen.shows(low="unavailable")
        with live("--mqtt", broker.url, "--labels", "high"):
            seen.shows(high="OFF")
            until(lambda: "low" not in seen.sensors() and "ON" not in seen.topics.values())
    assert {config["unique_id"] for config in seen.configs()} == {ids["high"], ids["Level"]}


def test_two_processes_with_one_name_stay_connected_as_two_devices(live, broker):
    with home(broker.start()) as seen, live("--mqtt", broker.url), live("--mqtt", broker.url):
        until(lambda: list(seen.topics.values()).count("online") == 2)
        assert len({config["device"]["identifiers"][0] for config in seen.configs()}) == 2


def test_tls_is_verified_and_credentials_come_from_the_environment(live, broker, tmp_path):
    key, certificate, passwords = (broker.folder / name for name in ("key", "cert", "passwords"))
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    words = [need("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    subprocess.run([need("mosquitto_passwd"), "-c", "-b", passwords, "me", "s3cret"], check=True)
    broker.settings = f"certfile {certificate}\nkeyfile {key}\npassword_file {passwords}"
    url = broker.start().url.replace("mqtt:", "mqtts:")
    env = {"STREAMSED_MQTT_USERNAME": "me", "STREAMSED_MQTT_PASSWORD": "s3cret"}
    with live("--mqtt", url, env=env) as untrusting:
        until(lambda: "certificate verify failed" in str(untrusting.errors))
    (tmp_path / "home.toml").write_text(f'[mqtt]\nurl = "{url}"\nca_file = "{certificate}"')
    with live("--config", tmp_path / "home.toml") as anonymous:
        until(lambda: "Not authorized" in str(anonymous.errors))

    def log_in(client):
        client.tls_set(str(certificate))
        client.username_pw_set("me", "s3cret")

    with home(broker, log_in) as seen, live("--config", tmp_path / "home.toml", env=env):
        seen.shows(low="ON")


def test_any_labels_give_distinct_topics_that_home_assistant_accepts():
    labels = ["a/b", "a b", "a_b", "#", "+", "犬", "level"]
    device = Device("pi", "yard", labels, prefix="streamsed", discovery_prefix="homeassistant")
    configs = device.discovery()
    assert len({json.loads(text)["unique_id"] for text in configs.values()}) == len(labels) + 1
    for topic in configs:
        assert re.fullmatch(r"homeassistant/(binary_)?sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)


@pytest.mark.parametrize(
    "url", ["http://me:s3cret@broker", "mqtt://me:s3cret@broker:port", "mqtt://"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(StreamsedError, match="mqtt://HOST") as refusal:
        Broker(MqttConfig(url=url))
    assert "s3cret" not in str(refusal.value)
