"""Labelled images, distorted batch by batch on the training device."""

from stnkit.data.distorted import DistortedImages
from stnkit.data.distortions import RotateTranslateScale

__all__ = ["DistortedImages", "RotateTranslateScale"]
