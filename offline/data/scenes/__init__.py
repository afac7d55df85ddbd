"""Mixes labelled clips into overlapping scenes, with a target for every step."""

from offline.data.scenes.clips import Clip, balanced_weights, prepare_clip
from offline.data.scenes.mixer import Placement, Scene, SceneMixer
from offline.data.scenes.settings import SceneSettings

__all__ = [
    "Clip",
    "Placement",
    "Scene",
    "SceneMixer",
    "SceneSettings",
    "balanced_weights",
    "prepare_clip",
]
