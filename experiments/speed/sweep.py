"""Random workloads, so that tuning serves all inputs and not only the table's."""

import math
import random

from .workload import Workload

_ASPECT_RANGE = (0.5, 2.0)
_LONGEST_AXIS = 16384  # float32 positions are too coarse to check much beyond this


def _log_uniform(rng: random.Random, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def _pick(rng: random.Random, **weights: int) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _shapes(
    rng: random.Random, rank: int, ratio: float, most_elements: int
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """An input shape and an output size about `ratio` times as long on each axis."""
    elements = _log_uniform(rng, most_elements / 16, most_elements)
    kind = _pick(rng, usual=6, one_huge=1, many_tiny=1)
    channels = rng.choice([1, 3, 4, 2 ** rng.randint(3, 9), round(_log_uniform(rng, 1, 1000))])
    batch = round(_log_uniform(rng, 1, 64))
    if kind == "one_huge":
        batch, channels = 1, rng.choice([1, 3])

    # `side` belongs to the larger of input and output.
    side = max((elements / (batch * channels)) ** (1 / rank), 8)
    side = rng.uniform(4, 16) if kind == "many_tiny" else min(side, _LONGEST_AXIS / 2)
    larger = [side * _log_uniform(rng, *_ASPECT_RANGE) for _ in range(rank)]
    smaller = [n * min(ratio, 1 / ratio) * rng.uniform(0.85, 1.15) for n in larger]
    multiple = rng.choice([1, 1, 8])
    sizes = [
        tuple(max(round(n / multiple) * multiple, 2) for n in lengths)
        for lengths in (larger, smaller)
    ]
    if kind != "one_huge":
        batch = max(round(elements / (channels * math.prod(sizes[0]))), 1)
    input_size, output_size = sizes if ratio <= 1 else sizes[::-1]
    return (batch, channels, *input_size), output_size


def _draw(rng: random.Random, name: str, most_elements: int) -> Workload:
    op = _pick(rng, warp=6, sample=6, resize=7, grid=1)
    rank = rng.choices([1, 2, 3], [1, 7, 2])[0]
    dtype = _pick(rng, float32=8, float16=3, bfloat16=3, float64=1, uint8=2)
    wide_ratio = op == "resize" or rng.random() < 0.3
    ratio = _log_uniform(rng, 1 / 50, 8) if wide_ratio else _log_uniform(rng, 0.5, 1.5)
    # Grids and the check's temporaries grow with the rank, whatever the channels.
    input, output = _shapes(rng, rank, ratio, most_elements // (2 if rank == 3 else 1))

    mode = _pick(rng, bilinear=6, nearest=2, bicubic=2 if rank < 3 else 1)
    padding, motion, zoom, antialias = "zeros", "affine", 1.0, False
    align_corners = rng.random() < 0.3
    if op == "grid":
        mode, dtype = "bilinear", "float64" if dtype == "float64" else "float32"
        input = (max(input[0] * input[1] // rank, 1), 1, *input[2:])
    elif op == "resize":
        mode = rng.choice([mode] * 7 + ["nearest-exact", "area", "lanczos"])
        filtered = mode in ("bilinear", "bicubic", "lanczos")
        antialias = mode == "lanczos" or (filtered and rng.random() < (0.6 if rank < 3 else 0.2))
        align_corners = align_corners and filtered and not antialias
    else:
        padding = _pick(rng, zeros=6, border=4, reflection=3, constant=1, circular=1, cutoff=1)
        motion = _pick(rng, affine=3, crop=1)
        if op == "sample":
            motion = _pick(rng, affine=1, flow=3, random=1)
        zoom = round(_log_uniform(rng, 1 / 16, 8), 3) if rng.random() < 0.25 else 1.0

    return Workload(
        name,
        "sweep",
        op,
        input,
        output,
        mode=mode,
        padding=padding,
        align_corners=align_corners,
        antialias=antialias,
        dtype=dtype,
        channels_last=op != "grid" and rng.random() < 0.35,
        motion=motion,
        zoom=zoom,
        passes=("forward", "coordinates" if op == "grid" else "everything"),
    )


def draw_sweep(count: int, seed: int, most_elements: int) -> list[Workload]:
    rng = random.Random(seed)
    return [_draw(rng, f"sweep-{number}", most_elements) for number in range(count)]
