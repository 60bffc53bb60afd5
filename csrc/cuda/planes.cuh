// Reading a few channels of a point at once, so that all their loads are in flight together.
#pragma once

#include "cuda/tap_offsets.cuh"

namespace stnkit {

// The pixel at `offset` of `channel`, which must be a constant. Adding the channel last spares
// the registers an address for each channel.
template <class T, class Offset>
STN_DEVICE float read_plane(Pixels<T> first, Offset offset, int channel, int channel_stride,
                            bool wanted) {
  int64_t column = 0;
  if constexpr (std::is_same_v<Offset, RowOffset>) {
    first = first.displaced_by(offset.row), column = offset.column;
  } else {
    first = first.displaced_by(offset);
  }
  STN_UNROLL
  for (int c = 0; c < channel; ++c) first = first.displaced_by(channel_stride);
  return first.template read<float>(column, wanted).lane[0];
}

// Gives read(tap, channel) for the planes from `first` on.
template <class T>
STN_DEVICE auto plane_reader(Pixels<T> first, int channel_stride) {
  return [=](auto tap, int channel) {
    return read_plane(first, tap, channel, channel_stride, is_inside(tap));
  };
}

// The C channels of a point, where read(tap, channel) gives a pixel.
template <int C, bool kIsFloating, class Stencil, class Taps, class Read>
STN_DEVICE auto values_of_channels(const Stencil& stencil, const Taps& taps, Read read) {
  // An undefined point has no taps. Adding -0 changes nothing, not even a zero's sign.
  const float undefined = kIsFloating && stencil.undefined() ? NAN : -0.0f;
  return generate<C>([&](int c) {
    const auto of_channel = [&](auto tap) { return read(tap, c); };
    return Sums<float, 1>{stencil.gather(taps.offsets, of_channel, taps.base) + undefined};
  });
}

// The gradient by the position, of a point whose C channels have these gradients.
template <int C, class Stencil, class Taps, class Read>
STN_DEVICE auto slopes_over_channels(const Stencil& stencil, const Taps& taps,
                                     const PerAxis<float, C>& amount, Read read) {
  const auto over_channels = [&](auto tap) {
    float dot = 0;
    STN_UNROLL
    for (int c = 0; c < C; ++c) dot += amount[c] * read(tap, c);
    return is_inside(tap) ? dot : 0;
  };
  return stencil.slopes(taps.offsets, over_channels, taps.base);
}

}  // namespace stnkit
