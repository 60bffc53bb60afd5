"""What is allocated beyond inputs and outputs."""

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from stnkit.functional import grid_sample, resize, warp

from .checks import deterministic, output_and_gradients


def allocated_bytes(call, device):
    """The peak on a GPU. On a CPU, the total, which is no less."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    return sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events())


def test_warp_makes_no_grid(device):
    image = torch.randn(4, 1, 256, 256, device=device)
    theta = torch.randn(4, 2, 3, device=device, requires_grad=True)

    def call():
        torch.autograd.grad(warp(image, theta), theta, image)

    assert image.nbytes <= allocated_bytes(call, device) < 1.5 * image.nbytes


@pytest.mark.parametrize("repeatable", [False, True])
@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("op", [grid_sample, warp])
def test_crops_share_one_gradient_buffer(op, indexed, repeatable, device):
    image = torch.randn(1 + indexed, 3, 256, 256, device=device)
    options = {"index": torch.arange(100, device=device) % 2} if indexed else {}
    options |= {"size": (4, 4)} if op is warp else {}
    coordinates = torch.randn((100, 2, 3) if op is warp else (100, 4, 4, 2), device=device)

    def call():
        output_and_gradients(lambda *t: op(*t, **options), [image, coordinates])

    with deterministic(repeatable):
        assert allocated_bytes(call, device) < 3.5 * image.nbytes


def test_no_gradient_that_was_not_asked_for(device):
    image = torch.randn(2, 3, 256, 256, device=device)
    grid = torch.randn(2, 4, 4, 2, device=device, requires_grad=True)
    used = allocated_bytes(lambda: grid_sample(image, grid).sum().backward(), device)
    assert used < image.nbytes / 10


@pytest.mark.parametrize("size", [(32, 32), (500, 4), (4, 500), (600, 600)], ids=str)
def test_resize_scratch_is_at_most_twice_input_plus_output(size, device):
    image = torch.randn(2, 3, 256, 256, device=device)
    output_bytes = 2 * 3 * size[0] * size[1] * 4
    scratch = allocated_bytes(lambda: resize(image, size, "bicubic"), device) - output_bytes
    assert scratch <= 2 * (image.nbytes + output_bytes)
