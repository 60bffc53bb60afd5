// Several vectors of a line are summed at once, in registers, so that each weight is fetched once
// for all of them. Bound by one load for each tap and vector.
#include "cpu/mix.h"

#include "cpu/runs.h"

namespace stnkit {
namespace {

constexpr int kMostVectors = 8;

// Sums of `Count` vectors of a line. Elements narrower than a sum are loaded a whole word to a
// lane and taken apart by masks, which leaves one shuffle for each sum instead of each tap.
template <class V, int Count, class From, class To>
struct Block {
  static constexpr int L = kLanes<V>;
  static constexpr bool kByWords =
      (std::is_same_v<From, uint8_t> || std::is_same_v<From, BFloat>) && Count >= 4;
  static constexpr int kPerWord = kByWords ? 4 / sizeof(From) : 1;

  V sums[Count / kPerWord][kPerWord] = {};

  // A byte in the middle of a word is not shifted down. Its sum is scaled instead, which is exact.
  static constexpr bool stays_put(int k) { return kPerWord == 4 && k < 3; }

  STN_INLINE void add(ScalarOf<V> weight, const From* line) {
    STN_UNROLL
    for (int i = 0; i < Count / kPerWord; ++i) {
      if constexpr (kByWords) {
        const auto words = load_bits<WordsOf<V>>(line + i * kPerWord * L);
        STN_UNROLL
        for (int k = 0; k < kPerWord; ++k) {
          const V part = stays_put(k) ? decode<uint8_t, V>(words & 0xffu << 8 * k)
                                      : part_of<From, V>(words, k);
          sums[i][k] += weight * part;
        }
      } else {
        sums[i][0] += weight * load<V>(line + i * L);
      }
    }
  }

  STN_INLINE void write(To* line) {
    STN_UNROLL
    for (int i = 0; i < Count / kPerWord; ++i, line += kPerWord * L) {
      if constexpr (kPerWord == 4) {
        sums[i][1] *= 0x1p-8f;
        sums[i][2] *= 0x1p-16f;
        store_runs([&](int lane) STN_LAMBDA { return line + 4 * lane; }, sums[i]);
      } else {
        store_interleaved(line, sums[i]);
      }
    }
  }
};

// The columns that the row after `row` reads and `row` does not.
STN_INLINE Span fresh_after(const BandRange& range, int64_t row, Span span) {
  if (range.rows.first + row + 1 >= range.bands->rows) return {0, 0};
  const Span next = range.bands->span(range.rows.first + row + 1);
  const int64_t first = larger(next.first - range.columns.first, span.first + span.count);
  return {first, next.first + next.count - range.columns.first - first};
}

template <class V, int Count, class From, class To>
STN_APART void mix_blocks(BandRange range, const From* from, int64_t from_step, To* to,
                          int64_t to_step, int64_t length) {
  constexpr int kWidth = Count * kLanes<V>, kCacheLine = 64;
  const Bands bands = *range.bands;
  range.bands = &bands;
  const auto* weights = bands.row_weights<ScalarOf<V>>(range.rows.first);
  for (int64_t row = 0; row < range.rows.count; ++row, weights += bands.width, to += to_step) {
    const Span span = range.span(row);
    if (Count == kMostVectors && span.count == 0) {
      std::memset(to, 0, length * sizeof(To));
      continue;
    }
    // Long lines come from memory, in more streams than the processor follows by itself.
    const Span fresh = Count == kMostVectors ? fresh_after(range, row, span) : Span{0, 0};
    for_each_block(length, kWidth, [&](int64_t start) STN_LAMBDA {
      Block<V, Count, From, To> block;
      const From* line = from + span.first * from_step + start;
      const From* later = from + fresh.first * from_step + start;
      const int64_t fetching = clamp(fresh.count, int64_t(0), span.count);
      for (int64_t k = 0; k < fetching; ++k, line += from_step, later += from_step) {
        STN_UNROLL
        for (int i = 0; i < kWidth; i += kCacheLine / sizeof(From)) {
          __builtin_prefetch(later + i, 0, 2);
        }
        block.add(weights[k], line);
      }
      for (int64_t k = fetching; k < span.count; ++k, line += from_step)
        block.add(weights[k], line);
      block.write(to + start);
    });
  }
}

// The first `taps` of a wide band, two pixels to a load. Row i starts at pixel + start[i].
template <int Rows>
STN_INLINE void add_in_pairs(const float* weights, int64_t taps, const float* pixel,
                             const int64_t (&start)[Rows], int depth, Short<float> (&sums)[Rows]) {
  using Pair = Vector<float, 8>;
  const auto is_first = lane_numbers<Pair>() < float(depth);
  Pair pairs[Rows] = {};
  for (int64_t k = 0; k < taps; k += 2, pixel = in_register(pixel + 2 * depth)) {
    const Pair weight = is_first ? broadcast<Pair>(weights[k]) : broadcast<Pair>(weights[k + 1]);
    STN_UNROLL
    for (int row = 0; row < Rows; ++row) pairs[row] += weight * load<Pair>(pixel + start[row]);
  }
  STN_UNROLL
  for (int row = 0; row < Rows; ++row) {
    const Pair pair = pairs[row];
    const auto second = depth == 3 ? shuffle<4>(pair, pair, [](int i) { return i + 3; })
                                   : shuffle<4>(pair, pair, [](int i) { return i + 4; });
    sums[row] = shuffle<4>(pair, pair, [](int i) { return i; }) + second;
  }
}

// A pixel of 3 channels is moved as 4, except where the fourth would be past the end of a row.
template <int Rows, class From, class To>
STN_APART void mix_rows_of_pixels(BandRange range, const From* from, int64_t from_row, To* to,
                                  int64_t to_row, int rows, int depth) {
  using V = Short<float>;
  // Where there are too few rows, the last is done more than once.
  int64_t start[Rows], place[Rows];
  STN_UNROLL
  for (int row = 0; row < Rows; ++row) {
    start[row] = smaller(row, rows - 1) * from_row;
    place[row] = smaller(row, rows - 1) * to_row;
  }
  const Bands bands = *range.bands;
  range.bands = &bands;
  const float* weights = bands.row_weights<float>(range.rows.first);
  for (int64_t x = 0; x < range.rows.count; ++x, weights += bands.width, to += depth) {
    const Span span = range.span(x);
    const int64_t whole = smaller(span.count, range.columns.count - span.first - (depth < 4));
    const From* pixel = from + span.first * depth;
    V sums[Rows] = {};
    int64_t k = 0;
    if constexpr (sizeof(From) == 4 && kLanes<Floats> >= 8) {
      // Eight elements must be left in the row.
      const int64_t paired = smaller(span.count, range.columns.count - span.first - 1) / 2 * 2;
      if (paired >= 6) {
        add_in_pairs(weights, paired, pixel, start, depth, sums);
        k = paired;
        pixel += paired * depth;
      }
    }
    for (; k < whole; ++k, pixel = in_register(pixel + depth)) {
      STN_UNROLL
      for (int row = 0; row < Rows; ++row) sums[row] += weights[k] * load<V>(pixel + start[row]);
    }
    if (span.count > 0 && whole < span.count) {
      STN_UNROLL
      for (int row = 0; row < Rows; ++row) {
        From last[4] = {};
        std::memcpy(last, pixel + start[row], 3 * sizeof(From));
        sums[row] += weights[whole] * load<V>(last);
      }
    }
    const auto write = [&](int count) STN_LAMBDA {
      STN_UNROLL
      for (int row = 0; row < Rows; ++row) store_some(to + place[row], sums[row], count);
    };
    x + 1 < range.rows.count ? write(4) : write(depth);
  }
}

}  // namespace

template <class Real>
void mix(const BandRange& range, const Sheet& from, const Sheet& to, int64_t length) {
  using Scalar = ScalarOf<Real>;
  visit_sheets<Real>(from, to, [&](const auto* source, auto* target) {
    const auto with = [&]<class V, int Count>(V, Constant<Count>) {
      mix_blocks<V, Count>(range, source, from.row_stride, target, to.row_stride, length);
    };
    if (length >= 4 * kMostVectors * kLanes<Real>) return with(Real{}, Constant<kMostVectors>{});
    if (length >= 4 * kLanes<Real>) return with(Real{}, Constant<4>{});
    if (length >= 2 * kLanes<Real>) return with(Real{}, Constant<2>{});
    if (length >= kLanes<Real>) return with(Real{}, Constant<1>{});
    if (length >= kLanes<Short<Scalar>>) return with(Short<Scalar>{}, Constant<1>{});
    with(Scalar{}, Constant<1>{});
  });
}

void mix_pixels(const BandRange& range, const Sheet& from, const Sheet& to, int64_t rows,
                int depth) {
  visit_sheets<Floats>(from, to, [&](const auto* source, auto* target) {
    constexpr int kMostRows = 8;
    for (int64_t row = 0; row < rows; row += kMostRows) {
      const int count = int(smaller<int64_t>(kMostRows, rows - row));
      visit_constant<2, kMostRows>(count > 2 ? kMostRows : 2, [&](auto most) {
        mix_rows_of_pixels<most>(range, source + row * from.row_stride, from.row_stride,
                                 target + row * to.row_stride, to.row_stride, count, depth);
      });
    }
  });
}

template void mix<Floats>(const BandRange&, const Sheet&, const Sheet&, int64_t);
template void mix<Doubles>(const BandRange&, const Sheet&, const Sheet&, int64_t);

}  // namespace stnkit
