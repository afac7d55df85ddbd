"""Signals that the tests make themselves, and a model whose scores can be foreseen."""

import av
import numpy as np
import soundfile

from streamsed.features.settings import FeatureSettings
from streamsed.model import METADATA_KEY, ClassInfo, ModelInfo

RATE = 16_000
BANDS_HZ = {"low": (300, 1200), "high": (2300, 3600)}


def noise(seconds, *, band=None, level=0.05, rate=RATE, seed=0):
    """White noise, or noise in one of the toy model's bands."""
    wave = np.random.default_rng(seed).normal(size=round(seconds * rate))
    if band:
        hz = np.fft.rfftfreq(len(wave), 1 / rate)
        low, high = BANDS_HZ[band]
        wave = np.fft.irfft(np.fft.rfft(wave) * (hz > low) * (hz < high), len(wave))
    return level * wave / wave.std()


def placed(wave, *, at, seconds, rate=RATE):
    """`wave`, faded over 10 ms, within silence."""
    index = np.arange(len(wave))
    fade = np.sin(np.pi / 2 * np.minimum(1, np.minimum(index, index[::-1]) / (0.01 * rate))) ** 2
    out = np.zeros(round(seconds * rate))
    out[round(at * rate) :][: len(wave)] = wave * fade
    return out


def stereo(wave, delay_us=0.0, *, rate=RATE):
    """The first channel gets `wave` this much later than the second."""
    shift = np.exp(-2j * np.pi * np.fft.rfftfreq(len(wave), 1 / rate) * delay_us * 1e-6)
    late = np.fft.irfft(np.fft.rfft(wave) * shift, len(wave))
    return np.stack([late, wave], axis=1).astype(np.float32)


def burst(band="low", *, at=1.0, length=1.0, seconds=3.0, delay_us=250.0, rate=RATE, level=0.05):
    wave = noise(length, band=band, rate=rate, level=level, seed=len(band))
    return stereo(placed(wave, at=at, seconds=seconds, rate=rate), delay_us, rate=rate)


def smoke_alarm(seconds, *, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    gate = np.clip(np.minimum(time % 1, 0.5 - time % 1) / 0.005, 0, 1)
    return 0.1 * gate * np.sin(2 * np.pi * 3200 * time)


def split(audio, cuts):
    return np.split(audio, sorted(cut % (len(audio) + 1) for cut in cuts))


def pcm(audio):
    return (audio * 32768).astype("<i2").tobytes()


def write(path, audio, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate, **options)
    return path


def encode(path, audio, rate, codec, *, video=False, form=None, options=None, title=None):
    """Writes through FFmpeg. With `audio` None, there is only the video."""
    with av.open(str(path), "w", format=form, options=options) as container:
        if title:
            container.metadata["title"] = title
        picture = container.add_stream("mpeg4", 10, width=64, height=64) if video else None
        if audio is not None:
            layout = ["mono", "stereo"][audio.shape[1] - 1]
            sound = container.add_stream(
                codec, rate, layout=layout, bit_rate=64_000 * audio.shape[1]
            )
            frame = av.AudioFrame.from_ndarray(audio.reshape(1, -1), "flt", layout)
            frame.sample_rate, frame.pts = rate, 0
            container.mux([*sound.encode(frame), *sound.encode(None)])
        if video:
            for _ in range(20):
                container.mux(picture.encode(av.VideoFrame(64, 64, "yuv420p")))
            container.mux(picture.encode(None))
    return path


def write_toy_model(path, *, labels=("low", "high"), features="mel1", **changes):
    """Each label's score is high while its band is louder than about -50 dBFS."""
    from onnx import TensorProto, helper, numpy_helper

    settings = FeatureSettings(features=features)
    weights = np.zeros((settings.size, 2), np.float32)
    weights[5:14, 0], weights[25:30, 1] = 2 / 9, 2 / 5
    constants = {"weights": weights, "bias": np.full(2, 10, np.float32)}
    constants |= {name: np.array([n]) for name, n in {"one": 1, "two": 2, "end": 1 << 30}.items()}

    def tensor(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape])

    graph = helper.make_graph(
        [
            helper.make_node("Slice", ["features", "one", "end", "one", "two"], ["embedding"]),
            helper.make_node("MatMul", ["embedding", "weights"], ["product"]),
            helper.make_node("Add", ["product", "bias"], ["logits"]),
            helper.make_node("Sigmoid", ["logits"], ["scores"]),
            helper.make_node("Identity", ["state"], ["next_state"]),
        ],
        "toy",
        [tensor("features", "frames", settings.size), tensor("state", 1)],
        [
            tensor("scores", "steps", 2),
            tensor("embedding", "steps", settings.size),
            tensor("next_state", 1),
        ],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    timing = {"threshold": 0.7, "off_threshold": 0.4, "min_duration_s": 0.12, "hold_s": 0.3}
    classes = tuple(ClassInfo(label=label, **timing) for label in labels)
    info = ModelInfo(features=settings, frames_per_step=2, classes=classes)
    described = info.model_copy(update=changes).model_dump_json(warnings=False)
    helper.set_model_props(model, {METADATA_KEY: described})
    path.write_bytes(model.SerializeToString())
    return path
