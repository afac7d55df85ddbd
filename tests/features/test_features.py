import librosa
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsed.features.frontend import FrontEnd
from streamsed.features.settings import FeatureSettings
from streamsed.system.errors import StreamsedError
from tests.signals import RATE, noise, split, stereo

EVERYTHING = "mel2;mel1;pitch32;pitch1;tdoa3;tdoa"


def features(audio, names, **settings):
    front_end = FrontEnd(FeatureSettings(features=names, **settings), channels=audio.shape[1])
    return front_end.process(audio.astype(np.float32))


def chord(rate):
    time = np.arange(rate // 2) / rate
    tones = [level * np.sin(2 * np.pi * hz * time) for hz, level in ((440, 0.3), (1234, 0.2))]
    return sum(tones) + 0.1 * np.sin(2 * np.pi * 3001 * time) + noise(0.5, level=0.01, rate=rate)


def librosa_magnitudes(wave, rate):
    settings = FeatureSettings(sample_rate=rate)
    margin = (settings.fft_length - settings.frame_length) // 2
    padded = np.pad(wave, (settings.hop_length + margin, margin))
    return np.abs(
        librosa.stft(
            padded,
            n_fft=settings.fft_length,
            hop_length=settings.hop_length,
            win_length=settings.frame_length,
            window="hamming",
            center=False,
        )
    )


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_mel_equals_librosa(rate):
    power = librosa_magnitudes(chord(rate), rate) ** 2
    expected = np.log(librosa.feature.melspectrogram(S=power, sr=rate, n_mels=40) + 1e-8).T
    got = features(chord(rate)[:, None], "mel", sample_rate=rate, remove_dc=False)
    np.testing.assert_allclose(got, expected, atol=2e-3)


@pytest.mark.parametrize("rate", [8_000, 44_100])
def test_pitch_equals_the_strongest_peaks_of_piptrack(rate):
    magnitudes = librosa_magnitudes(chord(rate), rate)
    hz, strength = librosa.piptrack(S=magnitudes, sr=rate, fmin=100, fmax=4000)
    order = np.argsort(-strength, axis=0)[:3]
    expected = np.stack([np.take_along_axis(each, order, 0).T for each in (hz, strength)], axis=2)
    got = features(chord(rate)[:, None], "pitch3;pitch", sample_rate=rate, remove_dc=False)
    np.testing.assert_allclose(got[:, :6], expected.reshape(-1, 6), rtol=1e-3)
    np.testing.assert_array_equal(got[:, 6:], got[:, :2])


@pytest.mark.parametrize("estimator", ["frames", "window"])
@pytest.mark.parametrize("samples", [-7, 0, 4])
def test_tdoa_finds_a_known_delay(estimator, samples):
    audio = stereo(noise(1), samples * 1e6 / RATE)
    assert (features(audio, "tdoa3;tdoa", tdoa_estimator=estimator)[8:] == samples).all()


def test_tdoa_keeps_within_twice_the_largest_delay():
    assert abs(features(stereo(noise(1), 1000), "tdoa3", max_delay_us=250)).max() <= 8


def plain_tdoa3(audio, estimator):
    """Equations 1 and 2 of the paper, one frame, window, band and lag at a time."""
    padded, lags = np.pad(audio, ((7680, 0), (0, 0))), np.arange(-20, 21)

    def cross(end, length):
        size = 2 ** int(np.ceil(np.log2(length)))
        window = librosa.filters.get_window("hamming", length)[:, None]
        x = np.fft.rfft(padded[7680 + end - length : 7680 + end] * window, size, axis=0)
        return x[:, 0] * x[:, 1].conj()

    for end in range(320, len(audio) + 1, 320):
        for length in (1920, 3840, 7680):
            if estimator == "window":
                spectrum = cross(end, length)
            else:
                spectrum = sum(cross(end - back, 640) for back in range(0, length - 320, 320))
            k, size = np.arange(len(spectrum)), 2 * (len(spectrum) - 1)
            turns = np.exp(2j * np.pi * np.outer(lags, k) / size)
            for band in librosa.filters.mel(sr=RATE, n_fft=size, n_mels=5):
                yield lags[(turns @ (band * spectrum / abs(spectrum))).real.argmax()]


@pytest.mark.parametrize("estimator", ["frames", "window"])
def test_tdoa_equals_the_papers_equations_and_medians(estimator):
    sources = stereo(noise(0.56, band="low"), 400) + stereo(noise(0.56, band="high"), -300)
    audio = sources + np.stack([noise(0.56, level=0.03, seed=seed) for seed in (1, 2)], axis=1)
    expected = np.reshape(list(plain_tdoa3(audio, estimator)), (-1, 3, 5))
    got = features(audio, "tdoa3;tdoa", tdoa_estimator=estimator, remove_dc=False)
    np.testing.assert_array_equal(got[:, :15], expected.reshape(-1, 15))
    medians = np.pad(np.median(expected, axis=1), ((2, 0), (0, 0)))
    smooth = [np.median(medians[at : at + 3], axis=0) for at in range(len(expected))]
    np.testing.assert_array_equal(got[:, 15:], smooth)


@pytest.mark.parametrize("estimator", ["frames", "window"])
@given(cuts=st.lists(st.integers(0, 12_000), max_size=12))
def test_any_split_gives_the_same_features_also_after_reset(estimator, cuts):
    audio = stereo(chord(24_000), 300) + np.float32(0.1)
    front_end = FrontEnd(FeatureSettings(features=EVERYTHING, tdoa_estimator=estimator), channels=2)
    whole = front_end.process(audio)
    front_end.reset()
    parts = np.concatenate([front_end.process(block) for block in split(audio, cuts)])
    assert whole.shape == (len(audio) // 320, front_end.settings.size)
    np.testing.assert_allclose(parts, whole, rtol=1e-4, atol=1e-4)


def test_channels_in_opposite_phase_cancel_only_in_the_papers_mix():
    audio = noise(0.5)[:, None] * [1, -1]
    np.testing.assert_allclose(features(audio, "mel"), features(audio[:, :1], "mel"), atol=1e-4)
    assert features(audio, "mel", mix="samples").max() < -18


def test_a_dc_offset_changes_nothing_from_the_first_frame_on():
    audio = noise(0.5, level=1e-3)[:, None]
    np.testing.assert_allclose(features(audio + 0.2, "mel"), features(audio, "mel"), atol=0.02)


def test_silence_has_finite_features_and_no_pitch_or_delay():
    got = features(np.zeros((RATE, 2)), EVERYTHING)
    assert np.isfinite(got).all() and not got[:, 120:].any()


def test_stereo_features_refuse_mono_and_unknown_ones_are_named():
    with pytest.raises(StreamsedError, match="need two channels, but the input has 1"):
        features(np.zeros((100, 1)), "mel1;tdoa")
    with pytest.raises(StreamsedError, match="unknown feature 'mfcc'"):
        FeatureSettings.checked({"features": "mel;mfcc"})


@pytest.mark.parametrize("channels", [1, 2, 5])
@given(cuts=st.lists(st.integers(0, 20_000), max_size=12))
def test_the_bundled_models_features_are_the_same_to_the_last_bit_for_any_split(channels, cuts):
    audio = np.random.default_rng(0).normal(0.01, 0.1, (20_000, channels)).astype(np.float32)
    whole, parts = (
        np.concatenate(
            list(map(FrontEnd(FeatureSettings(mel_bands=64), channels=channels).process, x))
        )
        for x in ([audio], split(audio, cuts))
    )
    np.testing.assert_array_equal(parts, whole)
