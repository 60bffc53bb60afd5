"""Networks as plain modules. Each takes `input_shape` and `num_outputs` first."""

from stnkit.models.networks import ConvNet, FullyConnected
from stnkit.models.transformer_net import TransformerNet

__all__ = ["ConvNet", "FullyConnected", "TransformerNet"]
