"""Pictures and NIfTI volumes as tensors that know their place in the world, and back."""

import math
import os
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from stnkit.images import (
    EXTENSIONS,
    ImageError,
    composed,
    find_images,
    open_image,
    to_tensor,
    write_image,
)

_NIFTI_EXTENSIONS = (".nii", ".nii.gz")
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_MOST_VOXELS = 2**30


class Scan(ABC):
    """One image or volume.

    Attributes:
        values: (C, *size): float32 intensities, or int32 labels.
        world_from_pixel: (D+1, D+1), from pixel positions ordered x, y, z, which is the reverse
            of the axes of `values`, to millimetres or, for a picture, to the same pixels.
    """

    values: Tensor
    world_from_pixel: np.ndarray
    image_extension: str
    field_extension: str

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.values.shape[1:])

    @abstractmethod
    def write(self, values: Tensor, source: "Scan", path: Path) -> None:
        """Save `values`, which came from `source`, in the place of this scan."""

    @abstractmethod
    def write_field(self, displacements: Tensor, path: Path) -> None:
        """Save (*size, D) vectors of the world's, one for each pixel of this scan."""


class Picture(Scan):
    image_extension = ".png"
    field_extension = ".npy"

    def __init__(self, path: Path, labels: bool = False) -> None:
        super().__init__(path)
        self.world_from_pixel = np.eye(3)
        with open_image(path) as image:
            self.mode = image.mode
            self.palette = image.getpalette() if image.mode == "P" else None
            if labels:
                self.values = torch.from_numpy(_picture_labels(image))[None]
            else:
                self.values = to_tensor(image, 1 if Image.getmodebase(image.mode) == "L" else 3)

    def write(self, values: Tensor, source: Scan, path: Path) -> None:
        assert isinstance(source, Picture)
        plane = values[0].numpy(force=True)
        if source.mode.startswith("I"):
            levels = np.rint(plane * 65535) if values.is_floating_point() else plane
            Image.fromarray(levels.astype(np.uint16)).save(path)
        elif values.is_floating_point():
            write_image(values, path)
        elif source.mode in ("1", "L", "P"):
            image = Image.fromarray(plane.astype(np.uint8))
            if source.palette:
                image.putpalette(source.palette)
            image.save(path)
        else:
            Image.fromarray((plane[..., None] >> [16, 8, 0]).astype(np.uint8)).save(path)

    def write_field(self, displacements: Tensor, path: Path) -> None:
        np.save(path, displacements.numpy(force=True))


def _picture_labels(image: Image.Image) -> np.ndarray:
    """A grey level, a palette's index or a colour is a label."""
    if image.format == "JPEG" or image.mode in ("F", "I"):
        raise ValueError("labels must be lossless, with up to 16 bits or a colour each, as in PNG")
    if image.mode in ("1", "L", "P") or image.mode.startswith("I;16"):
        return np.asarray(image).astype(np.int32)
    return (np.asarray(image.convert("RGB")) @ [1 << 16, 1 << 8, 1]).astype(np.int32)


class Nifti(Scan):
    """A volume or, if one of its axes has a length of 1, a slice."""

    image_extension = field_extension = ".nii.gz"

    def __init__(self, path: Path, labels: bool = False) -> None:
        super().__init__(path)
        try:
            import nibabel
        except ImportError as error:
            raise ImageError(f"{path} needs nibabel: pip install 'stnkit[nifti]'") from error
        damage = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
        try:
            image: Any = nibabel.load(path, mmap=False)
            self.shape = (*image.shape, 1, 1)[:3]
            axes = [axis for axis, length in enumerate(self.shape) if length > 1]
            if len(axes) < 2 or math.prod(image.shape[3:]) != 1:
                raise ValueError(
                    f"it must hold one volume or slice, and its shape is {image.shape}"
                )
            if math.prod(self.shape) > _MOST_VOXELS:
                raise ValueError(f"the limit is 2^30 voxels, and its shape is {image.shape}")
            self.world_from_pixel, self.world_axes = _place(image, axes)
            self.values = torch.from_numpy(_voxels(image, labels).squeeze().T)[None]
        except (*damage, OSError, ValueError, EOFError, zlib.error) as error:
            raise ImageError(f"{path} cannot be read as NIfTI: {error}") from error
        self._kind, self._header = type(image), image.header

    def write(self, values: Tensor, source: Scan, path: Path) -> None:
        intent = "none" if values.is_floating_point() else "label"
        self._save(values[0].numpy(force=True).T.reshape(self.shape, order="F"), intent, path)

    def write_field(self, displacements: Tensor, path: Path) -> None:
        """As ITK and ANTs do: the vectors lie on the fifth axis, and point left, back and up."""
        signs = np.array([-1, -1, 1], np.float32)[self.world_axes]
        vectors = (displacements.numpy(force=True) * signs).T
        self._save(np.moveaxis(vectors, 0, -1).reshape(*self.shape, 1, -1), "vector", path)

    def _save(self, array: np.ndarray, intent: str, path: Path) -> None:
        header = self._header.copy()
        header.set_data_dtype(array.dtype)
        header.set_intent(intent)
        header["cal_min"] = header["cal_max"] = 0  # The display range of other values.
        self._kind(array, header.get_best_affine(), header).to_filename(path)


def _place(image: Any, axes: list[int]) -> tuple[np.ndarray, list[int]]:
    """Return `world_from_pixel`, and which of the world's axes its rows are."""
    affine = image.affine[:3] * _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    columns = affine[:, axes]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(columns) < len(axes):
        raise ValueError(f"its header places it nowhere, with the affine {affine.tolist()}")
    rows = [0, 1, 2]
    if len(axes) == 2:
        # A slice lies in the plane of the world that it is closest to, and keeps its spacing.
        del rows[np.abs(np.cross(*columns.T)).argmax()]
        columns = columns * np.linalg.norm(columns, axis=0) / np.linalg.norm(columns[rows], axis=0)
    matrix = np.eye(len(axes) + 1)
    matrix[:-1] = np.column_stack([columns, affine[:, 3]])[rows]
    return matrix, rows


def _voxels(image: Any, labels: bool) -> np.ndarray:
    if image.get_data_dtype().kind not in "iuf":
        raise ValueError(f"its voxels must be real numbers, and are {image.get_data_dtype()}")
    voxels = np.asarray(image.dataobj, dtype=None if labels else np.float32)
    if voxels.dtype.kind == "f" and not np.isfinite(voxels).all():
        if np.isinf(voxels).any():
            raise ValueError("it has infinite voxels")
        voxels = np.nan_to_num(voxels)  # Several tools mark what is outside their mask with NaN.
    if not labels:
        return voxels
    # Whole numbers that were saved with a scale factor come back a little off.
    whole = (
        np.rint(voxels).astype(np.int32) if voxels.dtype.kind == "f" else voxels.astype(np.int32)
    )
    if np.abs(whole - voxels).max() > 0.05:
        raise ValueError("labels must be whole numbers below 2^31")
    return whole


def is_nifti(path: str | Path) -> bool:
    return os.fspath(path).lower().endswith(_NIFTI_EXTENSIONS)


def read_scan(path: Path, labels: bool = False) -> Scan:
    return (Nifti if is_nifti(path) else Picture)(path, labels)


def scan_name(file: str) -> str:
    """A file's path without its extension, by which images and labels are matched."""
    name = os.path.splitext(file[:-3] if is_nifti(file) and file[-3:].lower() == ".gz" else file)[0]
    return composed(name)


def find_scans(folder: Path) -> dict[str, Path]:
    """Return the volumes under `folder` by name or, if there are none, the pictures."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    found: dict[str, Path] = {}
    for file in find_images(folder, _NIFTI_EXTENSIONS) or find_images(folder, EXTENSIONS):
        if (other := found.setdefault(scan_name(file), folder / file)) != folder / file:
            raise ImageError(f"{other} and {folder / file} have the same name. Remove one")
    if not found:
        raise FileNotFoundError(f"{folder} holds no images and no NIfTI volumes")
    return dict(sorted(found.items()))
