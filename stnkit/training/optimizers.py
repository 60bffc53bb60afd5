"""Muon for whole small models, in few kernels."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.adamw import adamw
from torch.optim.optimizer import ParamsT

from stnkit._settings import check_number

# The published quintic, whose five steps bring all but the least singular values near 1.
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 5
# The root mean square of a typical AdamW update, so that one learning rate suits both.
_UPDATE_SIZE = 0.2

Group = dict[str, Any]


class Muon(Optimizer):
    """Orthogonalised momentum (Jordan et al., 2024) for matrices and filters, AdamW for the rest.

    Unlike `torch.optim.Muon` it takes every parameter of a model and can be replayed. It pads all
    matrices to the largest and treats them as one batch, which suits small models.

    Args:
        params: Parameters, or groups of them.
        lr: On AdamW's scale.
        momentum: Nesterov momentum of the matrices.
        weight_decay: Decoupled, and of the matrices only.
    """

    def __init__(
        self, params: ParamsT, lr: float = 0.01, momentum: float = 0.9, weight_decay: float = 0.0
    ) -> None:
        defaults = {
            "lr": check_number("lr", lr),
            "momentum": check_number("momentum", momentum, 0, 1),
            "weight_decay": check_number("weight_decay", weight_decay),
            "fused": True,  # Makes `load_state_dict` leave the step counts on the device.
        }
        super().__init__(params, defaults)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        matrices: list[tuple[Tensor, float | Tensor]] = []
        directions: list[Tensor] = []
        for group in self.param_groups:
            active = [parameter for parameter in group["params"] if parameter.grad is not None]
            if vectors := [parameter for parameter in active if parameter.ndim < 2]:
                self._update_vectors(vectors, group)
            if weights := [parameter for parameter in active if parameter.ndim >= 2]:
                directions += self._decay_and_look_ahead(weights, group)
                matrices += [(weight, group["lr"]) for weight in weights]
        for (weight, rate), update in zip(matrices, orthogonalize(directions), strict=True):
            size = _UPDATE_SIZE * math.sqrt(max(len(weight), weight[0].numel()))
            if isinstance(rate, Tensor):
                weight.addcmul_(update, rate, value=-size)
            else:
                weight.add_(update, alpha=-size * rate)
        return loss

    def _kept(self, name: str, parameters: list[Tensor]) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                count = torch.zeros((), device=parameter.device)
                self.state[parameter][name] = (
                    count if name == "step" else torch.zeros_like(parameter)
                )
        return [self.state[parameter][name] for parameter in parameters]

    def _update_vectors(self, vectors: list[Any], group: Group) -> None:
        adamw(
            vectors,
            [vector.grad for vector in vectors],
            self._kept("exp_avg", vectors),
            self._kept("exp_avg_sq", vectors),
            [],
            self._kept("step", vectors),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.99,
            lr=group["lr"],
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def _decay_and_look_ahead(self, weights: list[Any], group: Group) -> tuple[Tensor, ...]:
        gradients = [weight.grad for weight in weights]
        averages = self._kept("momentum_buffer", weights)
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        torch._foreach_lerp_(averages, gradients, 1 - group["momentum"])
        return torch._foreach_lerp(gradients, averages, group["momentum"])


def orthogonalize(tensors: list[Tensor]) -> list[Tensor]:
    """Bring near 1 the singular values of each tensor, read as its first axis by the rest."""
    if not tensors:
        return []
    shapes = [(len(tensor), tensor[0].numel()) for tensor in tensors]
    # Tensor cores want multiples of 8. Zero rows and columns stay zero, and change nothing else.
    short, long = (8 * math.ceil(max(map(side, shapes)) / 8) for side in (min, max))
    dtype = torch.bfloat16 if tensors[0].is_cuda else torch.float32
    batch = tensors[0].new_zeros(len(tensors), short, long, dtype=dtype)
    slots = []
    for padded, tensor, (rows, columns) in zip(batch, tensors, shapes, strict=True):
        slot = (padded if rows <= columns else padded.T)[:rows, :columns]
        slots.append(slot.unflatten(1, tensor.shape[1:]).copy_(tensor))

    linear, cubic, quintic = _QUINTIC
    result = batch / torch.linalg.vector_norm(batch, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    for _ in range(_ITERATIONS):
        gram = result @ result.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        result = torch.baddbmm(result, factor, result, beta=linear)
    batch.copy_(result)
    return slots
