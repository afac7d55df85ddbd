"""Mixes labelled clips into overlapping scenes, with a target for every step."""

from offline.data.scenes.clips import Clip, prepare_clip
from offline.data.scenes.mixer import Scene, SceneMixer
from offline.data.scenes.settings import SceneSettings

__all__ = ["Clip", "Scene", "SceneMixer", "SceneSettings", "prepare_clip"]
