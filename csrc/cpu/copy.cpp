// Converting copies. The target's rows are made the contiguous direction; the source then runs
// either the same way, or across, which is a transposition in tiles of 4 elements by one vector.
#include "cpu/copy.h"

#include "cpu/runs.h"

namespace stnkit {
namespace {

// A transposition works in chunks of this side, so that half-used cache lines are finished soon.
constexpr int64_t kChunk = 1024;

template <class Real, class From, class To>
struct Copy {
  using Scalar = ScalarOf<Real>;
  static constexpr int L = kLanes<Real>;

  const From* from;
  To* to;
  int64_t from_row, from_column, to_row, to_column;
  int64_t rows, columns;

  void by_element(int64_t first_row = 0) const {
    const Copy c = *this;
    for (int64_t row = first_row; row < c.rows; ++row) {
      for (int64_t column = 0; column < c.columns; ++column) {
        store(c.to + row * c.to_row + column * c.to_column,
              load<Scalar>(c.from + row * c.from_row + column * c.from_column));
      }
    }
  }

  template <class V>
  void by_row(int64_t count) const {
    const Copy c = *this;
    for (int64_t row = 0; row < count; ++row) {
      const From* source = c.from + row * c.from_row;
      To* target = c.to + row * c.to_row;
      if (c.from_column == 0) {
        const V value = broadcast<V>(load<Scalar>(source));
        for_each_block(c.columns, kLanes<V>,
                       [&](int64_t i) STN_LAMBDA { store(target + i, value); });
      } else {
        for_each_block(c.columns, kLanes<V>,
                       [&](int64_t i) STN_LAMBDA { store(target + i, load<V>(source + i)); });
      }
    }
  }

  template <int N>
  void unmix() const {
    const Copy c = *this;
    for_each_block(c.columns, L, [&](int64_t column) STN_LAMBDA {
      Real lines[N];
      load_interleaved(c.from + column * N, lines);
      STN_UNROLL
      for (int j = 0; j < N; ++j) store(c.to + j * c.to_row + column, lines[j]);
    });
  }

  template <int N>
  void mix() const {
    const Copy c = *this;
    for_each_block(c.rows, L, [&](int64_t row) STN_LAMBDA {
      Real lines[N];
      STN_UNROLL
      for (int j = 0; j < N; ++j) lines[j] = load<Real>(c.from + j * c.from_column + row);
      store_interleaved(c.to + row * N, lines);
    });
  }

  // `count` tiles, the first at (row, column), each `rows_on` and `columns_on` from the last.
  STN_APART void transpose_tiles(int64_t row, int64_t column, int64_t rows_on, int64_t columns_on,
                                 int64_t count) const {
    const Copy c = *this;
    const From* source = c.from + column * c.from_column + row;
    To* target = c.to + row * c.to_row + column;
    const int64_t source_step = columns_on * c.from_column + rows_on;
    const int64_t target_step = rows_on * c.to_row + columns_on;
    for (; count > 0; --count) {
      Real run[4];
      load_runs([&](int lane) STN_LAMBDA { return source + lane * c.from_column; }, run);
      // Padding lands on the last row, before that is written.
      STN_UNROLL
      for (int j = 3; j >= 0; --j)
        store(target + smaller<int64_t>(j, c.rows - 1) * c.to_row, run[j]);
      source = in_register(source + source_step);
      target = in_register(target + target_step);
    }
  }

  // The inner loop follows the longer side. Planes whose stride is a power of two share a cache
  // set, so only a few of them can be walked at once.
  void transpose_by_loads() const {
    const bool wide = columns > rows;
    const int64_t along = wide ? columns : rows, step = wide ? L : 4;
    for (int64_t start = 0; start < along; start += kChunk) {
      const int64_t length = smaller(kChunk, along - start);
      for_each_block(wide ? rows : columns, wide ? 4 : L, [&](int64_t across) {
        const auto tiles = [&](int64_t first, int64_t count) {
          wide ? transpose_tiles(across, first, 0, L, count)
               : transpose_tiles(first, across, 4, 0, count);
        };
        tiles(start, length / step);
        if (length % step) tiles(along - step, 1);
      });
    }
  }

  void transpose_by_stores() const {
    const Copy c = *this;
    for_each_block(c.rows, L, [&](int64_t row) STN_LAMBDA {
      for_each_block(c.columns, 4, [&](int64_t column) STN_LAMBDA {
        Real run[4] = {};
        STN_UNROLL
        for (int j = 0; j < 4; ++j) {
          if (j < c.columns) run[j] = load<Real>(c.from + (column + j) * c.from_column + row);
        }
        To* target = c.to + row * c.to_row + column;
        store_runs([&](int lane) STN_LAMBDA { return target + lane * c.to_row; }, run);
      });
    });
  }

  void run(bool from_padded, bool to_padded) {
    // Sums in double of a narrower dtype are rare, and not worth the code.
    if constexpr (sizeof(Scalar) == 4 || std::is_same_v<From, To>) {
      if (to_column == 1 && from_column <= 1) {
        if (to_row == columns && from_row == columns * from_column) columns *= rows, rows = 1;
        if (columns >= L) return by_row<Real>(rows);
        if (columns >= kLanes<Short<Scalar>>) return by_row<Short<Scalar>>(rows);
        // A short row may run over into padding, or into the next row if that follows at once.
        if (columns > 1 && (from_padded || from_row == columns * from_column) &&
            (to_padded || to_row == columns)) {
          by_row<Short<Scalar>>(rows - 1);
          return by_element(rows - 1);
        }
      } else if (to_column == 1 && from_row == 1) {
        if (columns >= L && from_column == rows && rows == 2) return unmix<2>();
        if (columns >= L && from_column == rows && rows == 3) return unmix<3>();
        if (rows >= L && to_row == columns && columns == 2) return mix<2>();
        if (rows >= L && to_row == columns && columns == 3) return mix<3>();
        if (columns >= L && (rows >= 4 || from_padded)) return transpose_by_loads();
        if (rows >= L && (columns >= 4 || to_padded)) return transpose_by_stores();
      }
    }
    by_element();
  }
};

template <class Real, class From, class To>
void copy_as(const Sheet& from, const Sheet& to, int64_t rows, int64_t columns) {
  Copy<Real, From, To>{static_cast<const From*>(from.data),
                       static_cast<To*>(to.data),
                       from.row_stride,
                       from.column_stride,
                       to.row_stride,
                       to.column_stride,
                       rows,
                       columns}
      .run(from.padded, to.padded);
}

}  // namespace

template <class Real>
void copy(const Sheet& from, const Sheet& to, int64_t rows, int64_t columns) {
  using Scalar = ScalarOf<Real>;
  if (rows > 1 && (columns == 1 || (to.column_stride != 1 && to.row_stride == 1))) {
    return copy<Real>(from.transposed(), to.transposed(), columns, rows);
  }
  if (to.dtype == kDtypeOf<Scalar>) {
    visit_element<Scalar>(from.dtype,
                          [&]<class E>(E) { copy_as<Real, E, Scalar>(from, to, rows, columns); });
  } else {
    visit_element<Scalar>(to.dtype,
                          [&]<class E>(E) { copy_as<Real, Scalar, E>(from, to, rows, columns); });
  }
}

template void copy<Floats>(const Sheet&, const Sheet&, int64_t, int64_t);
template void copy<Doubles>(const Sheet&, const Sheet&, int64_t, int64_t);

}  // namespace stnkit
