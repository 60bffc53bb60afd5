// Several vectors of a line are summed at once, in registers, so that each weight is fetched once
// for all of them. Bound by one load for each tap and vector.
#include "cpu/mix.h"

namespace stnkit {
namespace {

template <class V, int Count, class From, class To>
void mix_blocks(BandRange range, const From* from, int64_t from_step, To* to, int64_t to_step,
                int64_t length) {
  using Scalar = ScalarOf<V>;
  const Bands bands = *range.bands;
  range.bands = &bands;
  const Scalar* weights = bands.row_weights<Scalar>(range.rows.first);
  for (int64_t row = 0; row < range.rows.count; ++row, weights += bands.width, to += to_step) {
    const Span span = range.span(row);
    for_each_block(length, Count * kLanes<V>, [&](int64_t start) STN_LAMBDA {
      V sums[Count] = {};
      const From* line = from + span.first * from_step + start;
      for (int64_t k = 0; k < span.count; ++k, line += from_step) {
        STN_UNROLL
        for (int i = 0; i < Count; ++i) sums[i] += weights[k] * load<V>(line + i * kLanes<V>);
      }
      STN_UNROLL
      for (int i = 0; i < Count; ++i) store(to + start + i * kLanes<V>, sums[i]);
    });
  }
}

template <class Real, class From, class To>
void mix_as(const BandRange& range, const Sheet& from, const Sheet& to, int64_t length) {
  using Scalar = ScalarOf<Real>;
  const auto with = [&]<class V, int Count>(V, Constant<Count>) {
    mix_blocks<V, Count>(range, static_cast<const From*>(from.data), from.row_stride,
                         static_cast<To*>(to.data), to.row_stride, length);
  };
  if (length >= 32 * kLanes<Real>) return with(Real{}, Constant<8>{});
  if (length >= 4 * kLanes<Real>) return with(Real{}, Constant<4>{});
  if (length >= 2 * kLanes<Real>) return with(Real{}, Constant<2>{});
  if (length >= kLanes<Real>) return with(Real{}, Constant<1>{});
  if (length >= kLanes<Short<Scalar>>) return with(Short<Scalar>{}, Constant<1>{});
  with(Scalar{}, Constant<1>{});
}

}  // namespace

template <class Real>
void mix(const BandRange& range, const Sheet& from, const Sheet& to, int64_t length) {
  if constexpr (std::is_same_v<Real, Doubles>) {
    mix_as<Real, double, double>(range, from, to, length);
  } else if (to.dtype == Dtype::float32) {
    visit_element<float>(from.dtype,
                         [&]<class E>(E) { mix_as<Real, E, float>(range, from, to, length); });
  } else {
    visit_element<float>(to.dtype,
                         [&]<class E>(E) { mix_as<Real, float, E>(range, from, to, length); });
  }
}

template void mix<Floats>(const BandRange&, const Sheet&, const Sheet&, int64_t);
template void mix<Doubles>(const BandRange&, const Sheet&, const Sheet&, int64_t);

}  // namespace stnkit
