"""Which features a model reads."""

import re
from typing import Literal, NamedTuple

from pydantic import Field, field_validator

from streamsed.system.settings import Settings

HOP_S = 0.02
TDOA_BANDS = 5
TDOA_WINDOW_FRAMES = (5, 11, 23)  # the overlapping frames that span 120, 240 and 480 ms


class Feature(NamedTuple):
    name: str  # mel, pitch, pitch3, tdoa or tdoa3
    stereo: bool


def parse_features(text: str) -> tuple[Feature, ...]:
    """The paper's notation: a last digit of 1, or none, means the mix; 2 means each channel."""
    features = []
    for word in re.split(r"[;,\s]+", text.lower().replace("_", "").strip(";, ")):
        if word in ("tdoa", "tdoa3"):
            features.append(Feature(word, stereo=True))
        elif match := re.fullmatch(r"(mel|pitch3?)([12]?)", word):
            features.append(Feature(match[1], stereo=match[2] == "2"))
        else:
            raise ValueError(
                f"unknown feature {word!r}; there are mel1, mel2, pitch1, pitch2, pitch31, "
                "pitch32, tdoa and tdoa3"
            )
    return tuple(features)


class FeatureSettings(Settings):
    """A frame's vector is the `features` in their order, each one channel after channel."""

    features: str = "mel1"
    sample_rate: int = Field(16_000, ge=8_000, le=96_000)
    mel_bands: int = Field(40, ge=1, le=256)
    # The paper averages samples, which cancels channels in opposite phase.
    mix: Literal["power", "samples"] = "power"
    # Not in the paper. Through the Hamming window's side lobes, an offset masks quiet sounds.
    remove_dc: bool = True
    tdoa_estimator: Literal["frames", "window"] = "frames"
    # τmax, the time that sound takes from one microphone to the other. The default suits a head.
    max_delay_us: float = Field(600, gt=0, le=3_000)

    @field_validator("features")
    @classmethod
    def _parses(cls, text: str) -> str:
        parse_features(text)
        return text

    @property
    def parts(self) -> tuple[Feature, ...]:
        return parse_features(self.features)

    @property
    def needs_stereo(self) -> bool:
        return any(part.stereo for part in self.parts)

    @property
    def hop_length(self) -> int:
        return round(HOP_S * self.sample_rate)

    @property
    def frame_length(self) -> int:
        return 2 * self.hop_length

    @property
    def fft_length(self) -> int:
        return 1 << (self.frame_length - 1).bit_length()

    @property
    def size(self) -> int:
        return sum(self.size_of(part) for part in self.parts)

    def size_of(self, part: Feature) -> int:
        if part.name.startswith("tdoa"):
            return TDOA_BANDS * (len(TDOA_WINDOW_FRAMES) if part.name == "tdoa3" else 1)
        return {"mel": self.mel_bands, "pitch": 2, "pitch3": 6}[part.name] * (1 + part.stereo)
