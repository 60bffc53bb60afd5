"""Scans reach the working grid, and results return from it, in the right place."""

import gzip
import itertools
import math

import numpy as np
import pytest
import torch
from phantoms import nibabel, phantom, places, save, stored_as
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import stnkit
from stnkit.images import ImageError
from stnkit.nn.transforms import folded_percent
from stnkit.registration import measures
from stnkit.registration.placement import Placement, upright_size
from stnkit.registration.scans import read_scan

SIZE = (10, 16, 20)
CPU = torch.device("cpu")
TILT = Rotation.from_rotvec([0.2, -0.1, 0.3]).as_matrix()


@pytest.fixture
def scan(tmp_path):
    numbers = itertools.count()

    def write_and_read(image, extension=".nii", labels=False):
        return read_scan(save(image, tmp_path / f"{next(numbers)}{extension}"), labels)

    return write_and_read


def in_metres(image):
    image = nibabel.Nifti1Image(image.dataobj, np.diag([1e-3] * 3 + [1]) @ image.affine)
    image.header.set_xyzt_units("meter")
    return image


def with_qform_only(image):
    affine, image = image.affine, nibabel.Nifti1Image(image.dataobj, None)
    image.set_qform(affine, code=1)
    return image


VARIANTS = {
    **{
        codes: lambda image, codes=codes: stored_as(image, codes) for codes in ("LPS", "ASL", "IRP")
    },
    "metres": in_metres,
    "qform": with_qform_only,
    "scaled integers": lambda image: nibabel.Nifti1Image(image.dataobj, image.affine, dtype="i2"),
    "big-endian": lambda image: nibabel.Nifti1Image(
        image.dataobj, image.affine, nibabel.Nifti1Header(endianness=">")
    ),
    "one time point": lambda image: nibabel.Nifti1Image(image.dataobj[..., None], image.affine),
    "NIfTI-2": lambda image: nibabel.Nifti2Image(image.dataobj, image.affine),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("changed", [0, 1])
def test_how_a_volume_is_stored_changes_nothing(scan, variant, changed):
    images = [phantom(shift=(2, 0, 1)), phantom()]
    expected = Placement(*map(scan, images)).pair(SIZE)
    images[changed] = VARIANTS[variant](images[changed])
    moving, fixed = (scan(image, ".NII.GZ") for image in images)
    torch.testing.assert_close(Placement(moving, fixed).pair(SIZE), expected, rtol=0, atol=1e-4)
    assert upright_size(fixed) == SIZE
    assert expected.extents.tolist() == [40, 40, 40]


def test_a_tilted_volume_of_another_spacing_lands_on_the_same_anatomy(scan):
    options = {"shape": (40, 30, 50), "spacing": (1.2, 1.7, 1), "turn": TILT}
    moving, fixed = (scan(phantom(**given)) for given in (options, {}))
    labels = tuple(scan(phantom(labels=True, **given), labels=True) for given in (options, {}))
    pair = Placement(moving, fixed).pair(SIZE, labels)
    # The finer volume is filtered and the other is not, so compare places and not values.
    first, second = (ndimage.center_of_mass(image.numpy()) for image in pair.images)
    assert first == pytest.approx(second, abs=0.05)
    assert pair.images.flatten(1).corrcoef()[0, 1] > 0.995
    assert measures.dice(*pair.labels.chunk(2)) > 0.88


def test_detail_finer_than_the_working_grid_does_not_alias(scan):
    stripes = scan(nibabel.Nifti1Image(np.indices((63, 8, 8))[0].astype("f4") % 2, np.eye(4)))
    assert Placement(stripes, stripes).pair((8, 8, 8)).images.std() < 0.01


@pytest.mark.parametrize("start", ["headers", "centres"])
def test_the_saved_field_takes_the_moving_volume_to_the_saved_warp(scan, tmp_path, start):
    moving = stored_as(phantom((30, 24, 20), (1.5, 2, 2.5), turn=TILT.T), "PIL")
    moving = nibabel.Nifti1Image(moving.dataobj, moving.affine + np.eye(4, k=3) * 3)
    fixed = stored_as(phantom(turn=TILT), "SLA")
    fixed.set_qform(fixed.affine, code=1)
    fixed.set_sform(fixed.affine, code=4)
    placement = Placement(scan(moving), scan(fixed), start)
    transform = stnkit.Dense(3, 3)(0.1 * torch.randn(1, 81, generator=torch.manual_seed(0)))
    positions = placement.locate(transform, CPU)
    placement.fixed.write(placement.warped(positions), placement.moving, tmp_path / "warped.nii")
    placement.fixed.write_field(placement.displacements(positions), tmp_path / "field.nii")

    warped, field = (nibabel.load(tmp_path / name) for name in ("warped.nii", "field.nii"))
    assert field.shape == (*fixed.shape, 1, 3) and field.header.get_intent()[0] == "vector"
    for result in (warped, field):
        np.testing.assert_allclose(result.affine, fixed.affine, atol=1e-5)
        assert (result.header["qform_code"], result.header["sform_code"]) == (1, 4)
        assert result.header.get_zooms()[:3] == fixed.header.get_zooms()
    read_at = places(fixed.shape, fixed.affine) + field.get_fdata()[:, :, :, 0] * [-1, -1, 1]
    voxels = nibabel.affines.apply_affine(np.linalg.inv(moving.affine), read_at)
    expected = ndimage.map_coordinates(
        moving.get_fdata(), np.moveaxis(voxels, -1, 0), order=1, cval=math.nan
    )
    inside = ~np.isnan(expected)
    assert inside.mean() > 0.6
    np.testing.assert_allclose(warped.get_fdata()[inside], expected[inside], atol=0.02)


def test_a_coronal_slice_is_registered_in_its_plane(scan, tmp_path):
    image = phantom((20, 1, 10))
    placement = Placement(scan(stored_as(image, "ILA")), scan(image))
    pair = placement.pair((10, 20))
    torch.testing.assert_close(*pair.images, rtol=0, atol=1e-5)
    positions = placement.locate(stnkit.Translation()(torch.tensor([[0.1, 0.2]])), CPU)
    placement.fixed.write_field(placement.displacements(positions), tmp_path / "field.nii")
    field = nibabel.load(tmp_path / "field.nii").get_fdata()
    np.testing.assert_allclose(field, np.broadcast_to([-2, 4], (20, 1, 10, 1, 2)), atol=1e-5)


def test_volumes_far_apart_are_refused_or_centred(scan):
    image = phantom()
    far = scan(nibabel.Nifti1Image(image.dataobj, image.affine + np.eye(4, k=3) * 500))
    with pytest.raises(ImageError, match=r"hardly overlap.*start=centres"):
        Placement(far, scan(image))
    images = Placement(far, scan(image), "centres").pair(SIZE).images
    torch.testing.assert_close(*images, rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", ["grey", "16-bit", "palette", "colour"])
def test_picture_labels_are_saved_as_they_came(tmp_path, kind):
    values = np.arange(12, dtype=np.uint8).reshape(3, 4)
    image = Image.fromarray(
        {
            "16-bit": values * np.uint16(999),
            "colour": np.dstack([values, 255 - values, values]),
        }.get(kind, values)
    )
    if kind == "palette":
        image.putpalette([255, 0, 0] * 12)
    image.save(tmp_path / "in.png")
    labels = read_scan(tmp_path / "in.png", labels=True)
    assert len(labels.values.unique()) == 12
    labels.write(labels.values, labels, tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as out:
        assert (out.mode, out.tobytes()) == (image.mode, image.tobytes())
        assert out.getpalette() == image.getpalette()


def test_bad_volumes_are_named(tmp_path, scan):
    whole = phantom().to_bytes()
    huge = nibabel.Nifti1Header()
    huge.set_data_shape((2000, 2000, 2000))
    for name, contents, message in [
        ("text.nii", b"hello", "text.nii cannot be read"),
        ("cut.nii", whole[:2000], "cut.nii cannot be read"),
        ("cut.nii.gz", gzip.compress(whole)[:2000], "cut.nii.gz cannot be read"),
        ("huge.nii", huge.binaryblock + bytes(100), r"huge.nii .* limit is 2\^30 voxels"),
    ]:
        (tmp_path / name).write_bytes(contents)
        with pytest.raises(ImageError, match=message):
            read_scan(tmp_path / name)
    for values, labels, message in [
        (np.zeros((4, 4, 4, 3)), False, "must hold one volume"),
        (np.full((4, 4, 4), np.inf), False, "infinite voxels"),
        (np.zeros((4, 4, 4), np.complex64), False, "must be real numbers"),
        (np.full((4, 4, 4), 0.5), True, "labels must be whole numbers"),
    ]:
        with pytest.raises(ImageError, match=message):
            scan(nibabel.Nifti1Image(values, np.eye(4)), labels=labels)


@pytest.mark.parametrize("size", [(7, 9), (6, 7, 8)])
def test_local_correlation_is_that_of_each_window(device, size):
    first, second = torch.rand(2, 1, 1, *size, dtype=torch.float64, device=device)
    expected = []
    for centre in itertools.product(*map(range, size)):
        window = (0, 0, *[slice(max(0, at - 2), at + 3) for at in centre])
        both = torch.stack([first[window].flatten(), second[window].flatten()])
        expected.append(both.corrcoef()[0, 1].item() ** 2)
    found = measures.local_correlation(first, 3 - 2 * second, 5)
    assert found.item() == pytest.approx(np.mean(expected), rel=1e-3)
    assert torch.autograd.gradcheck(
        measures.local_correlation, (first.requires_grad_(), second, 5), fast_mode=True
    )


def test_roughness_is_in_millimetres_per_millimetre():
    slopes, extents = torch.tensor([[0.1, 0.3], [-0.2, 0.0]]), torch.tensor([[10.0, 70]])
    centres = stnkit.functional.affine_grid(torch.eye(2, 3)[None], (5, 12))
    field = (centres * extents) @ slopes.T / extents
    torch.testing.assert_close(measures.roughness(field, extents), slopes.square().mean()[None])


def test_dice_and_folding(device):
    wanted = torch.tensor([[0, 7, 7, 7, 900, 900], [0] * 6], device=device)
    found = torch.tensor([[7, 7, 7, 3, 0, 0], [1] * 6], device=device)
    assert measures.dice(found, wanted).tolist() == pytest.approx([1 / 3, math.nan], nan_ok=True)
    field = torch.zeros(1, 2, 5, 5, device=device)
    field[:, 0, :, 2] = 0.5
    assert folded_percent(stnkit.Dense(5)(field), (5, 5)).tolist() == [25]


def test_neither_a_hot_voxel_nor_a_masked_one_changes_the_rest(scan):
    clean = phantom()
    values = clean.get_fdata() + 1000
    values[0, 0, :2] = 1e9, np.nan
    images = (
        Placement(scan(nibabel.Nifti1Image(values, clean.affine)), scan(clean)).pair(SIZE).images
    )
    torch.testing.assert_close(*images[:, 2:], rtol=0, atol=0.03)
