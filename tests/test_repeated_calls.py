"""A call like an earlier one takes a shortcut, and nothing but its speed may show it."""

import gc
import weakref
from decimal import Decimal

import numpy as np
import pytest
import torch
from ops.cases import Case
from ops.checks import assert_same, leaves, output_and_gradients
from ops.layouts import arrange
from ops.tables import over
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.profiler import ProfilerActivity, profile
from torch.testing._internal.two_tensor import TwoTensor

from stnkit import functional, reference
from stnkit._ops import plans
from stnkit.functional import _shortcuts

_CASES = [
    Case("warp", (2, 3, 5, 6), (4, 7)),
    Case("grid_sample", (1, 3, 5, 6), (4, 7), {"mode": "bicubic"}, maps=2),
    Case("grid_sample", (2, 24, 40, 50), (41, 33), dtype=torch.bfloat16),  # needs scratch
    Case("resize", (2, 3, 5, 6), (4, 7)),
]
_SMALL = [case for case in _CASES if case.dtype == torch.float64]


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setattr(_shortcuts, "_known", {})
    return _shortcuts._known


def _called_once(case, device):
    function, tensors = case.function(functional, device), list(case.tensors(device).values())
    function(*tensors)
    return function, tensors


@over(_CASES)
def test_repeats_match_the_first_call_in_every_layout(case, known, device):
    for count, layout in enumerate(("planar", "channels_last", "strided", "cropped"), start=1):
        arranged = case.but(layout=layout)
        function, tensors = arranged.function(functional, device), arranged.tensors(device)
        first, *repeats = (output_and_gradients(function, tensors.values()) for _ in range(3))
        assert sum(map(len, known.values())) == count
        for repeat in repeats:
            assert_same(repeat, first, 1e-12 if case in _SMALL else 2**-7)
            assert [t.stride() for t in repeat] == [t.stride() for t in first]


@over(_SMALL)
def test_each_choice_of_gradients_in_turn(case, device):
    function, tensors = _called_once(case, device)
    exact = leaves(tensors)
    expected = torch.autograd.grad(case.function(reference, device)(*exact).sum(), exact)
    for wanted in [*range(len(tensors))] * 2:
        arguments = [t.detach().requires_grad_(i == wanted) for i, t in enumerate(tensors)]
        function(*arguments).sum().backward()
        assert_same(arguments[wanted].grad, expected[wanted])


@over(_SMALL)
def test_batched_and_second_gradients(case, device):
    function, tensors = _called_once(case, device)
    assert torch.autograd.gradcheck(
        function, leaves(tensors), check_batched_grad=True, fast_mode=True, nondet_tol=1e-12
    )
    assert torch.autograd.gradgradcheck(function, leaves(tensors), fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize(
    "record",
    [
        lambda function, tensors: make_fx(function)(*tensors),
        lambda function, tensors: make_fx(function, tracing_mode="symbolic")(*tensors),
        lambda function, tensors: make_fx(function, pre_dispatch=True)(*tensors),
    ],
    ids=["real", "symbolic", "pre_dispatch"],
)
def test_a_tracer_sees_a_call_that_was_made_before(record, device):
    function, tensors = _called_once(_CASES[0], device)
    traced = record(lambda image, theta: function(image, theta), tensors)
    others = [0.5 * tensor for tensor in tensors]
    assert_same(traced(*others), function(*others))


def test_a_tracer_sees_a_backward_that_was_run_before(device):
    function, tensors = _called_once(_CASES[0], device)
    tensors = leaves(tensors)
    output = [function(*tensors) for _ in range(2)][-1]

    def backward(upstream):
        return torch.autograd.grad(output, tensors, upstream, retain_graph=True)

    first, second = torch.randn_like(output), torch.randn_like(output)
    backward(first)
    assert_same(make_fx(backward)(first)(second), backward(second))


def test_transforms_see_a_call_that_was_made_before(device):
    function, (image, theta) = _called_once(_CASES[0], device)
    expected = function(image, theta)
    images = torch.stack([image, 2 * image])
    assert_same(torch.vmap(function, (0, None))(images, theta)[1], 2 * expected)
    with forward_ad.dual_level():
        dual = function(forward_ad.make_dual(image, 3 * image), theta)
        assert_same(forward_ad.unpack_dual(dual).tangent, 3 * expected)


def test_a_subclass_sees_a_call_that_was_made_before():
    function, (image, theta) = _called_once(_CASES[0], "cpu")
    both = function(TwoTensor(image, 2 * image), theta)
    assert_same([both.a, both.b], [function(image, theta), function(2 * image, theta)])


def test_an_input_changed_before_backward_is_refused(device):
    function, (image, theta) = _called_once(_CASES[0], device)
    output = function(image, theta.requires_grad_())
    image.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


@over(_CASES)
def test_no_tensor_is_kept(case, known):
    tensors = leaves(case.tensors().values())
    results = [output_and_gradients(case.function(functional), tensors) for _ in range(2)]
    watched = [weakref.ref(t.untyped_storage()) for t in (*tensors, *results[0], *results[1])]
    del tensors, results
    gc.collect()
    assert known and not any(storage() for storage in watched)


@pytest.mark.parametrize(
    "size", [(8.0, 1.0), [8.0, 1], (8, True), (Decimal(8), 1), np.array([8.0, 1.0])], ids=repr
)
@pytest.mark.parametrize("op", ["warp", "resize", "interpolate"])
def test_a_size_that_only_equals_a_good_one_is_refused(op, size):
    tensors = [torch.rand(1, 1, 4, 4), torch.eye(2, 3)[None]][: 1 + (op == "warp")]
    for good in [(8, 1), [8, 1], torch.Size([8, 1]), np.array([8, 1])]:
        assert getattr(functional, op)(*tensors, size=good).shape == (1, 1, 8, 1)
    with pytest.raises(TypeError, match="size must be made of integers"):
        getattr(functional, op)(*tensors, size=size)


@pytest.mark.parametrize("make", [list, np.array, torch.tensor])
def test_a_size_may_change_in_place(make):
    image, size = torch.rand(1, 1, 4, 4), make([3, 5])
    assert functional.resize(image, size).shape == (1, 1, 3, 5)
    size[0] = 6
    assert functional.resize(image, size).shape == (1, 1, 6, 5)


def test_parameters_lists_and_sizes_take_the_shortcut(known):
    image, theta = torch.rand(1, 1, 4, 4), torch.nn.Parameter(torch.eye(2, 3)[None])
    functional.warp(image, theta, [3, 5])
    functional.warp(image, theta, image.shape[2:])
    assert len(known) == 2


@over(_CASES)
def test_deterministic_mode_does_not_fill_results_or_scratch(case, request):
    request.addfinalizer(lambda: torch.set_deterministic_debug_mode("default"))
    function, tensors = case.function(functional), leaves(case.tensors().values())
    upstream = torch.ones(case.batch, case.shape[1], *case.size, dtype=case.dtype)
    torch.set_deterministic_debug_mode("error")
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for _ in range(2):
            torch.autograd.grad(function(*tensors), tensors, upstream)
    names = {event.name for event in profiler.events()}
    assert any(name.startswith("stnkit::") for name in names) and "aten::fill_" not in names


@pytest.fixture
def planned(monkeypatch):
    """Whether each call that was offered to a plan was done by it."""
    outcomes, run = [], plans._run_plan
    monkeypatch.setattr(plans, "_run_plan", lambda at: outcomes.append(run(at)) or outcomes[-1])
    return outcomes


@over(_SMALL[:2])
def test_plans_follow_new_tensors_and_their_layouts(case, planned):
    function, exact = case.function(functional), case.function(reference)
    image, coordinates = case.tensors().values()
    for layout in ("planar", "strided", "channels_last") * 3:
        tensors = leaves([torch.randn_like(image), arrange(coordinates.mul_(0.95), layout)])
        upstream = arrange(torch.randn_like(exact(*tensors)), layout)
        actual, expected = function(*tensors), exact(*tensors)
        assert_same(actual, expected)
        assert_same(*(torch.autograd.grad(end, tensors, upstream) for end in (actual, expected)))
    assert len(planned) >= 6 and all(planned)


@pytest.mark.parametrize(
    "disguise", [torch._neg_view, lambda t: torch._efficientzerotensor(t.shape, dtype=t.dtype)]
)
def test_plans_do_not_read_the_memory_of_lazy_tensors(disguise):
    function, (image, theta) = _called_once(_CASES[0], "cpu")
    expected = function(image * 0 + disguise(image), theta)
    for _ in range(3):
        function(image, theta)
        assert_same(function(disguise(image), theta), expected)


def test_a_plan_hands_a_tensor_with_no_storage_to_the_checks():
    function, (image, theta) = _called_once(_CASES[0], "cpu")
    function(image, theta)
    image.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match=r"storage|not allocated"):
        function(image, theta)


def test_a_plan_hands_on_a_call_that_needs_scratch(planned):
    case = Case("grid_sample", (1, 8, 64, 64), (64, 64))
    function, tensors = case.function(functional), case.tensors().values()
    first, *_, last = (function(*tensors) for _ in range(3))
    assert planned == [False, False]
    assert_same(last, first, 0)
