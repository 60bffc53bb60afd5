// A Resampling, or its transpose, written out as a table. Resize and its backward are the same
// banded product, and see nothing but these tables.
#pragma once

#include "math/resampling.h"

namespace stnkit {

struct Bands {
  Resampling rule;
  bool transposed;
  int64_t rows, columns;  // pixels written, and pixels read
  int64_t width;          // room for weights in each row
  Span* spans;            // (rows)
  void* weights;          // (rows, width), double for float64 images and float otherwise
  double* sums;           // (rule.outputs): each output's sum of weights

  static Bands of(const Resampling& rule, bool transposed) {
    const int64_t rows = transposed ? rule.inputs : rule.outputs;
    const int64_t columns = transposed ? rule.outputs : rule.inputs;
    // The slack covers rounding: of a window's ends, and of nearest's float32 product.
    const double width = transposed ? rule.window() / rule.step + 4 : rule.window() + 2;
    return {rule, transposed, rows, columns, int64_t(smaller(width, double(columns)))};
  }

  // How many columns the band moves on per row.
  double rate() const { return transposed ? 1 / rule.step : rule.step; }

  // The columns in a band, but for rounding. Without antialiasing the taps beyond an end are in the
  // end pixel's band, which is no longer.
  double usual_count() const {
    return smaller(std::ceil(transposed ? rule.window() / rule.step - 1e-9 : rule.window()),
                   double(width));
  }

  // An upper bound on the columns that `count` consecutive rows touch.
  int64_t reach(int64_t count) const {
    if (count == 1) return width;
    return int64_t(smaller((count - 1) * rate() + width + 1, double(columns)));
  }

  // The table is memory that the caller handed in, so a span is never trusted to be in range.
  // `Index` must be able to number the columns, and the entries of the table.
  template <class Index = int64_t>
  STN_INLINE SpanOf<Index> span(std::type_identity_t<Index> row) const {
    const Span stored = spans[row];
    const Index first = clamp(Index(stored.first), Index(0), Index(columns));
    return {first,
            clamp(Index(stored.count), Index(0), smaller(Index(width), Index(columns) - first))};
  }

  template <class Real, class Index = int64_t>
  STN_INLINE Real* row_weights(std::type_identity_t<Index> row) const {
    return static_cast<Real*>(weights) + row * Index(width);
  }

  // Building takes two passes, and `workers` callers may share one row. The first pass stores in
  // sums[output] the total of every worker's partial_sum.
  STN_INLINE double partial_sum(int64_t output, int worker = 0, int workers = 1) const {
    const Span inputs = rule.span(output);
    double total = 0;
    for (int64_t k = worker; k < inputs.count; k += workers) {
      total += rule.weight(output, inputs.first + k);
    }
    return total;
  }

  template <class Real>
  STN_INLINE void write_row(int64_t row, int worker = 0, int workers = 1) const {
    const Span band = transposed ? rule.transposed_span(row) : rule.span(row);
    if (worker == 0) spans[row] = band;
    for (int64_t k = worker; k < width; k += workers) {
      const int64_t column = band.first + k;
      const int64_t output = transposed ? column : row, input = transposed ? row : column;
      row_weights<Real>(row)[k] =
          k < band.count ? Real(rule.weight(output, input) / sums[output]) : 0;
    }
  }
};

}  // namespace stnkit
