from functools import partial

import pytest
import torch
import torchvision
from torch import nn

import stnkit
from stnkit.models import (
    Backbone,
    ConvNet,
    FullyConnected,
    HeatMapCentroid,
    PerPosition,
    TransformerNet,
)
from stnkit.models.backbones import skip_pretrained
from stnkit.nn import find_views
from tests.nn.test_arrangements import blobs, fit

LINEAR = partial(FullyConnected, hidden=[])
CONVOLUTIONAL = partial(ConvNet, channels=[4], kernel_sizes=[3], hidden=[5])
PARALLEL = partial(stnkit.ParallelTransformer, heads=3)
SMALL = "shufflenet_v2_x0_5"


def net(localizer=LINEAR, classifier=LINEAR, **options):
    return TransformerNet((2, 12, 16), 7, localizer, stnkit.Affine(), classifier, **options)


def test_a_sequence_has_the_label_of_each_crop_on_its_last_axis():
    model, images = net(arrangement=PARALLEL, sequence=True, pool=2), torch.rand(4, 2, 12, 16)
    nn.init.normal_(model.transformer.localizer[-1][-1].weight, std=0.01)
    each = [model.classifier(model.pool(view.output)) for view in find_views(model, images)]
    torch.testing.assert_close(model(images), torch.stack(each, -1))
    assert PerPosition((2, 12, 16), 7, 3, LINEAR)(images).shape == (4, 7, 3)


def test_separate_localizers_all_start_at_the_identity_and_all_learn():
    model = net(arrangement=PARALLEL, separate_localizers=True, localizer_size=0.5)
    images = torch.rand(4, 2, 12, 16)
    assert all(torch.equal(view.output, images) for view in find_views(model, images))
    model(images).square().sum().backward()
    weights = [p for p in model.transformer.parameters() if p.ndim == 2]
    assert [tuple(weight.shape) for weight in weights] == [(6, 2 * 6 * 8)] * 3
    assert all(weight.grad.any() for weight in weights)


def test_a_localizer_on_shared_layers_reads_features_and_the_image_is_warped():
    model, images = net(classifier=CONVOLUTIONAL, shared_layers=3), torch.rand(4, 2, 12, 16)
    head = model.transformer.localizer[-1][-1]
    assert head.in_features == 4 * 5 * 7
    nn.init.normal_(head.weight, std=0.01)
    (view,) = find_views(model, images)
    assert view.input is images
    view.transform.matrix.sum().backward()
    assert model.classifier[0].weight.grad.any()


@pytest.mark.parametrize("shape", [(1, 11, 14), (1, 9, 11, 10)])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("padding", [False, True])
def test_a_conv_net_knows_its_own_sizes(shape, ceil_mode, padding):
    options = {"pools": [2, 1], "strides": [1, 2], "ceil_mode": ceil_mode, "padding": padding}
    network = ConvNet(shape, 3, [2, 2], [3, 2], [4], batch_norm=True, dropout=0.1, **options)
    assert network(torch.rand(2, *shape)).shape == (2, 3)


@pytest.mark.parametrize("name", [SMALL, "squeezenet1_1"])
def test_a_backbone_localizer_starts_at_the_identity_and_can_leave_it(name):
    model = net(partial(Backbone, name=name), localizer_size=[32, 32])
    images = torch.rand(2, 2, 12, 16)
    assert torch.equal(model.transformer(images), images)
    model(images).square().sum().backward()
    assert list(model.transformer.parameters())[-1].grad.all()


@pytest.mark.parametrize("source", ["file", "cache"])
def test_pretrained_weights_give_torchvisions_features(tmp_path, monkeypatch, source):
    published = torchvision.models.get_model(SMALL).eval()
    path = tmp_path / "hub/checkpoints/shufflenetv2_x0.5-f707e7126e.pth"
    path.parent.mkdir(parents=True)
    torch.save(published.state_dict(), path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    published.fc = nn.Identity()
    grey = torch.rand(2, 1, 32, 32)
    statistics = torchvision.models.get_model_weights(SMALL).DEFAULT.transforms()
    colour = torchvision.transforms.Normalize(statistics.mean, statistics.std)(
        grey.repeat(1, 3, 1, 1)
    )
    for channels in (1, 3, 6):
        model = Backbone((channels, 32, 32), 5, SMALL, str(path) if source == "file" else "DEFAULT")
        assert model.network.fc.out_features == 5
        model.network.fc = nn.Identity()
        features = model.eval()(grey.repeat(1, channels, 1, 1))
        torch.testing.assert_close(features, published(colour), rtol=1e-3, atol=1e-9)


def test_a_backbone_rebuilds_without_its_weights_file(tmp_path):
    with skip_pretrained():
        Backbone((3, 32, 32), 5, SMALL, str(tmp_path / "gone.pth"))
    with pytest.raises(ValueError, match=r"one of IMAGENET1K_V1, DEFAULT, or a file, got .*gone"):
        Backbone((3, 32, 32), 5, SMALL, str(tmp_path / "gone.pth"))


def test_wrong_settings_are_named(tmp_path):
    torch.save({"weight": torch.zeros(1)}, tmp_path / "other.pth")
    (tmp_path / "text.pth").write_text("hello")
    for build, message in [
        (lambda: Backbone((3, 32, 32), 5, "resnet-18"), "such as resnet18"),
        (lambda: Backbone((3, 32, 32), 5, SMALL, tmp_path / "other.pth"), "do not fit"),
        (lambda: Backbone((3, 32, 32), 5, SMALL, tmp_path / "text.pth"), "text.pth is damaged"),
        (lambda: net(separate_localizers=True), "needs parallel heads"),
        (lambda: net(shared_layers=9), "shared_layers needs a classifier"),
        (lambda: net(size=2.0), "size, as a fraction"),
        (lambda: net(pool=13), "pool must be at most"),
    ]:
        with pytest.raises(ValueError, match=message):
            build()


def test_a_centroid_starts_at_the_centre_and_learns_to_find_a_blob():
    localizer = HeatMapCentroid((1, 10, 10), 2, [4, 4])
    transformer = stnkit.SpatialTransformer(localizer, stnkit.Translation(), (10, 10))
    transformer.start_at_identity()
    positions = torch.rand(50, 1, 2) - 0.5
    assert localizer(blobs(positions)).abs().max() < 1e-6
    centred = blobs(torch.zeros(1, 1, 2))
    fit(
        transformer,
        lambda: (transformer(blobs(torch.rand(8, 1, 2) - 0.5)) - centred).square().mean(),
        60,
        0.02,
    )
    assert (localizer(blobs(positions)) - positions[:, 0]).abs().mean() < 0.05
