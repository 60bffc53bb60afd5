"""`theta_from_pixels` and `theta_to_pixels` speak OpenCV's matrices."""

import numpy as np
import pytest
import torch

from stnkit.functional import theta_from_pixels, theta_to_pixels, warp

from .checks import assert_same, leaves

alignments = pytest.mark.parametrize("align_corners", [False, True])


@alignments
@pytest.mark.parametrize("projective", [False, True])
def test_warp_agrees_with_opencv(projective, align_corners, device):
    cv2 = pytest.importorskip("cv2")
    # Ramps, on which OpenCV's rounding of positions to 1/32 pixel is all the error there is.
    image = np.stack(np.meshgrid(np.arange(60), np.arange(40)), -1).astype(np.float32)
    matrix, function = cv2.getRotationMatrix2D((25, 15), 30, 1.2), cv2.warpAffine
    if projective:
        matrix, function = np.vstack([matrix, [2e-3, -1e-3, 1]]), cv2.warpPerspective
    expected = function(image, matrix, (45, 35), borderMode=cv2.BORDER_REPLICATE)

    theta = theta_from_pixels(
        torch.from_numpy(matrix).to(device), (40, 60), (35, 45), align_corners
    )
    planes = torch.from_numpy(image).to(device).movedim(-1, 0)
    actual = warp(planes, theta, (35, 45), "bilinear", "border", align_corners)
    assert np.abs(actual.movedim(0, -1).cpu().numpy() - expected).max() < 1 / 32


@alignments
@pytest.mark.parametrize("projective", [False, True])
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_round_trip(rank, projective, align_corners, device):
    identity = torch.eye(rank + projective, rank + 1, dtype=torch.float64, device=device)
    theta = identity + 0.1 * torch.randn(3, *identity.shape, device=device)
    sizes = ((9, 20, 31)[:rank], (17, 5, 8)[:rank], align_corners)
    assert_same(theta_from_pixels(theta_to_pixels(theta, *sizes), *sizes), theta, 1e-10)


def test_whole_pixel_shift_of_a_volume(device):
    volume = torch.randn(1, 4, 5, 6, dtype=torch.float64, device=device)
    matrix = torch.tensor([[1.0, 0, 0, 2], [0, 1, 0, -1], [0, 0, 1, 1]]).to(volume)
    theta = theta_from_pixels(matrix, (4, 5, 6), (4, 5, 6))
    assert_same(warp(volume, theta, padding_mode="circular"), volume.roll((1, -1, 2), (1, 2, 3)))


@pytest.mark.parametrize("function", [theta_from_pixels, theta_to_pixels])
def test_differentiable(function):
    matrix = torch.eye(3, dtype=torch.float64) + 0.02 * torch.randn(2, 3, 3)
    assert torch.autograd.gradcheck(lambda m: function(m, (4, 6), (5, 3)), leaves([matrix]))
