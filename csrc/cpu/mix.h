// The banded product along one axis: each line written is a weighted sum of lines read.
#pragma once

#include "cpu/copy.h"

namespace stnkit {

// Some consecutive rows of a table, and the columns that are at hand for them.
struct BandRange {
  const Bands* bands;
  Span rows, columns;

  // The columns that `rows` read, cut to `available` and to `most` of them. Only a damaged table
  // is ever cut, and it then gives wrong values rather than a wild access.
  static BandRange of(const Bands& bands, Span rows, Span available, int64_t most) {
    int64_t low = available.first + available.count, high = available.first;
    const auto include = [&](int64_t row) {
      const Span span = bands.span(row);
      if (span.count == 0) return false;
      low = smaller(low, span.first);
      high = larger(high, span.first + span.count);
      return true;
    };
    int64_t front = rows.first, back = rows.first + rows.count - 1;
    while (front <= back && !include(front)) ++front;
    while (back > front && !include(back)) --back;
    high = smaller(high, available.first + available.count);
    low = clamp(low, available.first, high);
    return {&bands, rows, {low, smaller(high - low, most)}};
  }

  // The columns of the range's row `row`, counted from the first at hand.
  STN_INLINE Span span(int64_t row) const {
    const Span stored = bands->spans[rows.first + row];
    const uint64_t first = uint64_t(stored.first) - columns.first, count = stored.count;
    const bool fits =
        count <= uint64_t(smaller(bands->width, columns.count)) && first <= columns.count - count;
    return fits ? Span{int64_t(first), int64_t(count)} : Span{0, 0};
  }
};

// Calls visit(from, to) with typed pointers. At least one of the two is to the scalars of Real.
template <class Real, class Visit>
void visit_sheets(const Sheet& from, const Sheet& to, Visit visit) {
  const auto as = [&]<class From, class To>(From, To) {
    visit(static_cast<const From*>(from.data), static_cast<To*>(to.data));
  };
  if constexpr (std::is_same_v<Real, Doubles>) {
    as(double{}, double{});
  } else if (to.dtype == Dtype::float32) {
    visit_element<float>(from.dtype, [&](auto element) { as(element, float{}); });
  } else {
    visit_element<float>(to.dtype, [&](auto element) { as(float{}, element); });
  }
}

// Row i of `to` is the sum that row i of the range makes of the rows of `from`. Rows are `length`
// adjacent elements. At least one of the two sheets holds the scalars of Real.
template <class Real>
void mix(const BandRange& range, const Sheet& from, const Sheet& to, int64_t length);

// The same along each of the sheets' rows, whose columns are pixels of 3 or 4 adjacent channels.
// Sums are in float.
void mix_pixels(const BandRange& range, const Sheet& from, const Sheet& to, int64_t rows,
                int depth);

}  // namespace stnkit
