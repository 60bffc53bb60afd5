"""NIfTI files of one analytic object, so that any sampling of it has a known right answer."""

import numpy as np
import pytest

nibabel = pytest.importorskip("nibabel")

_BLOBS = np.array([[-7.0, 4, 3], [8, -5, -4], [3, 9, -6], [-4, -9, 5]])
ORIGIN = np.array([30.0, -80, 12])


def places(shape, affine):
    """The world position of each voxel: (*shape, 3)."""
    return nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


def phantom(shape=(20, 16, 10), spacing=(2, 2.5, 4), shift=(0, 0, 0), turn=None, labels=False):
    """Four blobs about `ORIGIN + shift`, in a field of view about `ORIGIN`."""
    linear = (np.eye(3) if turn is None else turn) * spacing
    affine = nibabel.affines.from_matvec(linear, ORIGIN - linear @ (np.array(shape) - 1) / 2)
    offsets = places(shape, affine)[..., None, :] - (ORIGIN + shift + _BLOBS)
    blobs = np.exp(-np.square(offsets).sum(-1) / 50)
    if labels:
        names = np.array([2, 41, 1002, 70000], np.int32)
        values = np.where(blobs.max(-1) > 0.4, names[blobs.argmax(-1)], 0).astype(np.int32)
    else:
        values = (blobs @ [900, 700, 1000, 800] - 1000).astype(np.float32)
    return nibabel.Nifti1Image(values, affine)


def stored_as(image, codes):
    """The same volume, with its axes in another order and direction."""
    orientations = nibabel.orientations
    start, end = orientations.io_orientation(image.affine), orientations.axcodes2ornt(codes)
    return image.as_reoriented(orientations.ornt_transform(start, end))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path
