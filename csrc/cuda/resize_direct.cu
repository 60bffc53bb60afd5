// Resize with no tiles: each element of the target finds and reads its own window.
//
// That is best where the bands skip most of the source, where rows are very short, and in a call so
// small that its time is all latency.
#include "cuda/resize_rows.cuh"

namespace stnkit {
namespace {

template <class Bits, int D>
__global__ void __launch_bounds__(kBlock) pick_kernel(const __grid_constant__ Rows rows) {
  const int element = thread_in_grid();
  if (element >= int(rows.count * rows.length)) return;
  auto [pixel, offset] = rows.locate<D>(element);
  STN_UNROLL
  for (int a = 0; a < D; ++a) {
    offset += rows.bands[a].rule.nearest(pixel[a]) * int(rows.source.stride[a]);
  }
  static_cast<Bits*>(rows.target.data)[element] =
      __ldg(displaced(static_cast<const Bits*>(rows.source.data), offset));
}

// `Workers` threads share an element.
template <class T, int D, class Index, int Workers>
__global__ void __launch_bounds__(kBlock) window_kernel(const __grid_constant__ Rows rows) {
  using Real = RealOf<T>;
  const Index element = thread_in_grid() / Workers;
  if (element >= Index(rows.count * rows.length)) return;
  const Real own = sum_window<D, Real, T>(rows, element, threadIdx.x % Workers, Workers);
  const Sums<Real, 1> total{Workers > 1 ? sum_over_block<1>(&own) : own};
  if (threadIdx.x % Workers == 0) Pixels<T>{rows.target.data, {}}.write(element, total);
}

template <class Index, int Workers>
void enqueue_windows(const Rows& rows, const Launch& launch) {
  visit_element(rows.source.dtype, [&]<class T>(T) {
    visit_rank(rows.rank, [&]<int D>(Constant<D>) {
      enqueue(window_kernel<T, D, Index, Workers>, blocks_for(rows.target.elements() * Workers),
              kBlock, launch, rows);
    });
  });
}

bool pays(const Rows& rows) {
  const Bands& along_x = rows.bands[0];
  double taps = 1, ratio = 1;  // the second is of the source's size to the target's
  for (const Bands& axis : rows.bands) taps *= axis.usual_count(), ratio *= axis.rate();
  const bool in_vectors = has_channel_vectors(rows.source) && has_channel_vectors(rows.target);
  const int64_t elements = rows.target.elements();
  if (elements <= resident_threads() * (taps <= 8 ? 4 : 1) && taps <= 64) return true;
  if (in_vectors) return !rows.copies() && along_x.rate() > 4 * along_x.usual_count();
  if (rows.copies()) return ratio > 4 || rows.length <= 4;
  if (rows.length <= 8 && taps <= 32) return true;
  return ratio > taps || (ratio > 2 && taps <= 3 * ratio && taps <= 64);
}

}  // namespace

bool try_direct_resize(const Rows& rows, const Launch& launch) {
  const Image& source = rows.source;
  const bool can = larger(source.extent(), rows.target.elements()) < kOffsetLimit<int32_t> &&
                   rows.has_narrow_bands();
  if (!can || !pays(rows)) return false;
  if (!rows.copies()) {
    enqueue_windows<int, 1>(rows, launch);
    return true;
  }
  visit_bits(source.dtype, [&]<class Bits>(Bits) {
    visit_rank(rows.rank, [&]<int D>(Constant<D>) {
      enqueue(pick_kernel<Bits, D>, blocks_for(rows.target.elements()), kBlock, launch, rows);
    });
  });
  return true;
}

void sum_windows_by_blocks(const Rows& rows, const Launch& launch) {
  enqueue_windows<int64_t, kBlock>(rows, launch);
}

}  // namespace stnkit
