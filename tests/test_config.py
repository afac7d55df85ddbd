from pathlib import Path

import pytest

from streamsed import Model
from streamsed.cli.shared_options import overrides
from streamsed.config import Config
from streamsed.system.errors import StreamsedError
from tests.signals import write_toy_model

TWO_SOURCES = """
model = "models/home.onnx"
labels = ["dog", "siren"]
threshold = { dog = 0.9 }
log = "events.jsonl"
mqtt = "mqtt://broker"
[[source]]
name = "yard"
device = 2
threshold = { siren = 0.6 }
[[source]]
name = "door"
input = "rtsp://camera/1"
labels = "knock, doorbell"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, loader=Config.load, **overrides):
        (tmp_path / "home.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
        return loader(tmp_path / "home.toml", overrides)

    return load


def test_options_go_over_a_source_which_goes_over_the_top(load, tmp_path):
    config = load(TWO_SOURCES, threshold={"dog": 0.5}, spacing=None)
    yard, door = config.source
    assert (yard.device, yard.labels, door.labels) == ("2", ("dog", "siren"), ("knock, doorbell",))
    assert (yard.threshold, door.threshold) == ({"dog": 0.5, "siren": 0.6}, {"dog": 0.5})
    assert config.model == tmp_path / "models/home.onnx"
    assert load(TWO_SOURCES, model=Path("other.onnx")).model == Path("other.onnx")


def test_a_name_picks_one_source_and_a_device_replaces_them_all(load):
    assert [each.name for each in load(TWO_SOURCES, name="door").source] == ["door"]
    (source,) = load(TWO_SOURCES, device="usb").source
    assert (source.device, source.input, source.labels) == ("usb", None, ("dog", "siren"))


@pytest.mark.parametrize(
    ("url", "is_sent"),
    [
        ("mqtts://HOME:8883", True),
        ("mqtts://other", False),
        ("mqtt://home", False),
        ("mqtts://home:1", False),
    ],
)
def test_a_brokers_login_goes_to_no_other_host_port_or_scheme(load, url, is_sent):
    text = '[mqtt]\nurl = "mqtts://home"\nusername = "me"\npassword = "s3cret"\nprefix = "p"'
    mqtt = load(text, mqtt=url).mqtt
    assert (bool(mqtt.username), bool(mqtt.password), mqtt.prefix) == (is_sent, is_sent, "p")


def test_trust_in_one_camera_is_not_lent_to_another(load):
    text = '[[source]]\ninput = "rtsps://door/1"\nverify_tls = false'
    assert not load(text, input="rtsps://door/2").source[0].verify_tls
    assert load(text, input="rtsps://other/1").source[0].verify_tls


def test_a_replay_never_feeds_the_files_broker_or_log(load):
    config = load(TWO_SOURCES, Config.load_for_replay, name="yard")
    assert (config.mqtt, config.log, config.source[0].threshold["siren"]) == (None, None, 0.6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("treshold = 0.5", "unknown key 'treshold'; did you mean 'threshold'"),
        ("[[source]]\nDevice = 1", "source.0: unknown key 'Device'; did you mean 'device'"),
        ("[[sources]]\ndevice = 1", "did you mean 'source'"),
        ("[[source]]\ndevice = 1\nlog = 'a'", "unknown key 'log'; the keys here are labels, "),
        ("[mqtt]\nurl = 'a'\npasword = 's3cret'", "did you mean 'password'"),
        ("[mqtt]\nurl = 'a'\npassword = ['s3cret']", "mqtt.password"),
        ("[[mqtt]]\nurl = 'a'\npassword = 's3cret'", "mqtt"),
        ("[[source]]\n[[source]]", "a name of its own"),
        ("[[source]]\ndevice = 1\ninput = '-'", "not both"),
        ("spacing = 0,2", "line 1"),
        ("spacing = 20", "less than or equal to 3, not 20"),
    ],
)
def test_mistakes_are_named_and_show_no_password(load, text, cause):
    with pytest.raises(StreamsedError, match=f"home.toml: .*{cause}") as refusal:
        load(text)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize(
    ("words", "chosen"),
    [
        (["baby cry, infant cry"], ["Baby cry, infant cry"]),
        (["dog,Baby cry, infant cry"], ["Baby cry, infant cry", "dog"]),
        (["Baby cry, infant cry", "dog,"], ["Baby cry, infant cry", "dog"]),
        (["dog"], ["dog"]),
    ],
)
def test_a_label_with_a_comma_can_be_chosen_and_set(tmp_path, words, chosen):
    labels = ("Baby cry, infant cry", "dog")
    info = Model.load(write_toy_model(tmp_path / "model.onnx", labels=labels)).info
    given = overrides({"labels": words, "hold": ["1,Baby cry, infant cry=2,dog=3"]})
    classes = Config.load(None, given).source[0].classes(info).values()
    holds = dict(zip(labels, (2, 3), strict=True))
    assert {each.label: each.hold_s for each in classes} == {key: holds[key] for key in chosen}
