"""Transformers can be captured, traced and exported."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import stnkit
from tests.nn.families import SIZES, every, make
from tests.nn.test_arrangements import ARRANGEMENTS, arranged

every_arrangement = pytest.mark.parametrize("kind", ["parallel", "inverse_compositional"])


def moved_off_identity(kind, name, rank, **options):
    family, shape = make(name, rank, max_shift=1), (2, *SIZES[rank])
    transformer = arranged(
        ARRANGEMENTS.get(kind, stnkit.SpatialTransformer), family, shape, **options
    )
    for parameter in transformer.parameters():
        nn.init.normal_(parameter, std=0.005)
    return transformer, torch.rand(3, *shape)


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert not any(tensor.is_cpu and tensor.ndim for tensor in tensors), operator
        return operator(*args, **(kwargs or {}))


@every([2])
@every_arrangement
def test_a_step_reads_no_value_and_copies_nothing_from_the_host(kind, name, rank):
    transformer, images = (item.to("meta") for item in moved_off_identity(kind, name, rank))
    with NoHostTensors():
        transformer(images).sum().backward()
    assert all(parameter.grad is not None for parameter in transformer.parameters())


@every([2, 3])
@pytest.mark.parametrize("kind", ARRANGEMENTS)
def test_a_cuda_graph_replays_a_step(cuda, kind, name, rank):
    transformer, images = (item.to(cuda) for item in moved_off_identity(kind, name, rank))

    def step():
        output = transformer(images)
        return output.detach(), torch.autograd.grad(
            output.square().sum(), [*transformer.parameters()]
        )

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        replayed = step()
    images.uniform_()
    graph.replay()
    torch.testing.assert_close(replayed, step(), rtol=1e-3, atol=1e-3)


@every([2])
def test_it_compiles_whole(name, rank):
    transformer, images = moved_off_identity("parallel", name, rank)
    torch.compiler.reset()
    compiled = torch.compile(transformer, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(images), transformer(images))


def test_it_exports_to_onnx_for_any_batch():
    pytest.importorskip("onnxruntime")
    transformer, images = moved_off_identity("parallel", "thin_plate", 2, antialias=False)
    program = torch.onnx.export(
        transformer.eval(), (images,), dynamic_shapes=[{0: "batch"}], verbose=False
    )
    images = torch.rand(5, *images.shape[1:])
    torch.testing.assert_close(program(images)[0], transformer(images), rtol=0, atol=1e-4)
