"""Labelled images, distorted batch by batch on the training device."""

from stnkit.data.datasets import ImageDatasets
from stnkit.data.distorted import DistortedImages
from stnkit.data.distortions import Distortion, Elastic, Perspective, RotateTranslateScale
from stnkit.data.folders import ImageFolder
from stnkit.data.scenes import Addition, Cluttered, Row

__all__ = [
    "Addition",
    "Cluttered",
    "DistortedImages",
    "Distortion",
    "Elastic",
    "ImageDatasets",
    "ImageFolder",
    "Perspective",
    "RotateTranslateScale",
    "Row",
]
