// Chooses the order of a resize's passes, and the tile of the target that a task makes.
#pragma once

#include "arguments.h"

namespace stnkit {

// A box has an extent along x, y, z, the channels and the batch.
inline constexpr int kChannelAxis = kMaxRank, kBatchAxis = kMaxRank + 1, kBoxAxes = kMaxRank + 2;
using Extents = PerAxis<int64_t, kBoxAxes>;

inline Extents extents_of(const Image& image) {
  return {image.size[0], image.size[1], image.size[2], image.channels, image.batch};
}

inline Extents strides_of(const Image& image) {
  return {image.stride[0], image.stride[1], image.stride[2], image.channel_stride,
          image.batch_stride};
}

inline int64_t volume(const Extents& size) {
  return size[0] * size[1] * size[2] * size[3] * size[4];
}

// What a vector holds in the pass along x.
enum class AlongX {
  channels,  // part of a pixel
  pixels,    // a whole pixel of 3 or 4 channels
  strips,    // a column of a strip of rows, which is transposed for the purpose
};

struct ResizePlan {
  // A pass that only copies, to bring a tile into or out of the sums' dtype and layout.
  static constexpr int kCopy = -1;

  int passes = 0;
  int axis[kMaxRank + 2];
  Extents tile;
  bool interleaved;  // channels vary fastest, in the target and in the buffers
  AlongX along_x;
  bool may_permute = false;  // in place of strips: see mix_permuted.h
  int64_t strip_rows = 0, strip_outputs = 0;
  int64_t buffer_size = 0, strip_input_size = 0, strip_output_size = 0;  // in elements
  double cycles;

  // The plan depends on nothing but its arguments, so neither does any rounding.
  ResizePlan(const Bands (&bands)[kMaxRank], int rank, const Image& source, const Image& target,
             int lanes);
};

inline bool is_identity(const Bands& bands) {
  return bands.rule.copies() && bands.rows == bands.columns && bands.rule.step == 1;
}

}  // namespace stnkit
