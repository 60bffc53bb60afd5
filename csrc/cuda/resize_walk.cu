// Resize and its backward where the bands are short: enlarging, and mild shrinking.
//
// A thread owns a few adjacent elements of a target row and walks down a strip of rows. It applies
// x's bands to each source row once, holds the last K results in registers, and sums those for each
// target row. Nothing passes between threads, and the bound is writing the target.
#include "cuda/resize_rows.cuh"

namespace stnkit {
namespace {

constexpr int kThreads = 128;
constexpr int kMostRows = 64;
constexpr int kAhead = 4;  // source rows that are on their way

struct Walk {
  Rows rows;
  int strip_rows;
  Divisor strips, packs;  // in a plane, and in a row
  int threads;            // for each strip
  int stride[kMaxRank];   // of the source
};

// One band, as it is held.
template <int K>
struct alignas(8) Band {
  int first, count;
  float weight[K];

  static STN_DEVICE Band of(const Bands& bands, int row) {
    const Span span = bands.span(row);
    Band band{int(span.first), int(span.count)};
    STN_UNROLL
    for (int k = 0; k < K; ++k)
      band.weight[k] = k < bands.width ? __ldg(bands.row_weights<float>(row) + k) : 0;
    return band;
  }
};

// Rounding can put one more pixel in a band than its window suggests. Such elements are summed
// here.
template <class T>
__device__ __noinline__ void sum_windows(const Rows& rows, int64_t first, int count) {
  for (int64_t element = first; element < first + count; ++element) {
    const float total = rows.rank == 3 ? sum_window<3, float, T>(rows, element)
                                       : sum_window<2, float, T>(rows, element);
    static_cast<T*>(rows.target.data)[element] = to_element<T>(total);
  }
}

// A thread has N columns, each of W channels that one load brings.
template <class T, int K, int N, int W>
__global__ void __launch_bounds__(kThreads) walk_kernel(const __grid_constant__ Walk call) {
  __shared__ Band<K> along_y[kMostRows];
  const Rows& rows = call.rows;
  int rest = blockIdx.x;
  const int top = call.strips.peel(rest) * call.strip_rows;
  const int height = min(call.strip_rows, int(rows.target.size[1]) - top);
  if (threadIdx.x < height) along_y[threadIdx.x] = Band<K>::of(rows.bands[1], top + threadIdx.x);

  const int number = rest * kThreads + threadIdx.x;
  rest = min(number, call.threads - 1);
  const int element = call.packs.peel(rest) * (N * W);
  const int64_t start = (int64_t(rest) * rows.target.size[1] + top) * rows.length + element;
  const int z = rows.by_size[2].peel(rest), plane = rows.by_planes.peel(rest);
  const Span along_z = rows.rank > 2 ? rows.bands[2].span(z) : Span{0, 1};
  const float* z_weights = rows.bands[2].row_weights<float>(z);
  const auto source = Pixels<T>{rows.source.data, {}} +
                      (rest * rows.source.batch_stride + plane * rows.source.channel_stride +
                       along_z.first * call.stride[2]);
  bool is_too_long = false;
  const auto along_x = generate<N>([&](int n) {
    int x = element + n;
    const int channel = rows.by_channels.peel(x);
    Band<K> band = Band<K>::of(rows.bands[0], x);
    band.first = band.first * call.stride[0] + channel * int(rows.source.channel_stride);
    is_too_long |= band.count > K;
    return band;
  });
  __syncthreads();
  if (number >= call.threads) return;

  Sums<float, N * W> held[K] = {};  // the source rows just before `fetched`
  int fetched = 0;
  const int slices = along_z.count;
  const int last_row = along_y[height - 1].first + along_y[height - 1].count;
  for (int k = 0; k < kAhead && along_y[0].first + k < last_row; ++k) {
    prefetch(displaced(source.at, (along_y[0].first + k) * call.stride[1] + along_x[0].first));
  }
  auto target = Pixels<T>{rows.target.data, {}} + start;
  _Pragma("unroll 1") for (int y = 0; y < height; ++y, target = target + rows.length) {
    const Band<K> band = along_y[y];
    is_too_long |= band.count > K;
    fetched = max(fetched, band.first);
    _Pragma("unroll 1") for (; fetched < band.first + K; ++fetched) {
      STN_UNROLL
      for (int k = 1; k < K; ++k) held[k - 1] = held[k];
      held[K - 1] = {};
      if (fetched >= last_row) continue;
      auto row = source.displaced_by(fetched * call.stride[1]);
      if (fetched + kAhead < last_row)
        prefetch(displaced(row.at, kAhead * call.stride[1] + along_x[0].first));
      _Pragma("unroll 1") for (int slice = 0; slice < slices;
                               ++slice, row = row.displaced_by(call.stride[2])) {
        const float z_weight = rows.rank > 2 ? __ldg(z_weights + slice) : 1;
        STN_UNROLL
        for (int n = 0; n < N; ++n) {
          Sums<float, W> sum{};
          auto tap = row.displaced_by(along_x[n].first);
          STN_UNROLL
          for (int k = 0; k < K; ++k, tap = tap.displaced_by(call.stride[0])) {
            sum += along_x[n].weight[k] *
                   tap.template read<float, W>(int64_t(0), k < along_x[n].count);
          }
          STN_UNROLL
          for (int i = 0; i < W; ++i) held[K - 1].lane[n * W + i] += z_weight * sum.lane[i];
        }
      }
    }
    Sums<float, N * W> total{};
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      // A source row outside the band must not hand it a NaN.
      if (k < band.count) total += band.weight[k] * held[k];
    }
    target.write(int64_t(0), total);
  }
  if (!is_too_long) return;
  for (int y = 0; y < height; ++y) sum_windows<T>(rows, start + y * rows.length, N * W);
}

// The pixels in a band, but for rounding.
double usual_count(const Bands& bands) {
  const Resampling& rule = bands.rule;
  if (!bands.transposed) return std::ceil(rule.window());
  // Without antialiasing the taps beyond an end are in the end pixel's band, which is no longer.
  return std::ceil(rule.window() / rule.step - 1e-9);
}

}  // namespace

bool try_walk_rows(const Rows& rows, const Launch& launch) {
  const Image &source = rows.source, &target = rows.target;
  const double count = larger(usual_count(rows.bands[0]), usual_count(rows.bands[1]));
  const int64_t extent = source.plane_extent() + (rows.channels - 1) * source.channel_stride;
  const bool can = rows.rank > 1 && count <= 4 && source.dtype != Dtype::float64 &&
                   extent < kOffsetLimit<int32_t> &&
                   target.elements() / target.size[1] < kOffsetLimit<int32_t> &&
                   target.size[1] < kOffsetLimit<int32_t> && source.size[1] < kOffsetLimit<int32_t>;
  const double depth = rows.rank > 2 ? usual_count(rows.bands[2]) : 1;
  const bool vectors =
      size_of(source.dtype) > 1 && has_channel_vectors(source) && has_channel_vectors(target);
  // Shrinking with longer bands reads each source pixel too often, unless a load brings many.
  const bool pays = rows.bands[1].rate() <= 1 || count <= 2 || (vectors && depth <= 2);
  if (!can || depth > 4 || !pays) return false;

  visit_element(source.dtype, [&]<class T>(T) {
    const auto run = [&]<int N, int W>(Constant<N>, Constant<W>) {
      Walk call{rows};
      call.threads = target.elements() / target.size[1] / (N * W);
      // A strip must repay fetching its first source rows, and short ones fill the GPU.
      const int worthwhile =
          clamp(count * count * depth / rows.bands[1].rate(), 8.0, 1.0 * kMostRows);
      const int64_t affordable = target.elements() / (N * W) / (4 * resident_threads());
      const int64_t strips =
          divide_up<int64_t>(target.size[1], clamp<int64_t>(affordable, 4, worthwhile));
      call.strip_rows = divide_up(target.size[1], strips);
      call.strips = Divisor::of(divide_up<int64_t>(target.size[1], call.strip_rows));
      call.packs = Divisor::of(rows.length / (N * W));
      for (int a = 0; a < kMaxRank; ++a) call.stride[a] = source.stride[a];
      enqueue(count <= 2 ? walk_kernel<T, 2, N, W> : walk_kernel<T, 4, N, W>,
              checked_count(int64_t(call.strips.value) * divide_up(call.threads, kThreads)),
              kThreads, launch, call);
    };
    if constexpr (sizeof(T) < 8) {
      if constexpr (sizeof(T) > 1) {
        if (vectors) return run(Constant<1>{}, Constant<kVectorWidth<T>>{});
      }
      // Where the bands move on quickly, neighbouring threads must read neighbouring columns.
      const bool packs =
          rows.length % 4 == 0 && is_vector_aligned(target, {}) && rows.bands[0].rate() < 1.5;
      packs ? run(Constant<4>{}, Constant<1>{}) : run(Constant<1>{}, Constant<1>{});
    }
  });
  return true;
}

}  // namespace stnkit
