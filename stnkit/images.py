"""Image files as people have them, to and from float tensors of (C, H, W) with values in [0, 1]."""

import contextlib
import os
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from stnkit.functional import resize

# Pillow also knows formats that it opens by running other programs, whatever a file's extension.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF", "JPEG2000")
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif", ".jp2"),
    # Unreadable, but photographs: they must be reported, and not passed over like text files.
    *(".heic", ".heif"),
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
# A JPEG is decoded at down to an eighth of its size, while that leaves this much over the target.
_DECODING_MARGIN = 3


class ImageError(OSError):
    """An image cannot be used. The message names its file."""


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter, and other systems together with it."""
    return unicodedata.normalize("NFC", name)


def find_images(folder: str | Path, extensions: tuple[str, ...] = EXTENSIONS) -> list[str]:
    """Return the sorted relative paths of the images under `folder`, but for hidden ones."""
    files = _walk(os.fspath(folder), "", frozenset())
    return sorted(file for file in files if file.lower().endswith(extensions))


def _walk(folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link that leads back up.
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_hidden(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            else:
                yield prefix + entry.name


def read_image(path: str | Path, channels: int = 3, size: Sequence[int] | None = None) -> Tensor:
    """Return the picture that a viewer shows: upright, and white where it is transparent.

    Args:
        path: An image file of up to `PIL.Image.MAX_IMAGE_PIXELS` pixels.
        channels: 1 for grey or 3 for RGB.
        size: (H, W) to stretch the whole image to, with antialiasing.
    """
    with open_image(path, size) as image:
        return to_tensor(image, channels, size)


@contextlib.contextmanager
def open_image(path: str | Path, size: Sequence[int] | None = None) -> Iterator[Image.Image]:
    """Give the upright image, perhaps shrunk towards `size`. Any failure names the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            # Given a name, Pillow maps the file, and scrambles a rotated uncompressed TIFF.
            with open(path, "rb") as file, Image.open(file, formats=_FORMATS) as image:
                if size is not None:
                    side = _DECODING_MARGIN * max(size)
                    image.draft(None, (side, side))
                # Turning writes the tags out again, and fails on those that a camera mistyped.
                tags = image.getexif()
                for tag in set(tags) - {ExifTags.Base.Orientation}:
                    del tags[tag]
                ImageOps.exif_transpose(image, in_place=True)
                yield image
    except (Image.DecompressionBombWarning, Image.DecompressionBombError) as error:
        raise ImageError(
            f"{path} is too large: the limit is {Image.MAX_IMAGE_PIXELS:,} pixels"
        ) from error
    except Image.UnidentifiedImageError as error:
        raise ImageError(
            f"{path} is damaged, or is in none of the formats {', '.join(_FORMATS)}"
        ) from error
    # Pillow's decoders report damage through any of these.
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        raise ImageError(f"{path} cannot be read as an image: {error}") from error


def to_tensor(image: Image.Image, channels: int, size: Sequence[int] | None = None) -> Tensor:
    """Return a decoded image as `read_image` would."""
    if channels not in (1, 3):
        raise ValueError(f"an image has 1 or 3 channels, and {channels} were asked for")
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        # Pillow's own conversion would clip these at 255.
        levels = np.dstack([np.asarray(image, np.float32) / 257] * channels)
    elif image.mode in ("I", "F"):
        raise ValueError("its pixels are signed or 32-bit, so no value is known to be white")
    else:
        if image.has_transparency_data:
            paper = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(paper, image.convert("RGBA"))
        mode = "L" if channels == 1 else "RGB"
        levels = np.asarray(image if image.mode == mode else image.convert(mode), np.float32)
    pixels = torch.from_numpy(np.atleast_3d(levels)).movedim(2, 0)
    return fit(pixels, size) / 255


def fit(image: Tensor, size: Sequence[int] | None) -> Tensor:
    return image if size is None or image.shape[1:] == tuple(size) else resize(image, size)


def write_image(image: Tensor, path: str | Path) -> None:
    """Save (1 or 3, H, W) values from 0 to 1 with 8 bits each."""
    write_images(image[None], [path])


def write_images(images: Tensor, paths: Sequence[str | Path]) -> None:
    """Save each of a batch as `write_image` would."""
    levels = np.rint(np.nan_to_num(images.float().numpy(force=True)).clip(0, 1) * 255)
    pixels = np.moveaxis(levels, 1, 3).astype(np.uint8, order="C")
    for array, path in zip(pixels[..., 0] if images.shape[1] == 1 else pixels, paths, strict=True):
        Image.fromarray(array).save(path, compress_level=1)
