"""What scenes are like: the `[scenes]` table of a config."""

from typing import Annotated

from pydantic import Field

from streamsed.system.settings import Settings

Chance = Annotated[float, Field(ge=0, le=1)]


class SceneSettings(Settings):
    """Pairs are ranges, drawn from evenly. Levels in dB are relative to the loudest clip."""

    duration_s: float = Field(6.0, ge=1, le=600)
    # The chance of a first clip, of a second, and so on; and how far below the first each may lie.
    voices: tuple[tuple[Chance, float], ...] = ((0.95, 0), (0.6, -14), (0.3, -22))
    speed_chance: Chance = 0.6
    speed_octaves: float = Field(0.25, ge=0, le=1)
    background_chance: Chance = 0.5
    background_db: tuple[float, float] = (-35, -8)
    noise_chance: Chance = 0.7
    noise_db: tuple[float, float] = (-65, -18)
    room_chance: Chance = 0.4
    # A coloured and band-limited response; and, apart from it, clipping or coarse samples.
    microphone_chance: Chance = 0.8
    distortion_chance: Chance = 0.15
    level_dbfs: tuple[float, float] = (-56, -8)
