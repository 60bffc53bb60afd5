import copy

import pytest
import torch
from torch import nn

from stnkit.training.optimizers import Muon, orthogonalize
from stnkit.training.schedules import StepDecay


def test_each_tensor_keeps_its_singular_vectors_and_evens_its_values(device):
    torch.manual_seed(0)
    filters = torch.randn(12, 3, 3, 3, device=device).to(memory_format=torch.channels_last)
    tensors = [1e-4 * filters, torch.randn(40, 5, device=device), torch.randn(6, 50, device=device)]
    for tensor, result in zip(tensors, orthogonalize(tensors), strict=True):
        left, _, right = torch.linalg.svd(tensor.flatten(1), full_matrices=False)
        values = left.T @ result.flatten(1).float() @ right.T
        torch.testing.assert_close(values, values.diag().diag(), atol=0.05, rtol=0)
        assert 0.6 < values.diag().min() <= values.diag().max() < 1.25


def test_a_zero_gradient_gives_no_update():
    assert not orthogonalize([torch.zeros(4, 4), torch.ones(4, 4)])[0].any()


def test_muon_follows_torchs_muon_and_adamw():
    torch.manual_seed(0)
    ours = nn.Linear(20, 12)
    theirs, start = copy.deepcopy(ours), ours.weight.detach().clone()
    optimizers = [
        Muon(ours.parameters(), 0.01, 0.9, 0.5),
        torch.optim.Muon([theirs.weight], 0.01, 0.5, 0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs.bias], 0.01, (0.9, 0.99), weight_decay=0),
    ]
    for _ in range(5):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours.bias, theirs.bias)
    # torch orthogonalises in bfloat16 on every device.
    assert (ours.weight - theirs.weight).norm() < 0.03 * (ours.weight - start).norm()


def test_step_decay_is_the_papers_schedule():
    factors = [
        StepDecay(3, 0.1)((step + 0.5) / 150_000) for step in (49_999, 50_000, 10**5, 150_000)
    ]
    assert factors == pytest.approx([1, 0.1, 0.01, 0.01])
