// Bound by one permutation for each tap and vector.
#include "cpu/mix_permuted.h"

namespace stnkit {
namespace {

constexpr int L = kLanes<Floats>;
constexpr int kFewestRows = 24, kWidestBand = 12, kRowsTogether = 4;

}  // namespace

bool PermutedBands::suits(const BandRange& range, int64_t rows) {
  return kPermutes<Floats> && range.bands->width <= kWidestBand && rows >= kFewestRows &&
         range.rows.count >= L && range.columns.count >= L;
}

int64_t PermutedBands::take(const BandRange& range, int64_t first) {
  int used = 0;
  for (count_ = 0; first < range.rows.count; first += L) {
    if (larger(used, count_) + kWidestBand > kMostTaps) break;
    const int64_t x = smaller(first, range.rows.count - L);
    int64_t low = range.columns.count, high = 0;
    IntegersOf<Floats> counts;
    int64_t firsts[L];
    for (int lane = 0; lane < L; ++lane) {
      const Span span = range.span(x + lane);
      firsts[lane] = span.first, counts[lane] = int(span.count);
      if (span.count > 0) low = smaller(low, span.first), high = larger(high, span.first);
    }
    if (high - low >= L) return 0;
    const auto places = each_lane<IntegersOf<Floats>>([&](int i) { return firsts[i] - low; });
    const int taps = fold_lanes(counts, [](auto a, auto b) { return larger(a, b); });
    const float* weights = range.bands->row_weights<float>(range.rows.first + x);
    for (int k = 0; k < taps; ++k, ++used) {
      loads_[used] = smaller(low + k, range.columns.count - L);
      const auto weight =
          each_lane<Floats>([&](int lane) { return weights[lane * range.bands->width + k]; });
      taps_[used] = {(places + int(low + k - loads_[used])) | (counts <= k), weight};
    }
    vectors_[count_++] = {x, taps};
  }
  return first;
}

template <int Rows, class From, class To>
STN_APART void PermutedBands::mix_rows(const From* from, int64_t from_row, To* to,
                                       int64_t to_row) const {
  const Tap* tap = taps_;
  const int64_t* column = loads_;
  for (const Outputs *outputs = vectors_, *end = outputs + count_; outputs < end; ++outputs) {
    Floats sums[Rows] = {};
    for (const Tap* last = tap + outputs->taps; tap < last; ++tap) {
      const From* window = in_register(from + *column++);
      STN_UNROLL
      for (int row = 0; row < Rows; ++row) {
        // A weight of zero would not silence a NaN.
        const Floats pixels = permute(load<Floats>(window + row * from_row), tap->lane);
        sums[row] += tap->weight * (tap->lane < 0 ? Floats{} : pixels);
      }
    }
    To* target = in_register(to + outputs->first);
    STN_UNROLL
    for (int row = 0; row < Rows; ++row) store(target + row * to_row, sums[row]);
  }
}

void PermutedBands::mix(const Sheet& from, const Sheet& to, int64_t rows) const {
  visit_sheets<Floats>(from, to, [&](const auto* source, auto* target) {
    visit_constant<1, kRowsTogether>(rows < kRowsTogether ? 1 : kRowsTogether, [&](auto together) {
      for_each_block(rows, together, [&](int64_t row) {
        mix_rows<together>(source + row * from.row_stride, from.row_stride,
                           target + row * to.row_stride, to.row_stride);
      });
    });
  });
}

}  // namespace stnkit
