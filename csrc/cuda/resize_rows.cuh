// What the resize kernels share: the dense target seen as a list of rows along x.
//
// A row holds one channel of a planar target, or all the channels of a channels-last one. Rows are
// numbered across y, z, planes and the batch alike, so that a block is as well filled by thousands
// of tiny planes as by one large image.
#pragma once

#include "cuda/elements.cuh"

namespace stnkit {

// The source rows that a target row sums.
template <class Real>
struct alignas(16) Row {
  int64_t source;  // the offset of the first
  const Real* y_weights;
  const Real* z_weights;
  int y_count, z_count;
  int64_t y, y_first;
};

struct Rows {
  Bands bands[kMaxRank];
  int rank;
  Image source, target;
  int64_t channels;  // in a row
  int64_t planes;    // in an item
  int64_t count, length;
  // For numbers below 2^31, as most are: channels, the target's sizes, and planes.
  Divisor by_channels, by_size[kMaxRank], by_planes;

  static Rows of(const Bands (&bands)[kMaxRank], int rank, const Image& source,
                 const Image& target) {
    const int64_t channels = target.channel_stride == 1 ? target.channels : 1;
    const int64_t length = target.size[0] * channels;
    checked_count(larger(bands[1].width, bands[2].width));
    const int64_t planes = target.channels / channels;
    const auto by = [](int64_t divisor) {
      return Divisor::of(smaller<int64_t>(divisor, INT32_MAX));
    };
    return {{bands[0], bands[1], bands[2]},
            rank,
            source,
            target,
            channels,
            planes,
            target.elements() / length,
            length,
            by(channels),
            {by(target.size[0]), by(target.size[1]), by(target.size[2])},
            by(planes)};
  }

  static STN_DEVICE int64_t split(int64_t& number, int64_t divisor, const Divisor& quick) {
    if (number >= INT32_MAX) return peel(number, divisor);
    int narrow = number;
    const int remainder = quick.peel(narrow);
    number = narrow;
    return remainder;
  }

  static STN_DEVICE int split(int& number, int64_t, const Divisor& quick) {
    return quick.peel(number);
  }

  // Whether 32 bits can number what each axis's table holds.
  bool has_narrow_bands() const {
    int64_t largest = 0;
    for (const Bands& axis : bands)
      largest = larger(largest, larger(axis.columns, axis.rows * axis.width));
    return largest < kOffsetLimit<int32_t>;
  }

  bool copies() const {
    return !bands[0].transposed && bands[0].rule.copies() && bands[1].rule.copies() &&
           bands[2].rule.copies();
  }

  template <class Index, int D>
  struct Place {
    PerAxis<Index, D> pixel;
    Index source;  // the offset of its channel
  };

  // Of an element of the target.
  template <int D, class Index>
  STN_DEVICE Place<Index, D> locate(Index element) const {
    const Index channel = split(element, channels, by_channels);
    const auto pixel =
        generate<D>([&](int a) { return split(element, target.size[a], by_size[a]); });
    const Index plane = split(element, planes, by_planes);
    return {pixel, element * Index(source.batch_stride) +
                       (plane + channel) * Index(source.channel_stride)};
  }

  template <class Real>
  STN_DEVICE Row<Real> at(int64_t number) const {
    const int64_t y = split(number, target.size[1], by_size[1]);
    const int64_t z = rank > 2 ? split(number, target.size[2], by_size[2]) : 0;
    const int64_t plane = split(number, planes, by_planes);
    const Span along_y = rank > 1 ? bands[1].span(y) : Span{0, 1};
    const Span along_z = rank > 2 ? bands[2].span(z) : Span{0, 1};
    return {number * source.batch_stride + plane * source.channel_stride +
                along_y.first * source.stride[1] + along_z.first * source.stride[2],
            rank > 1 ? bands[1].row_weights<Real>(y) : nullptr,
            rank > 2 ? bands[2].row_weights<Real>(z) : nullptr,
            int(along_y.count),
            int(along_z.count),
            y,
            along_y.first};
  }
};

// The weighted sum down the source rows of `row`, of the W elements at `column`.
template <int D, class Real, int W, class T>
STN_DEVICE Sums<Real, W> sum_column(const Rows& rows, const Row<Real>& row, Pixels<T> column) {
  constexpr int kInFlight = 4;
  constexpr int64_t kHere = 0;
  column = column + row.source;
  if constexpr (D == 1) return column.template read<Real, W>(kHere);
  Sums<Real, W> total{};
  _Pragma("unroll 1") for (int z = 0; z < (D > 2 ? row.z_count : 1); ++z) {
    const Real z_weight = D > 2 ? __ldg(row.z_weights + z) : 1;
    auto from = column + z * rows.source.stride[2];
    const Real* weights = row.y_weights;
    const auto add = [&]<int N>(Constant<N>) {
      Sums<Real, W> value[N];
      STN_UNROLL
      for (int k = 0; k < N; ++k, from = from + rows.source.stride[1])
        value[k] = from.template read<Real, W>(kHere);
      STN_UNROLL
      for (int k = 0; k < N; ++k) total += (z_weight * __ldg(weights + k)) * value[k];
      weights += N;
    };
    int left = row.y_count;
    _Pragma("unroll 1") for (; left >= kInFlight; left -= kInFlight) add(Constant<kInFlight>{});
    if (left == 2) {
      add(Constant<2>{});
    } else if (left == 3) {
      add(Constant<3>{});
    } else if (left == 1) {
      add(Constant<1>{});
    }
  }
  return total;
}

// One element of the target or, for one of several `workers`, its part of that. The window is read
// two pixels an axis at a time, so that the usual one is all on its way at once.
template <int D, class Real, class T, class Index>
STN_DEVICE Real sum_window(const Rows& rows, Index element, int worker = 0, int workers = 1) {
  auto [pixel, first] = rows.locate<D>(element);
  Index count[D], stride[D], done[D] = {2 * worker};
  const Real* weights[D];
  bool any = true;
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    const Bands& bands = rows.bands[a];
    const auto span = bands.span<Index>(pixel[a]);
    count[a] = span.count, stride[a] = rows.source.stride[a];
    first += span.first * stride[a];
    weights[a] = bands.row_weights<Real, Index>(pixel[a]);
    any &= done[a] < count[a];
  }
  Real total = 0;
  while (any) {
    Real value[1 << D];
    STN_UNROLL
    for (int corner = 0; corner < 1 << D; ++corner) {
      Index offset = first;
      bool inside = true;
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        offset += (done[a] + (corner >> a & 1)) * stride[a];
        if (corner >> a & 1) inside &= done[a] + 1 < count[a];
      }
      value[corner] = Pixels<T>{rows.source.data, {}}.template read<Real>(offset, inside).lane[0];
    }
    any = false;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const Real* pair = displaced(weights[a], done[a]);
      const Real low = __ldg(pair), high = done[a] + 1 < count[a] ? __ldg(pair + 1) : 0;
      STN_UNROLL
      for (int i = 0; i < 1 << D - 1 - a; ++i)
        value[i] = low * value[2 * i] + high * value[2 * i + 1];
      if (any) continue;
      done[a] += a ? 2 : 2 * workers;
      any = done[a] < count[a];
      if (!any) done[a] = a ? 0 : 2 * worker;
    }
    total += value[0];
  }
  return total;
}

// A weight of +0 marks a source row outside a band. A zero within one is kept as -0, and passes on
// a NaN as it does in every other kernel.
STN_DEVICE bool is_in_band(float weight) { return __float_as_int(weight) != 0; }
STN_DEVICE bool is_in_band(double weight) { return __double_as_longlong(weight) != 0; }

// Neighbouring rows sum mostly the same source rows. For each group of N that lies in one plane,
// this gives how many source rows it sums, and each one's weight in the N rows. A count of -1
// marks a group whose rows must be summed one by one.
template <class Real, int N>
STN_DEVICE void share_source_rows(const Row<Real>* tile, int groups, const Divisor& reach,
                                  int* counts, Pack<Real, N>* weights) {
  for (int i = threadIdx.x; i < groups * reach.value * N; i += blockDim.x) {
    int group = i / N;
    const int source_row = reach.peel(group);
    const Row<Real>&first = tile[group * N], &own = tile[group * N + i % N],
          &last = tile[group * N + N - 1];
    const int64_t k = first.y_first + source_row - own.y_first;
    Real weight = 0;
    if (own.y_weights && k >= 0 && k < own.y_count) {
      weight = __ldg(own.y_weights + k);
      if (weight == 0) weight = -Real(0);
    }
    weights[i / N].lane[i % N] = weight;
    if (source_row > 0 || i % N > 0) continue;
    const int64_t count = last.y_first + last.y_count - first.y_first;
    counts[group] = last.y - first.y == N - 1 && count >= 0 && count <= reach.value ? count : -1;
  }
}

// sum_column for such a group, which loads each source row once. The result is (W, N).
template <int D, int W, class Real, int N, class T>
STN_DEVICE auto sum_shared_column(const Rows& rows, const Row<Real>& first, int count,
                                  const Pack<Real, N>* weights, Pixels<T> column) {
  constexpr int kInFlight = 4;
  // Neighbouring groups walk in opposite directions, so that they come to the rows that they have
  // in common at the same time, and those are fetched from memory once.
  const int direction = first.y / N % 2 ? -1 : 1, start = direction > 0 ? 0 : count - 1;
  const int64_t stride = direction * rows.source.stride[1];
  PerAxis<Pack<Real, N>, W> total{};
  _Pragma("unroll 1") for (int z = 0; z < (D > 2 ? first.z_count : 1); ++z) {
    const Real z_weight = D > 2 ? __ldg(first.z_weights + z) : 1;
    auto from = column + (first.source + z * rows.source.stride[2] + start * rows.source.stride[1]);
    _Pragma("unroll 1") for (int done = 0; done < count; done += kInFlight) {
      Sums<Real, W> value[kInFlight];
      STN_UNROLL
      for (int k = 0; k < kInFlight; ++k, from = from + stride) {
        value[k] = from.template read<Real, W>(int64_t(0), done + k < count);
      }
      STN_UNROLL
      for (int k = 0; k < kInFlight; ++k) {
        if (done + k >= count) break;
        const Pack<Real, N> weight = weights[start + direction * (done + k)];
        STN_UNROLL
        for (int i = 0; i < N * W; ++i) {
          // A source row outside a row's band must not hand it a NaN.
          if (is_in_band(weight.lane[i / W]))
            total[i % W].lane[i / W] += z_weight * weight.lane[i / W] * value[k].lane[i % W];
        }
      }
    }
  }
  return total;
}

// Each of these two returns false, with nothing done, for a call that it does not suit.
bool try_direct_resize(const Rows& rows, const Launch& launch);
bool try_walk_rows(const Rows& rows, const Launch& launch);

// For bands that only copy, in any dtype.
void copy_rows(const Rows& rows, const Launch& launch);

// For bands along x that are too wide for shared memory.
void sum_windows_by_blocks(const Rows& rows, const Launch& launch);

}  // namespace stnkit
