"""Scenes of two or three overlapping clips, for the timing here and in the speed benchmark."""

from offline.data.scenes import SceneSettings

OVERLAPPING = SceneSettings(
    duration_s=9.6,
    voices=((1, 0), (1, -10), (0.5, -10)),
    speed_chance=0,
    noise_chance=1,
    noise_db=(-50, -30),
    distortion_chance=0,
    level_dbfs=(-35, -15),
)
