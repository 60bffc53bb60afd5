// Walks a box of taps under any padding, with a thread of a team to each strip of columns.
#pragma once

#include "cuda/elements.cuh"
#include "math/footprint_taps.h"

namespace stnkit {

inline constexpr int kStrip = 4;  // columns that a thread takes at once
inline constexpr int kGroup = 4;  // and channels

// An image as strips read it, or add to it.
template <class Real, int D>
struct StripImage : View<IntegerOf<Real>, D> {
  bool row_vectors;      // a strip that starts at a multiple of kStrip is one aligned vector
  bool channel_vectors;  // a pixel's group of channels is
  int64_t channel_bytes[kGroup];  // from the first channel of a group to each

  static StripImage of(const Image& image) {
    const auto aligned = [&](int64_t more) {
      const int64_t strides = more | image.batch_stride | image.stride[1] | image.stride[2];
      const uintptr_t address = reinterpret_cast<uintptr_t>(image.data);
      return sizeof(Real) == 4 && strides % 4 == 0 && address % (4 * size_of(image.dtype)) == 0;
    };
    const int64_t bytes = image.channel_stride * size_of(image.dtype);
    return {View<IntegerOf<Real>, D>::of(image),
            image.stride[0] == 1 && aligned(image.channel_stride),
            image.channel_stride == 1 && aligned(image.channels | image.stride[0]),
            {0, bytes, 2 * bytes, 3 * bytes}};
  }
};

// The threads that share a point: a power of two of them, within a warp.
struct Team {
  int size, lane;

  static STN_DEVICE Team of(int size) { return {size, int(threadIdx.x) & size - 1}; }

  // Every thread of the block calls this with the width of its own box, once that is shared.
  template <class Real>
  static STN_DEVICE Team for_columns(Real count) {
    return of(__syncthreads_or(count > kStrip + 1) ? 4 : __syncthreads_or(count >= kStrip) ? 2 : 1);
  }

  // Calls visit with the number of each thread whose point this team takes.
  template <class Visit>
  STN_DEVICE void for_each_point(Visit visit) const {
    const int shift = __ffs(size) - 1;
    _Pragma("unroll 1") for (int owner = threadIdx.x >> shift; owner < kBlock;
                             owner += kBlock >> shift) {
      visit(owner);
    }
  }

  // Replaces each value by its sum over the team. Every thread of the warp must call this.
  template <class... Reals>
  STN_DEVICE void sum(Reals&... values) const {
    _Pragma("unroll 1") for (unsigned distance = 1; distance < size; distance *= 2) {
      ((values += __shfl_xor_sync(kWholeWarp, values, distance)), ...);
    }
  }
};

// kStrip columns of a box.
template <class Real>
struct Strip {
  using Index = IntegerOf<Real>;

  Index offset[kStrip];   // negative if the column reads no pixel
  Real distance[kStrip];  // kNoTap if it is not part of the box
  bool padded[kStrip];    // it is outside the image, wherever it then reads
  bool is_vector;
};

// Consecutive rows of a box that padding treats alike.
template <class Real, int D>
struct Run {
  IntegerOf<Real> offset, step;  // of the first row, negative if the rows read no pixel
  int count = 1;
  bool padded, reads_fill;
  PerAxis<Real, D> distance;  // of the first row, but for x

  // Calls visit(offset, distance).
  template <class Visit>
  STN_DEVICE void for_each_row(Visit visit) const {
    Run row = *this;
    _Pragma("unroll 1") do {
      visit(row.offset, row.distance);
      row.offset += step;
      if constexpr (D > 1) ++row.distance[1];
    }
    while (--row.count);
  }
};

template <class Real, int D>
struct BoxWalk {
  using Index = IntegerOf<Real>;

  const Geometry<Real, D>& geometry;
  const StripImage<Real, D>& image;
  const TapBox<Real, D>& box;

  // Calls visit(strip) for this thread's share of the strips.
  template <class Visit>
  STN_DEVICE void for_each_strip(const Team& team, Visit visit) const {
    const Boundary<Real>& boundary = geometry.boundary[0];
    const Index first = Index(box.first[0]);
    const int count = int(box.count[0]), lead = image.row_vectors ? int(first & kStrip - 1) : 0;
    _Pragma("unroll 1") for (int k = team.lane * kStrip - lead; k < count && count > 0;
                             k += team.size * kStrip) {
      Strip<Real> strip;
      STN_UNROLL
      for (int i = 0; i < kStrip; ++i) {
        strip.distance[i] = unsigned(k + i) < count ? box.start[0] + Real(k + i) : Real(kNoTap);
        strip.offset[i] = first + k + i;
        strip.padded[i] = !boundary.contains(strip.offset[i]);
      }
      strip.is_vector = image.row_vectors;
      if (strip.padded[0] || strip.padded[kStrip - 1]) pad(strip);
      if (!strip.is_vector) {
        STN_UNROLL
        for (int i = 0; i < kStrip; ++i) {
          const bool reads = strip.offset[i] >= 0 && strip.distance[i] != kNoTap;
          strip.offset[i] = reads ? strip.offset[i] * image.stride[0] : -1;
        }
      }
      visit(strip);
    }
  }

  // Calls visit(run) until it has seen every row.
  template <int A = D - 1, class Visit>
  STN_DEVICE void for_each_run(Visit visit, const Run<Real, D>& outer = {}) const {
    if constexpr (A == 0) {
      visit(outer);
    } else {
      const Boundary<Real>& boundary = geometry.boundary[A];
      const Index first = Index(box.first[A]);
      const int count = int(box.count[A]);
      _Pragma("unroll 1") for (int k = 0; k < count;) {
        Run<Real, D> run = outer;
        Index pixel = first + k, step = 1, length = boundary.size - pixel;
        if (!boundary.contains(pixel)) {
          const Index tap = pixel;
          pixel = padded_tap(boundary, Real(tap));
          step = 0, length = tap < 0 ? -tap : count;
          if (boundary.is_periodic()) {
            const Index phase = Index(boundary.wrap(Real(tap)));
            step = phase < boundary.size ? 1 : -1;
            length = smaller(length, (step > 0 ? boundary.size : boundary.period) - phase);
          }
          run.padded = true;
          run.reads_fill |= pixel < 0 && boundary.reads_fill();
        }
        run.offset += pixel < 0 ? -kOffsetLimit<Index> : pixel * image.stride[A];
        run.step = step * image.stride[A];
        run.count = A > 1 ? 1 : int(clamp(length, Index(1), Index(count - k)));
        run.distance[A] = box.start[A] + Real(k);
        k += run.count;
        for_each_run<A - 1>(visit, run);
      }
    }
  }

  STN_DEVICE bool reads_fill(const Strip<Real>& strip, const Run<Real, D>& run, int i) const {
    return run.reads_fill || (strip.offset[i] < 0 && geometry.boundary[0].reads_fill());
  }

 private:
  // Moves the offsets, which count pixels here, to the pixels that they read.
  STN_DEVICE void pad(Strip<Real>& strip) const {
    Index(&pixel)[kStrip] = strip.offset;
    STN_UNROLL
    for (int i = 0; i < kStrip; ++i) pixel[i] = padded_tap(geometry.boundary[0], Real(pixel[i]));
    // A reflected strip is a vector too, from its other end.
    if (pixel[0] == pixel[3] + 3) {
      const auto reverse = [](auto(&values)[kStrip]) {
        const auto first = values[0], second = values[1];
        values[0] = values[3], values[1] = values[2], values[2] = second, values[3] = first;
      };
      reverse(pixel), reverse(strip.distance), reverse(strip.padded);
    }
    strip.is_vector &= pixel[0] % kStrip == 0 && pixel[1] == pixel[0] + 1 &&
                       pixel[2] == pixel[0] + 2 && pixel[3] == pixel[0] + 3;
  }
};

}  // namespace stnkit
