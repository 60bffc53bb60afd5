"""What every operator owes, checked on one table of cases."""

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap

from stnkit import functional, reference

from .checks import assert_same, check_against_reference, leaves, output_and_gradients
from .tables import ANTIALIASED_BASICS, BASICS, CONTRACT, EVERY_OPTION, over

_TIGHT = {"atol": 1e-7, "rtol": 1e-6, "fast_mode": True, "nondet_tol": 1e-11}
_WITH_IMAGE = [case for case in CONTRACT if case.op != "affine_grid"]


def assert_transforms_alike(transform, case, device):
    """`transform(function, tensors)` is the same through the kernels and the reference."""
    actual = transform(case.function(functional, device), tuple(case.tensors(device).values()))
    expected = transform(case.function(reference), tuple(case.tensors().values()))
    assert_same(actual, expected, 1e-9)


def directions(tensors):
    return tuple((3 * tensor.detach()).cos() for tensor in tensors)


def loss_of(function):
    return lambda *tensors: function(*tensors).sin().sum()


def every(tensors):
    return tuple(range(len(tensors)))


@over(CONTRACT + EVERY_OPTION, sanitize_every=60)
def test_float64_matches_reference(case, device):
    check_against_reference(case, device)


@over(EVERY_OPTION)
def test_float32_matches_reference(case, device):
    check_against_reference(case.but(dtype=torch.float32), device)


@over(CONTRACT)
def test_gradcheck(case, device):
    tensors = leaves(case.tensors(device).values())
    assert gradcheck(case.function(functional, device), tensors, check_forward_ad=True, **_TIGHT)


@over(CONTRACT)
def test_gradgradcheck(case, device):
    tensors = leaves(case.tensors(device).values())
    function = case.function(functional, device)
    assert gradgradcheck(function, tensors, check_fwd_over_rev=True, **_TIGHT)


@over(CONTRACT)
def test_second_order_in_float32(case, device):
    def second(function, tensors):
        first = torch.autograd.grad(loss_of(function)(*tensors), tensors, create_graph=True)
        penalty = sum(gradient.square().sum() for gradient in first)
        return torch.autograd.grad(penalty, tensors)

    case = case.but(dtype=torch.float32)
    actual = second(case.function(functional, device), leaves(case.tensors(device).values()))
    exact = second(case.function(reference), leaves(t.double() for t in case.tensors().values()))
    for ours, theirs in zip(actual, exact, strict=True):
        scale = theirs.abs().max().clamp(min=1)
        assert_same(ours.cpu().double() / scale, theirs / scale, 2e-5)


@over(_WITH_IMAGE)
def test_backward_is_the_transpose(case, device):
    """<A x, y> = <x, A' y>, once the fill's constant part is taken out."""
    image, *rest = case.tensors(device).values()
    function = case.function(functional, device)
    offset = function(torch.zeros_like(image), *rest)
    probe = torch.randn_like(offset)
    output, gradient = output_and_gradients(lambda x: function(x, *rest), [image], probe)
    assert_same(((output - offset) * probe).sum(), (image * gradient).sum())


@over([case for case in CONTRACT + EVERY_OPTION if case.op == "splat"])
def test_splat_is_the_transpose_of_grid_sample(case, device):
    values, grid = case.tensors(device).values()
    image = torch.randn(case.shape, dtype=torch.float64, device=device)
    sampled = case.but(op="grid_sample").function(functional, device)(image, grid)
    splatted = case.function(functional, device)(values, grid)
    assert_same((sampled * values).sum(), (image * splatted).sum())


@over(CONTRACT)
def test_vmap(case, device):
    def mapped(function, tensors):
        stacks = [torch.stack([t, 0.9 * t, t.flip(0)], dim=1) for t in tensors]
        results = [vmap(function, in_dims=1)(*stacks)]
        for mapped_one in every(tensors):
            in_dims = tuple(1 if i == mapped_one else None for i in every(tensors))
            mixed = [stacks[i] if i == mapped_one else tensors[i] for i in every(tensors)]
            results.append(vmap(function, in_dims=in_dims)(*mixed))
        return results

    assert_transforms_alike(mapped, case, device)


@over(CONTRACT)
def test_per_sample_gradients(case, device):
    def per_sample(function, tensors):
        stack = torch.stack([tensors[0], 0.9 * tensors[0]])
        in_dims = (0,) + (None,) * (len(tensors) - 1)
        return vmap(grad(loss_of(function), every(tensors)), in_dims)(stack, *tensors[1:])

    assert_transforms_alike(per_sample, case, device)


@over(CONTRACT)
def test_jvp(case, device):
    assert_transforms_alike(lambda f, tensors: jvp(f, tensors, directions(tensors)), case, device)


@over(CONTRACT)
def test_dual_tensors_one_at_a_time(case, device):
    def tangents(function, tensors):
        results = []
        for dual, direction in enumerate(directions(tensors)):
            with forward_ad.dual_level(), torch.no_grad():
                arguments = list(tensors)
                arguments[dual] = forward_ad.make_dual(tensors[dual], direction)
                results.append(forward_ad.unpack_dual(function(*arguments)).tangent)
        return results

    assert_transforms_alike(tangents, case, device)


@over(CONTRACT)
def test_jvp_of_jvp(case, device):
    def curvature(function, tensors):
        along = directions(tensors)
        return jvp(lambda *t: jvp(function, t, along)[1], tensors, directions(along))

    assert_transforms_alike(curvature, case, device)


@pytest.mark.parametrize(
    "derivative",
    [
        pytest.param(lambda f, args: jacrev(f, args), id="jacrev"),
        pytest.param(lambda f, args: jacfwd(f, args), id="jacfwd"),
        pytest.param(lambda f, args: hessian(loss_of(f), args), id="hessian"),
        pytest.param(lambda f, args: jacfwd(jacfwd(loss_of(f), args), args), id="jacfwd-jacfwd"),
        pytest.param(lambda f, args: jacrev(jacfwd(loss_of(f), args), args), id="jacrev-jacfwd"),
        pytest.param(lambda f, args: jacrev(jacrev(loss_of(f), args), args), id="jacrev-jacrev"),
    ],
)
@over([case.but(shape=(1, 1, 4, 5)) for case in [*BASICS, ANTIALIASED_BASICS[0]]])
def test_jacobians_and_hessians(case, derivative, device):
    assert_transforms_alike(lambda f, t: derivative(f, every(t))(*t), case, device)


@over(BASICS + ANTIALIASED_BASICS)
def test_vectorized_autograd_jacobian(case, device):
    def jacobian(function, tensors):
        return torch.autograd.functional.jacobian(function, tensors, vectorize=True)

    assert_transforms_alike(jacobian, case, device)


@over([c.with_options(mode="bicubic") for c in BASICS if c.op != "affine_grid"])
def test_third_order(case, device):
    def third(function, tensors):
        tensors = leaves(tensors)
        total = loss_of(function)(*tensors)
        for _ in range(3):
            gradients = torch.autograd.grad(total, tensors, create_graph=True)
            total = sum((g * d).sum() for g, d in zip(gradients, directions(tensors), strict=True))
        return gradients

    assert_transforms_alike(third, case, device)


@over(CONTRACT)
def test_meta_tensors(case):
    def describe(device):
        results = output_and_gradients(case.function(functional, device), tensors(device))
        return [(result.shape, result.dtype) for result in results], results[0].stride()

    def tensors(device):
        return case.tensors(device).values()

    assert describe("meta") == describe("cpu")


@over(BASICS)
def test_inference_mode_then_training(case, device):
    """Anything cached under inference mode must not spoil a later backward."""
    case = case.but(size=(7, 11))
    with torch.inference_mode():
        case.function(functional, device)(*case.tensors(device).values())
    check_against_reference(case, device)


@over(BASICS)
def test_arguments_are_left_alone_and_not_aliased(case, device):
    case = case.but(size=case.shape[2:])
    tensors = list(case.tensors(device).values())
    case.function(functional, device)(*tensors).zero_()
    assert_same(tensors, list(case.tensors().values()), 0)
