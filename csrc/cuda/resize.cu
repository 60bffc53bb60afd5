// Resize and its backward: the banded product over up to three axes, in one kernel.
//
// A block makes a tile of target rows. It first sums down the source's columns, 16 bytes a load,
// into shared memory, and then applies x's bands to those sums. Shrinking is bound by reading the
// source and enlarging by writing the target.
//
// Shared memory is a stack of lines of 16-byte cells, so that the second pass gets several sums
// for each weight and address. A cell holds one element of neighbouring rows or, where the
// channels come in vectors, neighbouring channels of one pixel.
#include "backend.h"
#include "cuda/resize_rows.cuh"

namespace stnkit {
namespace {

constexpr int kMostRows = 128;
constexpr int kBlocksAtOnce = 4;  // on a processor

// Reads `Loaded` elements at a time, and writes `Stored`: both a vector, or else Stored is 1.
template <class T, int Loaded, int Stored>
struct Layout {
  using Real = RealOf<T>;
  static constexpr int lanes = kVectorWidth<Real>;  // in a cell
  using Cell = Pack<Real, lanes>;
  // A thread of the second pass sums this many lines, which make this many rows.
  static constexpr int lines = Stored == 1 ? 2 : Stored / lanes;
  static constexpr int rows = Stored == 1 ? lines * lanes : 1;
  // A thread of the first pass makes all the rows of its cells if its registers hold them.
  // Otherwise threads side by side take one row each.
  static constexpr bool whole_cells = Stored == 1 && Loaded * sizeof(Real) <= 32;
  static constexpr int rows_abreast = Stored == 1 && !whole_cells ? lanes : 1;

  // Neighbouring threads read a line at a stride of the ratio. A spare cell in every 8 spreads
  // them over the banks even when that is a power of two.
  static STN_INLINE int skewed(int cell) { return Stored == 1 ? cell + (cell >> 3) : cell; }
};

struct Product {
  Rows rows;
  int chunk;  // channels in a tile
  int tile_rows, tile_width;
  Divisor chunks, tiles_across;
  bool flat;  // a tile's part of a source row is contiguous, channels and all
  int line_cells, line_pitch, lines;
  Divisor reach;  // the most source rows that the rows of a cell sum between them
  Divisor loads_per_row, stores_per_row, cells_per_pixel, weight_pitch;
  int processors, stagger_ns;  // see enqueue_product

  template <class Real>
  int64_t shared_bytes() const {
    return tile_rows * sizeof(Row<Real>) +
           int64_t(lines) * (line_pitch + reach.value) * kVectorBytes +
           tile_width * (sizeof(int2) + weight_pitch.value * sizeof(Real));
  }
};

template <class T, int Loaded, int Stored>
__global__ void __launch_bounds__(kBlock, kBlocksAtOnce)
    banded_product(const __grid_constant__ Product call) {
  using L = Layout<T, Loaded, Stored>;
  using Real = typename L::Real;
  using Cell = typename L::Cell;
  extern __shared__ uint4 shared[];
  __shared__ int shared_count[kMostRows / L::lanes];
  auto* tile = reinterpret_cast<Row<Real>*>(shared);
  Cell* cells = reinterpret_cast<Cell*>(tile + call.tile_rows);
  Cell* y_weights = cells + call.lines * call.line_pitch;
  int2* spans = reinterpret_cast<int2*>(y_weights + call.lines * call.reach.value);
  Real* weights = reinterpret_cast<Real*>(spans + call.tile_width);

  if (call.stagger_ns && blockIdx.x < kBlocksAtOnce * call.processors) {
    for (int turn = blockIdx.x / call.processors; turn > 0; --turn) __nanosleep(call.stagger_ns);
  }
  const Rows& rows = call.rows;
  const Bands& bands = rows.bands[0];
  const int per_pixel = call.cells_per_pixel.value;
  int down = blockIdx.x;
  const int64_t first_channel = int64_t(call.chunks.peel(down)) * call.chunk;
  const int64_t first_x = int64_t(call.tiles_across.peel(down)) * call.tile_width;
  const int64_t first_row = int64_t(down) * call.tile_rows;
  const int channels = smaller<int64_t>(call.chunk, rows.channels - first_channel);
  const int width = smaller<int64_t>(call.tile_width, bands.rows - first_x);
  const int height = smaller<int64_t>(call.tile_rows, rows.count - first_row);

  // A line starts on a whole load, `origin` cells into a source row, and is `end` cells long.
  constexpr int kCellsPerLoad = Loaded / Stored;
  const Span last = bands.span(first_x + width - 1);
  const int64_t first_column = bands.span(first_x).first;
  const int64_t origin = first_column * per_pixel & -kCellsPerLoad;
  const int end =
      clamp<int64_t>((last.first + last.count) * per_pixel - origin, 0, call.line_cells);

  if (threadIdx.x < call.tile_rows)
    tile[threadIdx.x] = rows.at<Real>(first_row + min(int(threadIdx.x), height - 1));
  for (int x = kBlock - 1 - threadIdx.x; x < width; x += kBlock) {
    const Span span = bands.span(first_x + x);
    const int64_t start = span.first * per_pixel - origin;
    const bool in_line = start >= 0 && start + span.count * per_pixel <= end;
    spans[x] = {int(start), in_line ? int(span.count) : 0};
  }
  const Real* own_weights = bands.row_weights<Real>(first_x);
  for (int i = threadIdx.x; i < width * call.weight_pitch.value; i += kBlock) {
    int x = i;
    const int k = call.weight_pitch.peel(x);
    if (k < int(bands.width)) weights[i] = __ldg(own_weights + (x * int(bands.width) + k));
  }
  __syncthreads();

  if constexpr (L::whole_cells) {
    share_source_rows(tile, call.lines, call.reach, shared_count, y_weights);
    __syncthreads();
  }

  const auto source = Pixels<T>{rows.source.data, {}} +
                      (call.flat ? origin * Stored
                                 : first_column * rows.source.stride[0] +
                                       first_channel * rows.source.channel_stride);
  const auto sum_columns = [&]<int D>(Constant<D>) {
    const int items = divide_up(height, Stored == 1 ? L::lanes : 1) * call.loads_per_row.value;
    for (int i = threadIdx.x / L::rows_abreast; i < items; i += kBlock / L::rows_abreast) {
      int group = i;
      const int cell = call.loads_per_row.peel(group) * kCellsPerLoad;
      const int lane = threadIdx.x % L::rows_abreast,
                row = group * (Stored == 1 ? L::lanes : 1) + lane;
      if (cell >= end || row >= height) continue;
      int64_t offset = cell * Stored;
      if (!call.flat) {
        int x = cell;
        const int channel = call.cells_per_pixel.peel(x) * Stored;
        if (channel >= channels) continue;
        offset = x * rows.source.stride[0] + channel * rows.source.channel_stride;
      }
      if constexpr (Stored == 1) {
        Cell* to = cells + group * call.line_pitch + L::skewed(cell);
        if (L::whole_cells && shared_count[group] >= 0) {
          const auto sums =
              sum_shared_column<D, Loaded>(rows, tile[row], shared_count[group],
                                           y_weights + group * call.reach.value, source + offset);
          STN_UNROLL
          for (int k = 0; k < Loaded; ++k) to[L::skewed(k)] = sums[k];
          continue;
        }
        _Pragma("unroll 1") for (int own = lane; own < L::lanes; own += L::rows_abreast) {
          const auto sums =
              sum_column<D, Real, Loaded>(rows, tile[group * L::lanes + own], source + offset);
          STN_UNROLL
          for (int k = 0; k < Loaded; ++k) to[L::skewed(k)].lane[own] = sums.lane[k];
        }
      } else {
        const auto sums = sum_column<D, Real, Loaded>(rows, tile[row], source + offset);
        STN_UNROLL
        for (int line = 0; line < L::lines; ++line) {
          Cell value;
          STN_UNROLL
          for (int k = 0; k < L::lanes; ++k) value.lane[k] = sums.lane[line * L::lanes + k];
          cells[(row * L::lines + line) * call.line_pitch + cell] = value;
        }
      }
    }
  };
  if (rows.rank == 2) {
    sum_columns(Constant<2>{});
  } else if (rows.rank == 3) {
    sum_columns(Constant<3>{});
  } else {
    sum_columns(Constant<1>{});
  }
  __syncthreads();

  const auto target = Pixels<T>{rows.target.data, {}} +
                      (first_row * rows.length + first_x * rows.channels + first_channel);
  for (int i = threadIdx.x; i < divide_up(height, L::rows) * call.stores_per_row.value;
       i += kBlock) {
    int group = i;
    int x = call.stores_per_row.peel(group);
    const int in_pixel = call.cells_per_pixel.peel(x);
    if (x >= width || in_pixel * Stored >= channels) continue;
    const int2 span = spans[x];
    const Real* weight = weights + x * call.weight_pitch.value;
    const Cell* from = cells + group * L::lines * call.line_pitch;
    Sums<Real, Stored> total[L::rows] = {};
    int cell = span.x + in_pixel;
    _Pragma("unroll 1") for (const Real* stop = weight + span.y; weight < stop;
                             ++weight, cell += per_pixel) {
      STN_UNROLL
      for (int line = 0; line < L::lines; ++line) {
        const Cell value = from[line * call.line_pitch + L::skewed(cell)];
        STN_UNROLL
        for (int k = 0; k < L::lanes; ++k) {
          const int j = line * L::lanes + k;
          total[j / Stored].lane[j % Stored] += *weight * value.lane[k];
        }
      }
    }
    const int row = group * L::rows;
    auto to = target + (row * rows.length + x * rows.channels + in_pixel * Stored);
    STN_UNROLL
    for (int r = 0; r < L::rows; ++r, to = to + rows.length) {
      if (r < height - row) to.write(int64_t(0), total[r]);
    }
  }
}

// Finds the tile. Returns false if not even one pixel's band fits in shared memory.
template <class T, int Loaded, int Stored>
bool plan_tile(Product& call) {
  using L = Layout<T, Loaded, Stored>;
  constexpr int kCellsPerLoad = Loaded / Stored;
  const Rows& rows = call.rows;
  const Bands& bands = rows.bands[0];
  // With the kernel's own arrays, this is within the 48 KB that every GPU grants unasked.
  const int64_t budget = 46 << 10;
  const int64_t most_stored = 64 * kBlock;  // elements; larger tiles leave the last wave ragged
  const int64_t enough_blocks = resident_threads() / kBlock, per_pixel = call.chunk / Stored;
  if (bands.width > budget) return false;
  // Rows whose bands would crowd out the lines are summed one by one.
  const int64_t reach = rows.bands[1].reach(L::lanes);
  call.reach = Divisor::of(L::whole_cells && reach <= 256 ? reach : 1);
  call.weight_pitch = Divisor::of(bands.width | 1);
  call.cells_per_pixel = Divisor::of(per_pixel);
  call.chunks = Divisor::of(checked_count(divide_up<int64_t>(rows.channels, call.chunk)));

  const auto fits = [&](int height, int width) {
    call.tile_rows = height, call.tile_width = width;
    const int64_t cells = smaller(bands.reach(width) * per_pixel + kCellsPerLoad - 1, budget);
    call.line_cells = divide_up<int64_t>(cells, kCellsPerLoad) * kCellsPerLoad;
    call.line_pitch = L::skewed(call.line_cells);
    call.lines = height / L::rows * L::lines;
    return call.shared_bytes<typename L::Real>() <= budget &&
           (width == 1 || height * width * call.chunk <= most_stored);
  };
  // Roughly the instructions that the slowest thread of a block runs, times the waves of blocks.
  const int64_t z_rows = rows.bands[2].width;
  const int64_t load_cost = 30 * z_rows * (L::whole_cells ? reach : rows.bands[1].width) + 60;
  const int64_t store_cost = 15 * bands.width + 40, block_cost = 200;
  const auto loads = [&] {
    return call.tile_rows / (L::whole_cells ? L::lanes : 1) * (call.line_cells / kCellsPerLoad);
  };
  const auto stores = [&] { return call.tile_rows / L::rows * call.tile_width * int(per_pixel); };
  const auto cost = [&](int64_t across) {
    const double blocks =
        std::ceil(double(rows.count) / call.tile_rows) * across * call.chunks.value;
    return (divide_up(loads(), kBlock) * load_cost + divide_up(stores(), kBlock) * store_cost +
            block_cost) *
           larger(blocks / enough_blocks + 0.5, 1.0);
  };

  int height = 0, width = 0;
  double least = INFINITY;
  for (int64_t across = divide_up<int64_t>(bands.rows, 1024); true; across += 1 + across / 6) {
    const int even = divide_up(bands.rows, across);
    bool is_small = false;
    for (int groups = 1; groups * L::rows <= kMostRows && fits(groups * L::rows, even);
         groups += 1 + groups / 4) {
      if (const double own = cost(across); own < least)
        least = own, height = call.tile_rows, width = even;
      if (groups == 1) is_small = 8 * larger(loads(), stores()) <= kBlock;
      if (call.tile_rows >= rows.count) break;
    }
    if (even == 1 || is_small) break;
  }
  if (!height) return false;
  fits(height, width);

  call.tiles_across = Divisor::of(checked_count(divide_up<int64_t>(bands.rows, width)));
  call.loads_per_row = Divisor::of(call.line_cells / kCellsPerLoad);
  call.stores_per_row = Divisor::of(width * per_pixel);
  return true;
}

template <class T, int Loaded, int Stored>
bool enqueue_product(Product call, const Launch& launch) {
  if (!plan_tile<T, Loaded, Stored>(call)) return false;
  const int64_t down = divide_up<int64_t>(call.rows.count, call.tile_rows);
  const unsigned blocks = checked_count(down * call.tiles_across.value * call.chunks.value);
  // Blocks that start together stay in step, and memory would idle during all their second passes.
  // So a processor's first blocks start one after another, as fast as it can be fed their sources.
  constexpr int kBytesPerNs = 20;
  call.processors = attribute(cudaDevAttrMultiProcessorCount);
  if (blocks >= 3 * kBlocksAtOnce * call.processors &&
      call.rows.source.elements() > 2 * call.rows.target.elements()) {
    call.stagger_ns =
        smaller<int64_t>(call.rows.source.elements() * sizeof(T) / blocks / kBytesPerNs, 8000);
  }
  enqueue(banded_product<T, Loaded, Stored>, blocks, kBlock, launch, call,
          call.shared_bytes<RealOf<T>>());
  return true;
}

template <class T>
void multiply(const Rows& rows, const Launch& launch) {
  constexpr int V = kVectorWidth<T>;
  const Image &source = rows.source, &target = rows.target;
  // Fewer channels to a tile leave room for wider bands.
  for (int64_t most = 64; most > 0; most /= 8) {
    const bool vectors = most >= V && has_channel_vectors(source) && has_channel_vectors(target);
    const int64_t unit = vectors ? V : 1;
    const int chunk = unit * divide_up(rows.channels / unit, divide_up(rows.channels, most));
    const bool flat = source.stride[0] == chunk && chunk == rows.channels &&
                      (chunk == 1 || source.channel_stride == 1);
    const bool aligned =
        flat && is_vector_aligned(
                    source, {source.size[0] * chunk, source.stride[1], source.stride[2],
                             source.batch_stride, rows.planes > 1 ? source.channel_stride : 0});
    const Product call{.rows = rows, .chunk = chunk, .flat = flat};
    if (vectors   ? enqueue_product<T, V, V>(call, launch)
        : aligned ? enqueue_product<T, V, 1>(call, launch)
                  : enqueue_product<T, 1, 1>(call, launch)) {
      return;
    }
  }
  sum_windows_by_blocks(rows, launch);
}

}  // namespace

void resize(const Bands (&bands)[kMaxRank], int rank, const Image& source, const Image& target,
            Launch& launch) {
  const Rows rows = Rows::of(bands, rank, source, target);
  if (try_direct_resize(rows, launch)) return;
  if (rows.copies()) return copy_rows(rows, launch);
  if (try_walk_rows(rows, launch)) return;
  visit_element(source.dtype, [&]<class T>(T) { multiply<T>(rows, launch); });
}

}  // namespace stnkit
