// Resize and its backward where the bands are short: enlarging, and mild shrinking of rows
// that are not whole vectors.
//
// A thread owns a few elements of a target row and walks down a strip of rows. It applies
// x's bands to each source row once, holds the last K results in registers, and sums those for each
// target row. Nothing passes between threads, and the bound is writing the target.
#include "cuda/resize_rows.cuh"

namespace stnkit {
namespace {

constexpr int kThreads = 128;
constexpr int kMostRows = 64;
constexpr int kRowsAhead = 4;  // of the source, which are on their way

struct Walk {
  Rows rows;
  int strip_rows;
  Divisor strips, packs;  // in a plane, and in a row
  int threads;            // for each strip
  int spacing;            // of a thread's columns
  int stride[kMaxRank];   // of the source
};

// One band, as it is held.
template <int K>
struct alignas(8) Band {
  int first, count;
  float weight[K];

  static STN_DEVICE Band of(const Bands& bands, int row) {
    const auto span = bands.span<int>(row);
    Band band{span.first, span.count};
    STN_UNROLL
    for (int k = 0; k < K; ++k)
      band.weight[k] = k < int(bands.width) ? __ldg(bands.row_weights<float, int>(row) + k) : 0;
    return band;
  }
};

// Rounding can put one more pixel in a band than its window suggests. Such elements are summed
// here.
template <class T>
__device__ __noinline__ void sum_windows(const Rows& rows, int64_t first, int count, int step) {
  _Pragma("unroll 1") for (int64_t element = first; count > 0; --count, element += step) {
    int64_t number = element;
    const int channel = rows.split(number, rows.channels, rows.by_channels);
    const int x = rows.split(number, rows.target.size[0], rows.by_size[0]);
    const Row<float> row = rows.at<float>(number);
    const Span span = rows.bands[0].span(x);
    const int across = span.count;
    const float* weights = rows.bands[0].row_weights<float>(x);
    const auto source =
        Pixels<T>{rows.source.data, {}} +
        (row.source + channel * rows.source.channel_stride + span.first * rows.source.stride[0]);
    float total = 0;
    _Pragma("unroll 1") for (int tap = 0; tap < across * row.y_count * row.z_count; ++tap) {
      const int i = tap % across, j = tap / across % row.y_count, k = tap / across / row.y_count;
      const int offset = i * int(rows.source.stride[0]) + j * int(rows.source.stride[1]) +
                         k * int(rows.source.stride[2]);
      total += weights[i] * row.y_weights[j] * (row.z_weights ? row.z_weights[k] : 1) *
               source.template read<float>(offset).lane[0];
    }
    static_cast<T*>(rows.target.data)[element] = to_element<T>(total);
  }
}

// What the registers allow.
template <int K, int N, int W>
constexpr int kBlocksAtOnce = K * N * W > 16 ? 5
                              : K * N > 12   ? 7
                                             : 8;

// A thread has N columns, each of W channels that one load brings.
template <class T, int K, int N, int W>
__global__ void __launch_bounds__(kThreads, kBlocksAtOnce<K, N, W>)
    walk_kernel(const __grid_constant__ Walk call) {
  __shared__ Band<K> along_y[kMostRows];
  const Rows& rows = call.rows;
  int rest = blockIdx.x;
  const int top = call.strips.peel(rest) * call.strip_rows;
  const int height = min(call.strip_rows, int(rows.target.size[1]) - top);
  if (threadIdx.x < height) along_y[threadIdx.x] = Band<K>::of(rows.bands[1], top + threadIdx.x);

  const int number = rest * kThreads + threadIdx.x;
  rest = min(number, call.threads - 1);
  const int element = call.packs.peel(rest) * (call.spacing == 1 ? N * W : 1), length = rows.length;
  const int64_t start = (int64_t(rest) * int(rows.target.size[1]) + top) * length + element;
  const int z = rows.by_size[2].peel(rest), plane = rows.by_planes.peel(rest);
  const auto along_z = rows.rank > 2 ? rows.bands[2].span<int>(z) : SpanOf<int>{0, 1};
  const float* z_weights = rows.bands[2].row_weights<float, int>(z);
  const auto source = Pixels<T>{rows.source.data, {}} +
                      (rest * rows.source.batch_stride + plane * rows.source.channel_stride +
                       along_z.first * call.stride[2]);
  const auto exists = [&](int n) { return element + n * call.spacing < length; };
  bool is_too_long = false;
  int ahead = 0;  // the column to fetch ahead, which differs between neighbouring threads
  const auto along_x = generate<N>([&](int n) {
    int x = min(element + n * call.spacing, length - 1);
    const int channel = rows.by_channels.peel(x);
    Band<K> band = Band<K>::of(rows.bands[0], x);
    band.first =
        band.count ? band.first * call.stride[0] + channel * int(rows.source.channel_stride) : 0;
    is_too_long |= band.count > K;
    if (threadIdx.x % N == n) ahead = band.first;
    return band;
  });
  __syncthreads();
  if (number >= call.threads) return;

  Sums<float, N * W> held[K] = {};  // the source rows just before `fetched`
  int fetched = 0;
  const int slices = along_z.count;
  const int last_row = along_y[height - 1].first + along_y[height - 1].count;
  const auto prefetch_row = [&](int row) {
    if (row < last_row) prefetch(displaced(source.at, row * call.stride[1] + ahead));
  };
  _Pragma("unroll 1") for (int k = 0; k < kRowsAhead; ++k) prefetch_row(along_y[0].first + k);
  // With a stride that is known, the taps of a column share an address.
  const auto add_row = [&](Pixels<T> row, float z_weight, auto stride) {
    STN_UNROLL
    for (int n = 0; n < N; ++n) {
      Sums<float, W> sum{};
      const auto first = row.displaced_by(along_x[n].first);
      STN_UNROLL
      for (int k = 0; k < K; ++k) {
        const auto tap =
            std::is_integral_v<decltype(stride)> ? first.displaced_by(k * stride) : first + k;
        sum += along_x[n].weight[k] * tap.template read<float, W>(int64_t(0), k < along_x[n].count);
      }
      STN_UNROLL
      for (int i = 0; i < W; ++i) held[K - 1].lane[n * W + i] += z_weight * sum.lane[i];
    }
  };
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
      prefetch_row(fetched + kRowsAhead);
      auto row = source.displaced_by(fetched * call.stride[1]);
      _Pragma("unroll 1") for (int slice = 0; slice < slices;
                               ++slice, row = row.displaced_by(call.stride[2])) {
        const float z_weight = rows.rank > 2 ? __ldg(z_weights + slice) : 1;
        if (N > 1 && call.stride[0] == 1) {
          add_row(opaque(row), z_weight, Constant<1>{});
        } else {
          add_row(opaque(row), z_weight, call.stride[0]);
        }
      }
    }
    Sums<float, N * W> total{};
    STN_UNROLL
    for (int k = 0; k < K; ++k) {
      // A source row outside the band must not hand it a NaN.
      if (k < band.count) total += band.weight[k] * held[k];
    }
    if (N == 1 || call.spacing == 1) {
      target.write(int64_t(0), total);
    } else {
      STN_UNROLL
      for (int n = 0; n < N; ++n) {
        if (exists(n)) target.write(n * call.spacing, Sums<float, 1>{total.lane[n]});
      }
    }
  }
  if (!is_too_long) return;
  const int count = min(N * W, divide_up(length - element, call.spacing));
  _Pragma("unroll 1") for (int y = 0; y < height; ++y)
      sum_windows<T>(rows, start + y * rows.length, count, call.spacing);
}

}  // namespace

bool try_walk_rows(const Rows& rows, const Launch& launch) {
  const Image &source = rows.source, &target = rows.target;
  const int count = smaller(larger(rows.bands[0].usual_count(), rows.bands[1].usual_count()), 5.0);
  const double depth = rows.bands[2].usual_count();
  const int64_t extent = source.plane_extent() + (rows.channels - 1) * source.channel_stride;
  const bool can = rows.rank > 1 && count <= 4 && depth <= 4 && source.dtype != Dtype::float64 &&
                   larger(extent, target.elements() / target.size[1]) < kOffsetLimit<int32_t> &&
                   rows.has_narrow_bands();
  const bool vectors =
      size_of(source.dtype) > 1 && has_channel_vectors(source) && has_channel_vectors(target);
  // Tiles win with longer bands, but in shrinking only if they can load whole vectors.
  const bool is_aligned = is_vector_aligned(source, {source.size[0] * rows.channels});
  const bool pays = rows.bands[1].rate() <= 1 ? count <= 2 || rows.channels > 4
                    : vectors                 ? count <= 2
                                              : !is_aligned && depth <= 2;
  if (!can || !pays) return false;

  visit_element(source.dtype, [&]<class T>(T) {
    const auto run = [&]<int N, int W>(Constant<N>, Constant<W>, bool adjacent) {
      Walk call{rows};
      const int packs = larger<int64_t>(divide_up<int64_t>(rows.length, N * W), adjacent ? 1 : 2);
      call.packs = Divisor::of(packs);
      call.spacing = adjacent ? 1 : packs;
      call.threads = checked_count(rows.count / target.size[1] * packs);
      // A strip must repay fetching its first source rows, and short ones fill the GPU.
      const int worthwhile =
          clamp(count * count * depth * depth / rows.bands[1].rate(), 8.0, 1.0 * kMostRows);
      const int64_t affordable = rows.count * packs / (4 * resident_threads());
      const int64_t strips =
          divide_up<int64_t>(target.size[1], clamp<int64_t>(affordable, 4, worthwhile));
      call.strip_rows = divide_up(target.size[1], strips);
      call.strips = Divisor::of(divide_up<int64_t>(target.size[1], call.strip_rows));
      for (int a = 0; a < kMaxRank; ++a) call.stride[a] = source.stride[a];
      visit_constant<2, 3, 4>(larger(count, 2), [&]<int K>(Constant<K>) {
        enqueue(walk_kernel<T, K, N, W>,
                checked_count(int64_t(call.strips.value) * divide_up(call.threads, kThreads)),
                kThreads, launch, call);
      });
    };
    if constexpr (sizeof(T) < 8) {
      if constexpr (sizeof(T) > 1) {
        if (vectors) return run(Constant<1>{}, Constant<kVectorWidth<T>>{}, true);
      }
      // Where the bands move on quickly, neighbouring threads must read neighbouring columns.
      run(Constant<4>{}, Constant<1>{},
          rows.length % 4 == 0 && is_vector_aligned(target, {}) && rows.bands[0].rate() < 1.5);
    }
  });
  return true;
}

}  // namespace stnkit
