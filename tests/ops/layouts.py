"""The same values, placed in memory in different ways."""

import math

LAYOUTS = ("planar", "channels_last", "strided", "cropped", "shifted", "shifted_channels_last")


def arrange(tensor, layout):
    """A copy of `tensor` in `layout`. The gaps hold NaN, so that reading one shows."""
    if layout.endswith("channels_last"):
        packing = "shifted" if layout.startswith("shifted") else "planar"
        return arrange(tensor.movedim(1, -1), packing).movedim(-1, 1)

    def poisoned(*shape):
        return tensor.new_full(shape, math.nan if tensor.is_floating_point() else 99)

    if layout == "planar":
        view = poisoned(*tensor.shape)
    elif layout == "shifted":  # dense, but one element off any vector alignment
        view = poisoned(tensor.numel() + 2)[1:-1].view(tensor.shape)
    elif layout == "cropped":  # rows are dense, but further apart than they are long
        view = poisoned(*tensor.shape[:-1], tensor.shape[-1] + 8)[..., :-8]
    else:  # no stride is 1, and the last two axes are swapped
        view = poisoned(*tensor.mT.shape, 2)[..., 1].mT
    return view.copy_(tensor)


def is_channels_last(tensor):
    return tensor.movedim(1, -1).is_contiguous()
