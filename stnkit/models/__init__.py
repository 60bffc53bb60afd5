"""Networks as plain modules. Each takes `input_shape` and `num_outputs` first."""

from stnkit.models.backbones import Backbone
from stnkit.models.networks import ConvNet, FullyConnected, PerPosition
from stnkit.models.transformer_net import TransformerNet

__all__ = ["Backbone", "ConvNet", "FullyConnected", "PerPosition", "TransformerNet"]
