"""Layers, transforms and transformers."""

from stnkit.nn.arrangements import (
    InverseCompositionalTransformer,
    ParallelTransformer,
    RecurrentTransformer,
)
from stnkit.nn.fields import BSpline, Dense, Diffeomorphic
from stnkit.nn.layers import AffineGrid, AntialiasResize, GridSampler, Warp
from stnkit.nn.matrices import Affine, Attention, Projective, Rigid, Similarity, Translation
from stnkit.nn.parameterization import Bound, Parameterization
from stnkit.nn.points import follow_boxes, follow_points
from stnkit.nn.polar import LogPolar
from stnkit.nn.thin_plate import ThinPlateSpline
from stnkit.nn.transformer import SpatialTransformer
from stnkit.nn.transforms import Frame, MatrixMap, PointMap, Transform
from stnkit.nn.views import View, find_views

__all__ = [
    "Affine",
    "AffineGrid",
    "AntialiasResize",
    "Attention",
    "BSpline",
    "Bound",
    "Dense",
    "Diffeomorphic",
    "Frame",
    "GridSampler",
    "InverseCompositionalTransformer",
    "LogPolar",
    "MatrixMap",
    "ParallelTransformer",
    "Parameterization",
    "PointMap",
    "Projective",
    "RecurrentTransformer",
    "Rigid",
    "Similarity",
    "SpatialTransformer",
    "ThinPlateSpline",
    "Transform",
    "Translation",
    "View",
    "Warp",
    "find_views",
    "follow_boxes",
    "follow_points",
]
