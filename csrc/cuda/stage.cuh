// Copying a box of a float32 image into shared memory, padded where it hangs over the edge.
//
// L1 serves a warp's load one row of the image at a time, so a rotated row of points takes many
// turns. Shared memory serves it in about two.
#pragma once

#include "cuda/elements.cuh"

namespace stnkit {

extern __shared__ float4 staged_pixels[];

// Planes whose rows are contiguous.
struct StagedImage : View<int, 2> {
  int size[2];
  bool in_vectors;  // the rows are whole, aligned vectors

  static StagedImage of(const Image& image) {
    return {View<int, 2>::of(image),
            {int(image.size[0]), int(image.size[1])},
            is_vector_aligned(
                image, {image.size[0], image.stride[1], image.channel_stride, image.batch_stride})};
  }
};

// Starts copying W floats, or zeros if they are not `wanted`.
template <int W>
STN_DEVICE void start_copy(float* shared, const float* global, bool wanted) {
#if __CUDA_ARCH__ >= 800
  const uint32_t to = __cvta_generic_to_shared(shared);
  if constexpr (W == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global),
                 "r"(wanted ? 16 : 0));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(global),
                 "r"(wanted ? 4 : 0));
  }
#else
  using Run = Pack<float, W>;
  *reinterpret_cast<Run*>(shared) = wanted ? *reinterpret_cast<const Run*>(global) : Run{};
#endif
}

// The pixels between two parallel lines.
struct alignas(16) Strip {
  float normal[2], offset, reach;

  // Whether it may hold one of W pixels from (x, y) on.
  template <int W>
  STN_DEVICE bool meets(float x, float y) const {
    constexpr float kHalf = 0.5f * (W - 1);
    return fabsf(fmaf(normal[1], y, fmaf(normal[0], x + kHalf, offset))) <=
           fmaf(kHalf, fabsf(normal[0]), reach);
  }
};

struct Stage {
  static constexpr int kBlocksAtOnce = 4;  // as many as an H100's processor has room for
  static constexpr int kRoom = 14080;      // pixels
  static constexpr int kBytes = kRoom * sizeof(float);

  // What rounding and whole vectors can add to a box.
  static STN_INLINE constexpr int slack(int axis) { return axis ? 2 : 8; }

  // The room for each of C planes.
  template <int C>
  static constexpr int kPlane = kRoom / C / 4 * 4;

  int low[2], width, rows;
  int pitch;
  Strip strips[2];  // only the pixels in both are copied, which spares a rotated tile the corners

  // `low` and `high` are pixels of the box. `is_steep` says that a warp reads down it, not across.
  template <int C>
  static STN_DEVICE Stage of(const StagedImage& image, PerAxis<int, 2> low, PerAxis<int, 2> high,
                             bool is_steep) {
    if (image.in_vectors) low[0] &= ~3, high[0] |= 3;
    Stage stage{{low[0], low[1]}, high[0] - low[0] + 1, high[1] - low[1] + 1};
    // With whole rounds of the banks to a row, points in different columns never collide.
    stage.pitch = (stage.width + kWarp - 1 & -kWarp) + (is_steep ? 4 : 0);
    if (!stage.fits<C>()) stage.pitch = stage.width;
    return stage;
  }

  template <int C>
  STN_DEVICE bool fits() const {
    return pitch * rows <= kPlane<C>;
  }

  // The whole block calls this, and then `wait`. It pads by the geometry's rules if `kPads`, and
  // otherwise with zeros.
  template <int C, bool kPads>
  STN_DEVICE void fetch(const StagedImage& image, Pixels<float> planes,
                        const Geometry<float, 2>& geometry) const {
    constexpr int kAcross = 16, kDown = kBlock / kAcross;  // threads
    const auto pixel_of = [&](int a, int index) {
      const auto& boundary = geometry.boundary[a];
      if (!kPads || unsigned(index) < image.size[a]) return index;
      if (boundary.is_periodic()) return boundary.fold(int(boundary.wrap(float(index))));
      return clamp(index, boundary.least, boundary.most);
    };
    const auto copy = [&]<int W>(Constant<W>) {
      _Pragma("unroll 1") for (int x = threadIdx.x % kAcross * W; x < width; x += kAcross * W) {
        const int column = pixel_of(0, low[0] + x);
        const unsigned height = unsigned(column) < image.size[0] ? image.size[1] : 0;
        float* to = reinterpret_cast<float*>(staged_pixels) + threadIdx.x / kAcross * pitch + x;
        _Pragma("unroll 1") for (int y = low[1] + threadIdx.x / kAcross; y < low[1] + rows;
                                 y += kDown, to += kDown * pitch) {
          if (!(strips[0].meets<W>(low[0] + x, y) & strips[1].meets<W>(low[0] + x, y))) continue;
          const int row = pixel_of(1, y);
          const bool is_inside = unsigned(row) < height;
          auto from = planes.displaced_by(is_inside ? row * image.stride[1] + column : 0);
          STN_UNROLL
          for (int c = 0; c < C; ++c, from = from.displaced_by(int(image.channel_stride)))
            start_copy<W>(to + c * kPlane<C>, from.at, is_inside);
        }
      }
    };
    const bool repeats_columns =
        kPads && geometry.boundary[0].holds() && (low[0] < 0 || low[0] + width > image.size[0]);
    image.in_vectors && !repeats_columns ? copy(Constant<4>{}) : copy(Constant<1>{});
  }

  static STN_DEVICE void wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
    __syncthreads();
  }

  // Where the image's first pixel would be. Pixel (x, y) is y * pitch + x after it.
  STN_DEVICE const float* origin() const {
    return reinterpret_cast<const float*>(staged_pixels) - (low[1] * pitch + low[0]);
  }
};

}  // namespace stnkit
