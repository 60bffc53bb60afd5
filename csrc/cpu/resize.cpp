// Resize as one pass for each axis, over tiles whose intermediate results stay in the cache, so
// that the source and the target each cross memory once. Every pass sums whole lines: along y and z
// those are rows, and along x they are pixels or, if a pixel is shorter than a vector, the columns
// of a strip of rows that has been transposed. Planar rows that grow are permuted instead.
#include "backend.h"
#include "cpu/memory.h"
#include "cpu/mix_permuted.h"
#include "cpu/resize_nearest.h"
#include "cpu/resize_plan.h"
#include "cpu/resize_sparse.h"
#include "cpu/threads.h"

namespace stnkit {
namespace {

struct Box {
  void* data;
  Dtype dtype;
  Extents size, stride;
};

// Nested loops over some axes of two boxes, innermost first, joined wherever both allow it.
struct Loops {
  struct Loop {
    int64_t count = 1, from = 0, to = 0;
  };
  Loop loop[kBoxAxes + 1];
  int depth = 0;

  void add(int64_t count, int64_t from, int64_t to) {
    if (count == 1) return;
    if (depth > 0) {
      Loop& inner = loop[depth - 1];
      if (from == inner.from * inner.count && to == inner.to * inner.count) {
        inner.count *= count;
        return;
      }
    }
    loop[depth++] = {count, from, to};
  }

  // Calls visit(offset in one box, offset in the other), leaving the `kept` inner loops to it.
  template <class Visit>
  void run(int kept, Visit visit) const {
    int64_t at[kBoxAxes + 1] = {}, from = 0, to = 0;
    for (int i = kept; visit(from, to), i < depth;) {
      for (i = kept; i < depth && ++at[i] == loop[i].count; ++i) {
        from -= (loop[i].count - 1) * loop[i].from;
        to -= (loop[i].count - 1) * loop[i].to;
        at[i] = 0;
      }
      if (i == depth) return;
      from += loop[i].from;
      to += loop[i].to;
    }
  }
};

Sheet sheet_at(const Box& box, int64_t offset, int64_t row_stride, int64_t column_stride = 1) {
  return {advanced(box.data, box.dtype, offset), box.dtype, row_stride, column_stride};
}

template <class Real>
class Resize {
  using Scalar = ScalarOf<Real>;

 public:
  Resize(const Bands (&bands)[kMaxRank], const Image& source, const Image& target,
         const ResizePlan& plan)
      : bands_(bands), source_(source), target_(target), plan_(plan) {}

  void run(Launch& launch) const {
    int64_t tiles = 1;
    for (int a = 0; a < kBoxAxes; ++a) tiles *= divide_up(extents_of(target_)[a], plan_.tile[a]);
    const int workers = int(smaller<int64_t>(workers_for(plan_.cycles), tiles));
    const int64_t room = buffers() * aligned(plan_.buffer_size) + aligned(plan_.strip_input_size) +
                         aligned(plan_.strip_output_size);
    Temporaries temporaries(launch.scratch);
    Scalar* memory = temporaries.take<Scalar>(workers * room);
    if (!temporaries.enough()) return;
    for_each_task(workers, tiles,
                  [&](int worker, int64_t tile) { make_tile(tile, memory + worker * room); });
  }

 private:
  static int64_t aligned(int64_t count) {
    return round_up<int64_t>(count, Scratch::kAlignment / sizeof(Scalar));
  }

  int buffers() const { return smaller(plan_.passes - 1, 2); }

  // The axis that is at place `i` in memory, fastest first.
  int axis_at(int i) const {
    return !plan_.interleaved || i == kBatchAxis ? i : i == 0 ? kChannelAxis : i - 1;
  }

  Box dense(Scalar* memory, const Extents& size) const {
    Box box{memory, kDtypeOf<Scalar>, size};
    for (int64_t i = 0, step = 1; i < kBoxAxes; step *= size[axis_at(i++)]) {
      box.stride[axis_at(i)] = step;
    }
    return box;
  }

  static Box part(const Image& image, const Extents& first, const Extents& size) {
    const Extents stride = strides_of(image);
    int64_t offset = 0;
    for (int a = 0; a < kBoxAxes; ++a) offset += first[a] * stride[a];
    return {advanced(image.data, image.dtype, offset), image.dtype, size, stride};
  }

  void make_tile(int64_t number, Scalar* memory) const {
    const Extents whole = extents_of(target_);
    Extents first, size;
    for (int a = 0; a < kBoxAxes; ++a) {
      const int64_t tiles = divide_up(whole[a], plan_.tile[a]);
      first[a] = number % tiles * plan_.tile[a];
      size[a] = smaller(plan_.tile[a], whole[a] - first[a]);
      number /= tiles;
    }
    const Box target = part(target_, first, size);
    BandRange ranges[kMaxRank];
    for (int pass = 0; pass < plan_.passes; ++pass) {
      const int a = plan_.axis[pass];
      if (a == ResizePlan::kCopy) continue;
      const Bands& bands = bands_[a];
      ranges[a] =
          BandRange::of(bands, {first[a], size[a]}, {0, bands.columns}, bands.reach(plan_.tile[a]));
      first[a] = ranges[a].columns.first;
      size[a] = ranges[a].columns.count;
    }

    Box from = part(source_, first, size);
    Scalar* strips = memory + buffers() * aligned(plan_.buffer_size);
    for (int pass = 0; pass < plan_.passes; ++pass) {
      const int a = plan_.axis[pass];
      if (a != ResizePlan::kCopy) size[a] = ranges[a].rows.count;
      const Box to = pass + 1 == plan_.passes
                         ? target
                         : dense(memory + pass % 2 * aligned(plan_.buffer_size), size);
      if (volume(size) == 0) {
        // No output of this tile reads anything, and a later pass will write its zeros.
      } else if (a == ResizePlan::kCopy) {
        copy_box(from, to);
      } else if (a == 0 && plan_.along_x == AlongX::pixels) {
        mix_by_pixel(ranges[a], from, to);
      } else if (a == 0 && plan_.along_x == AlongX::strips) {
        if (!mix_permuted(ranges[a], from, to)) mix_transposed(ranges[a], from, to, strips);
      } else {
        mix_along(a, ranges[a], from, to);
      }
      from = to;
    }
  }

  // Loops over the axes from place `begin` in memory on, but for `skipped`.
  Loops loops_over(const Box& from, const Box& to, int begin, int skipped, Loops loops = {}) const {
    for (int i = begin; i < kBoxAxes; ++i) {
      const int a = axis_at(i);
      if (a != skipped) loops.add(to.size[a], from.stride[a], to.stride[a]);
    }
    return loops;
  }

  void copy_box(const Box& from, const Box& to) const {
    const Loops loops = loops_over(from, to, 0, -1);
    const auto &columns = loops.loop[0], &rows = loops.loop[1];
    loops.run(2, [&](int64_t read, int64_t written) {
      copy<Real>(sheet_at(from, read, rows.from, columns.from),
                 sheet_at(to, written, rows.to, columns.to), rows.count, columns.count);
    });
  }

  void mix_along(int a, const BandRange& range, const Box& from, const Box& to) const {
    // The innermost loop is the line: it starts as one element, and takes in whatever is adjacent.
    Loops line;
    line.loop[line.depth++] = {1, 1, 1};
    const Loops loops = loops_over(from, to, 0, a, line);
    loops.run(1, [&](int64_t read, int64_t written) {
      mix<Real>(range, sheet_at(from, read, from.stride[a]), sheet_at(to, written, to.stride[a]),
                loops.loop[0].count);
    });
  }

  void mix_by_pixel(const BandRange& range, const Box& from, const Box& to) const {
    const Loops loops = loops_over(from, to, 2, -1);
    const auto& rows = loops.loop[0];
    loops.run(1, [&](int64_t read, int64_t written) {
      mix_pixels(range, sheet_at(from, read, rows.from), sheet_at(to, written, rows.to), rows.count,
                 int(to.size[kChannelAxis]));
    });
  }

  // False if the strips must do it, which give the same result.
  bool mix_permuted(const BandRange& range, const Box& from, const Box& to) const {
    if (!plan_.may_permute || !PermutedBands::suits(range, volume(to.size) / to.size[0]))
      return false;
    const Loops loops = loops_over(from, to, 1 + plan_.interleaved, -1);
    const auto& rows = loops.loop[0];
    PermutedBands part;
    for (int64_t x = 0; x < range.rows.count;) {
      if ((x = part.take(range, x)) == 0) return false;
      loops.run(1, [&](int64_t read, int64_t written) {
        part.mix(sheet_at(from, read, rows.from), sheet_at(to, written, rows.to), rows.count);
      });
    }
    return true;
  }

  void mix_transposed(const BandRange& range, const Box& from, const Box& to,
                      Scalar* strips) const {
    const int64_t depth = plan_.interleaved ? to.size[kChannelAxis] : 1;
    const int64_t most_inputs = range.bands->reach(plan_.strip_outputs);
    Scalar *inputs = strips, *outputs = strips + aligned(plan_.strip_input_size);
    const Loops loops = loops_over(from, to, 1 + plan_.interleaved, -1);
    const auto& rows = loops.loop[0];
    loops.run(1, [&](int64_t read, int64_t written) {
      for (int64_t done = 0; done < rows.count; done += plan_.strip_rows) {
        // A short last strip takes in earlier rows again, until it is whole vectors tall.
        const int64_t wanted =
            smaller(round_up<int64_t>(rows.count - done, kLanes<Real>), rows.count);
        const int64_t height = smaller(plan_.strip_rows, wanted);
        const int64_t row = smaller(done, rows.count - height);
        const Sheet source = sheet_at(from, read + row * rows.from, rows.from);
        const Sheet target = sheet_at(to, written + row * rows.to, rows.to);
        for (int64_t x = 0; x < range.rows.count; x += plan_.strip_outputs) {
          const Span piece{range.rows.first + x,
                           smaller(plan_.strip_outputs, range.rows.count - x)};
          const auto part = BandRange::of(*range.bands, piece, range.columns, most_inputs);
          if (part.columns.count > 0) {
            copy<Real>(source.at(0, (part.columns.first - range.columns.first) * depth),
                       {inputs, kDtypeOf<Scalar>, 1, height}, height, part.columns.count * depth);
          }
          mix<Real>(part, {inputs, kDtypeOf<Scalar>, depth * height, 1},
                    {outputs, kDtypeOf<Scalar>, depth * height, 1}, depth * height);
          copy<Real>({outputs, kDtypeOf<Scalar>, 1, height}, target.at(0, x * depth), height,
                     piece.count * depth);
        }
      }
    });
  }

  const Bands (&bands_)[kMaxRank];
  const Image &source_, &target_;
  const ResizePlan& plan_;
};

}  // namespace

void build_bands(const Bands (&bands)[kMaxRank], int rank, bool precise, Launch&) {
  constexpr double kCyclesPerWeight = 40;
  for (int a = 0; a < rank; ++a) {
    const Bands& table = bands[a];
    const int workers = workers_for(kCyclesPerWeight * table.rows * table.width);
    for_each_task(workers, table.rule.outputs,
                  [&](int, int64_t output) { table.sums[output] = table.partial_sum(output); });
    for_each_task(workers, table.rows, [&](int, int64_t row) {
      precise ? table.write_row<double>(row) : table.write_row<float>(row);
    });
  }
}

void resize(const Bands (&bands)[kMaxRank], int rank, const Image& source, const Image& target,
            Launch& launch) {
  prefer_huge_pages(target);
  bool copies = true;
  for (const Bands& axis : bands) {
    copies &= axis.transposed ? is_identity(axis) : axis.rule.copies();
  }
  if (copies) return resize_nearest(bands, source, target, launch);
  visit_vector(source.dtype == Dtype::float64, [&]<class Real>(Real) {
    const ResizePlan plan(bands, rank, source, target, kLanes<Real>);
    if (sparse_resize_cycles(bands, source, target, kLanes<Real>) < plan.cycles) {
      return resize_sparse<Real>(bands, source, target, launch);
    }
    Resize<Real>(bands, source, target, plan).run(launch);
  });
}

}  // namespace stnkit
