// The arguments of the kernels: views of memory that know nothing of torch.
#pragma once

#include <cstddef>

#include "math/bands.h"
#include "math/stencil.h"

namespace stnkit {

// Labels (the integers other than uint8, and bool) are only ever copied, so size is all that
// tells them apart.
enum class Dtype { float16, bfloat16, float32, float64, uint8, label8, label16, label32, label64 };

STN_INLINE constexpr bool is_floating(Dtype dtype) { return dtype <= Dtype::float64; }
STN_INLINE constexpr bool is_label(Dtype dtype) { return dtype >= Dtype::label8; }

constexpr int size_of(Dtype dtype) {
  constexpr int sizes[] = {2, 2, 4, 8, 1, 1, 2, 4, 8};
  return sizes[int(dtype)];
}

// A batch of images. A grid is one too, with a channel for each coordinate.
struct Image {
  void* data = nullptr;  // null when the argument is absent
  Dtype dtype = Dtype::float32;
  int64_t batch = 0, channels = 0;
  int64_t size[kMaxRank] = {1, 1, 1};  // x, y, z; 1 on axes beyond the rank
  // Strides count elements and are never negative. An axis of size 1 has stride 0.
  int64_t batch_stride = 0, channel_stride = 0, stride[kMaxRank] = {};

  STN_INLINE int64_t pixels() const { return size[0] * size[1] * size[2]; }
  STN_INLINE int64_t elements() const { return batch * channels * pixels(); }

  // One more than the largest offset within a channel.
  int64_t plane_extent() const {
    return 1 + (size[0] - 1) * stride[0] + (size[1] - 1) * stride[1] + (size[2] - 1) * stride[2];
  }

  // The same within the whole batch.
  int64_t extent() const {
    return (batch - 1) * batch_stride + (channels - 1) * channel_stride + plane_extent();
  }

  bool is_channels_last() const { return channel_stride == 1 && pixels() > 1; }

  // This shape with no gaps, over other memory.
  Image dense(void* memory, Dtype element, bool channels_last) const {
    Image image = *this;
    image.data = memory;
    image.dtype = element;
    int64_t step = channels_last ? channels : 1;
    for (int a = 0; a < kMaxRank; ++a) {
      image.stride[a] = size[a] > 1 ? step : 0;
      step *= size[a];
    }
    image.channel_stride = channels == 1 ? 0 : channels_last ? 1 : step;
    image.batch_stride = batch == 1 ? 0 : channels * pixels();
    return image;
  }

  // Whether it has no gaps in that layout.
  bool is_dense(bool channels_last) const {
    const Image packed = dense(data, dtype, channels_last);
    bool same = batch_stride == packed.batch_stride && channel_stride == packed.channel_stride;
    for (int a = 0; a < kMaxRank; ++a) same &= stride[a] == packed.stride[a];
    return same;
  }

  // The same in either layout.
  bool is_dense() const { return is_dense(channel_stride == 1); }
};

// A batch of (rank, rank + 1) or, if projective, (rank + 1, rank + 1) matrices.
struct Theta {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;
  bool projective = false;
  int64_t batch_stride = 0, row_stride = 0, column_stride = 0;
};

// One of the two is present, in any floating dtype, with the output's batch.
struct Coordinates {
  Image grid;
  Theta theta;

  STN_INLINE bool present() const { return grid.data || theta.data; }
};

// Which image each item of the output's batch samples.
struct ImageIndex {
  const void* data = nullptr;  // when null, item i samples image i, or the only image
  bool is_64_bit = false;
  int64_t stride = 0;
  int64_t images = 0;

  // The binding checks the range on the CPU. CUDA kernels must check it themselves.
  STN_INLINE int64_t operator[](int64_t item) const {
    if (!data) return images == 1 ? 0 : item;
    return is_64_bit ? static_cast<const int64_t*>(data)[item * stride]
                     : static_cast<const int32_t*>(data)[item * stride];
  }
};

// One value per channel: in the image's dtype for labels, else float64 or float32 as the image is.
struct Fill {
  const void* data = nullptr;  // null means zero
  int64_t stride = 0;
};

struct Sampling {
  int rank;
  SamplingOptions options;
  Coordinates coordinates;
  ImageIndex index;
  Fill fill;
  // Work in double with 64-bit offsets, rather than in float with 32-bit ones. Set for float64
  // images or coordinates, and where a channel is too large for the narrow types.
  bool wide;

  bool is_derivative() const {
    bool any = false;
    for (int a = 0; a < rank; ++a) any |= options.order[a] != 0;
    return any;
  }

  // Whether each item of `points` samples the image of its own number.
  bool is_one_to_one(const Image& images, const Image& points) const {
    return !index.data && images.batch == points.batch;
  }
};

// Temporary memory. torch's allocator is reached from Python, so that running out raises torch's
// own error: a kernel that is short of scratch reports what it took, and is called again.
class Scratch {
 public:
  static constexpr int64_t kAlignment = 64;

  Scratch(void* memory, int64_t bytes) : memory_(static_cast<std::byte*>(memory)), bytes_(bytes) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t start = taken_;
    taken_ += divide_up(count * int64_t(sizeof(T)), kAlignment) * kAlignment;
    return enough() ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }

  bool enough() const { return taken_ <= bytes_; }
  int64_t taken() const { return taken_; }

 private:
  std::byte* memory_;
  int64_t bytes_, taken_ = 0;
};

struct Launch {
  Scratch scratch;
  bool deterministic = false;  // results must be bitwise repeatable
  void* stream = nullptr;      // CUDA only
};

}  // namespace stnkit
