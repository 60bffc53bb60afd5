"""Networks as plain modules. Each takes `input_shape` and `num_outputs` first."""

from stnkit.models.backbones import Backbone
from stnkit.models.networks import ConvNet, FullyConnected, PerPosition
from stnkit.models.registration_net import RegistrationNet
from stnkit.models.transformer_net import TransformerNet
from stnkit.models.unet import HeatMapCentroid, UNet

__all__ = [
    "Backbone",
    "ConvNet",
    "FullyConnected",
    "HeatMapCentroid",
    "PerPosition",
    "RegistrationNet",
    "TransformerNet",
    "UNet",
]
