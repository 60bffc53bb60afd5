"""torch.compile, torch.export, and devices that have no kernels."""

import io

import pytest
import torch

from stnkit import functional, reference

from .checks import assert_same, output_and_gradients
from .recording import Recorder
from .tables import ANTIALIASED_BASICS, BASICS, CONTRACT, over


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # A graph cached on disk would hide a change to an operator's rules.
    with torch.compiler.config.patch(force_disable_caches=True):
        yield


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def grown(case, by):
    """The case with a larger batch and image. Lengths stay distinct, or the tracer ties them."""
    return case.but(shape=(8 + by, 3, 11 + 2 * by, 17 + 3 * by), size=(4, 5))


@over(CONTRACT)
def test_compiles_to_one_graph(case, device):
    function, tensors = case.function(functional, device), case.tensors(device).values()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_same(output_and_gradients(compiled, tensors), output_and_gradients(function, tensors))


@over([*BASICS, ANTIALIASED_BASICS[0], BASICS[-1].with_options(scale_factor=(0.6, 1.5))])
def test_dynamic_shapes_compile_once(case, device):
    function = grown(case, 0).function(functional)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend="aot_eager")
    for by in range(3):
        tensors = grown(case, by).tensors(device).values()
        with torch.compiler.set_stance("fail_on_recompile" if by else "default"):
            actual = output_and_gradients(compiled, tensors)
        assert_same(actual, output_and_gradients(function, tensors))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_inductor(layout, device):
    def pipeline(image, theta):
        grid = functional.affine_grid(theta, (6, 7))
        sampled = functional.grid_sample(functional.resize(image, (8, 9)), grid)
        return functional.splat(functional.warp(sampled, theta), grid, (5, 4))

    image = torch.randn(2, 3, 12, 14, device=device).contiguous(memory_format=layout)
    tensors = [image, torch.randn(2, 2, 3, device=device)]
    # Trying out the processor's vector instructions would take longer than compiling.
    compiled = torch.compile(pipeline, fullgraph=True, options={"cpp.vec_isa_ok": False})
    actual = output_and_gradients(compiled, tensors)
    assert_same(actual, output_and_gradients(pipeline, tensors), 1e-4)


@pytest.mark.parametrize("transform", ["jvp", "grad", "vmap"])
@over(BASICS + ANTIALIASED_BASICS[:1])
def test_torch_func_inside_compile(case, transform, device):
    function, tensors = case.function(functional), tuple(case.tensors(device).values())
    transformed = {
        "jvp": lambda *t: torch.func.jvp(function, t, tuple(x.cos() for x in t)),
        "grad": torch.func.grad(lambda *t: function(*t).sin().sum(), len(tensors) - 1),
        "vmap": lambda *t: torch.func.vmap(function)(*(torch.stack([x, x / 2]) for x in t)),
    }[transform]
    compiled = torch.compile(transformed, fullgraph=True, backend="aot_eager")
    assert_same(compiled(*tensors), transformed(*tensors))


@pytest.mark.parametrize("strict", [False, True])
@over(BASICS + ANTIALIASED_BASICS[1:])
def test_export_with_dynamic_batch(case, strict, device):
    function, example = grown(case, 0).function(functional), grown(case, 0).tensors(device)
    batch = torch.export.Dim("batch", min=2)
    shapes = (tuple({0: batch} for _ in example),)
    program = torch.export.export(
        Call(function), tuple(example.values()), dynamic_shapes=shapes, strict=strict
    )
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    tensors = [tensor[:3] for tensor in example.values()]
    actual = output_and_gradients(torch.export.load(file).module(), tensors)
    assert_same(actual, output_and_gradients(function, tensors))


class Elsewhere(torch.Tensor):
    """Stands in for a tensor on a device that has no kernels."""

    is_cpu = False


@over(CONTRACT)
def test_other_devices_run_the_reference(case):
    function, tensors = case.function(functional), case.tensors().values()
    with Recorder() as recorder:
        output = function(*(tensor.as_subclass(Elsewhere) for tensor in tensors))
    assert {operator.name() for operator, _ in recorder.stnkit_calls} <= {"stnkit::order_limit"}
    assert_same(output.as_subclass(torch.Tensor), function(*tensors))


@over(ANTIALIASED_BASICS)
def test_other_devices_give_a_second_derivative_of_antialiasing_and_refuse_a_third(case):
    image, coordinates = case.tensors().values()

    def derivative(order, differentiate, image):
        def along(step):
            return case.function(functional)(image, coordinates * (1 + step)).sum()

        for _ in range(order):
            along = differentiate(along)
        return along(torch.zeros((), dtype=torch.float64)).as_subclass(torch.Tensor)

    elsewhere = image.as_subclass(Elsewhere)
    for differentiate in (torch.func.grad, torch.func.jacfwd):
        assert_same(derivative(2, differentiate, elsewhere), derivative(2, differentiate, image))
        with pytest.raises(NotImplementedError, match="second order"):
            derivative(3, differentiate, elsewhere)


@over(CONTRACT)
def test_the_reference_puts_no_float64_on_the_device(case):
    case = case.but(dtype=torch.float16)
    function, tensors = case.function(reference, "meta"), case.tensors("meta").values()
    with Recorder() as recorder:
        output_and_gradients(function, tensors)
    assert ("meta", torch.float64) not in recorder.result_kinds


@over(BASICS)
def test_no_call_into_torchs_own_samplers(case, device):
    for library in (functional, reference):
        with Recorder() as recorder:
            output_and_gradients(case.function(library), case.tensors(device).values())
        banned = ("grid_sampler", "affine_grid_generator", "upsample", "avg_pool")
        assert not [name for name in recorder.names if any(word in name for word in banned)]
