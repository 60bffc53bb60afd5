// What the kernels share that cover a 2D affine warp of float32 planes in square tiles, and stage
// the box that each tile reads.
//
// A job is one tile of a few channels of an item. A block takes the same tile in several jobs, so
// that one warp can plan them all at once, while the other tiles of each job run beside it.
#pragma once

#include "cuda/plain.cuh"
#include "cuda/stage.cuh"

namespace stnkit {

inline constexpr int kTileSide = kWarp;
inline constexpr int kTileDown = kBlock / kTileSide;       // threads
inline constexpr int kTilePixels = kTileSide / kTileDown;  // to a thread

inline constexpr float kTileReach = 0.5f * (kTileSide - 1);  // from its centre to its last pixel

inline int tiles_along(const Image& image, int axis) {
  return divide_up<int64_t>(image.size[axis], kTileSide);
}

inline int tiles_of(const Image& image) { return tiles_along(image, 0) * tiles_along(image, 1); }

// Whether a plain call suits these kernels, on a GPU with room for them. A crop's boxes are small,
// but otherwise they grow with the ratio of the sizes, which may be up to `most_ratio`.
inline bool suits_tiles(const Sampling& sampling, const Image& input, const Image& output,
                        double most_ratio) {
  bool suits = sampling.rank == 2 && sampling.coordinates.theta.data && !sampling.index.data &&
               input.dtype == Dtype::float32 && output.stride[0] == 1 &&
               output.elements() >= 1 << 20 && output.batch * output.channels <= 65535;
  for (int a = 0; a < 2; ++a) {
    const int64_t shorter = smaller(input.size[a], output.size[a]);
    const int64_t longer = larger(input.size[a], output.size[a]);
    suits &= shorter >= 24 && longer <= 1 << 14 && longer <= most_ratio * shorter;
  }
  return suits && is_plain(sampling, input, output) && reads_in_rows(sampling, input) &&
         attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) >=
             Stage::kBlocksAtOnce * Stage::kBytes;
}

// `output` stands for the upstream gradient in a backward pass.
struct TiledWarp {
  static constexpr int kMostJobs = 3;

  Geometry<float, 2> geometry;
  const float* theta;
  int64_t theta_stride;
  StagedImage input, output;
  Divisor groups, across_output;
  int jobs, block_jobs;  // for each tile, and for each block
  int tiles;
  Lookahead lookahead;

  // `tiles` may include others than the output's.
  static TiledWarp of(const Sampling& sampling, const Image& input, const Image& output,
                      int tiles) {
    const Theta& theta = sampling.coordinates.theta;
    const int groups = output.channels / plain_run(output), jobs = output.batch * groups;
    const int64_t waves = int64_t(tiles) * jobs * kBlock / resident_threads();
    return {Geometry<float, 2>::of(sampling.options, input.size, output.size),
            static_cast<const float*>(theta.data),
            theta.batch_stride,
            StagedImage::of(input),
            StagedImage::of(output),
            Divisor::of(groups),
            Divisor::of(tiles_along(output, 0)),
            jobs,
            int(clamp<int64_t>(waves / 8, 1, kMostJobs)),
            tiles,
            Lookahead(int64_t(tiles) * jobs)};
  }
};

template <class Arguments>
void enqueue_tiles(void (*kernel)(Arguments), const Launch& launch, const Arguments& call) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, Stage::kBytes));
  enqueue(kernel, dim3(call.tiles, divide_up(call.jobs, call.block_jobs)), kBlock, launch, call,
          Stage::kBytes);
}

// The plan of a job.
struct alignas(16) Tile {
  static constexpr float kRounding = 0.25f;  // more than a position can be out by, in pixels

  Stage stage;
  PerAxis<int, 2> corner;
  int item, group;
  int ahead;            // the next job's share of the lookahead, or -1
  float *staged, *own;  // the first channels of what is staged, and of what the tile is in
  float matrix[2][3];

  STN_DEVICE float centre(int axis) const { return corner[axis] + kTileReach; }

  STN_DEVICE MatrixSource<float, 2> source() const {
    return {
        Matrix<float, 2>::load(false, [&](int row, int column) { return matrix[row][column]; })};
  }

  STN_DEVICE PerAxis<float, 2> position(const TiledWarp& call, float x, float y) const {
    return source().position(plain_geometry<true>(call.geometry), PerAxis<float, 2>{x, y},
                             [] { return Matrix<float, 2>{}; });
  }

  // The thread's first pixel. Its others are kTileDown rows apart.
  STN_DEVICE PerAxis<int, 2> first_pixel() const {
    return {corner[0] + int(threadIdx.x % kTileSide), corner[1] + int(threadIdx.x / kTileSide)};
  }

  STN_DEVICE void begin(const TiledWarp& call, int job, int number, const Divisor& across) {
    item = job, group = call.groups.peel(item);
    corner[0] = across.peel(number) * kTileSide, corner[1] = number * kTileSide;
    const auto loaded = load_plain_matrix(call.geometry, call.theta + item * call.theta_stride);
    STN_UNROLL
    for (int i = 0; i < 6; ++i) matrix[i / 3][i % 3] = loaded.input_from_output.entry[i / 3][i % 3];
  }

  // Plans to stage what the tile's pixels read of `read`: along each axis, `count` pixels from
  // first_at(axis, x, y) on. That must be monotonic, with these slopes. Returns whether any of them
  // is in the image.
  template <int C, class Slopes, class FirstAt>
  STN_DEVICE bool cover(const View<int, 2>& tiled, const StagedImage& read, const Slopes& slopes,
                        PerAxis<int, 2> count, FirstAt first_at) {
    PerAxis<int, 2> low, high;
    bool touches = true;
    STN_UNROLL
    for (int a = 0; a < 2; ++a) {
      const auto first_at_end = [&](bool is_high) {
        const auto end = generate<2>(
            [&](int b) { return corner[b] + (slopes[a][b] > 0 == is_high ? kTileSide - 1 : 0); });
        return first_at(a, end[0], end[1]);
      };
      low[a] = first_at_end(false), high[a] = first_at_end(true) + count[a] - 1;
      touches &= low[a] < read.size[a] && high[a] >= 0;
    }
    stage = Stage::of<C>(read, low, high, fabsf(matrix[1][0]) > fabsf(matrix[0][0]));
    const auto first_channel = [&](const View<int, 2>& view) {
      return (view.item<float>(item) + group * C * view.channel_stride).at;
    };
    staged = first_channel(read), own = first_channel(tiled);
    return touches;
  }

  // The same for a tile of the output, and the taps of its points.
  template <class Kernel, int C>
  STN_DEVICE bool cover_taps(const TiledWarp& call) {
    const bool touches = cover<C>(call.output, call.input, matrix, {Kernel::taps, Kernel::taps},
                                  [&](int a, float x, float y) {
                                    return __float2int_rd(position(call, x, y)[a]) - Kernel::before;
                                  });
    // Each strip runs along one of the tile's sides.
    const auto middle = position(call, centre(0), centre(1));
    const float area = fabsf(matrix[0][0] * matrix[1][1] - matrix[0][1] * matrix[1][0]);
    STN_UNROLL
    for (int a = 0; a < 2; ++a) {
      const float x = matrix[1][a], y = -matrix[0][a];
      stage.strips[a] = {
          {x, y},
          -x * middle[0] - y * middle[1],
          kTileReach * area + (Kernel::taps / 2 + kRounding) * (fabsf(x) + fabsf(y))};
    }
    return touches;
  }

  // Whether that is sure to fit, a channel at a time, for every tile of the item.
  template <class Kernel>
  STN_DEVICE bool taps_fit() const {
    const auto side = [&](int a) {
      return (kTileSide - 1) * (fabsf(matrix[a][0]) + fabsf(matrix[a][1])) + Kernel::taps +
             Stage::slack(a);
    };
    return side(0) * side(1) <= Stage::kRoom;
  }

  // Whether all the item's positions are small enough for kRounding to hold. NaN is not.
  STN_DEVICE bool is_near(const TiledWarp& call) const {
    const auto farthest = [&](int a) {
      return fabsf(matrix[a][0]) * call.output.size[0] + fabsf(matrix[a][1]) * call.output.size[1] +
             fabsf(matrix[a][2]);
    };
    return farthest(0) + farthest(1) < 0x1p17f;
  }

  // Waits for the stage.
  STN_DEVICE void wait(const TiledWarp& call) const {
    Stage::wait();
    call.lookahead.fetch_share([&] { return ahead; });
  }

  // Calls visit(channel, Constant<N>{}) for N channels at a time: all C if the stage has room.
  template <int C, class Visit>
  STN_DEVICE void in_passes(Visit visit) const {
    if constexpr (C > 1) {
      if (stage.fits<C>()) return visit(0, Constant<C>{});
    }
    _Pragma("unroll 1") for (int channel = 0; channel < C; ++channel) {
      if (channel) __syncthreads();
      visit(channel, Constant<1>{});
    }
  }
};

// Calls visit(plan) for each of the block's jobs, where make(job) gives a Tile or more.
template <class Make, class Visit>
STN_DEVICE void for_each_job(const TiledWarp& call, Make make, Visit visit) {
  __shared__ decltype(make(0)) plans[TiledWarp::kMostJobs];
  const int first = blockIdx.y * call.block_jobs, count = min(call.block_jobs, call.jobs - first);
  if (const int own = threadIdx.x; own < count) {
    plans[own] = make(first + own);
    plans[own].ahead = own + 1 < count ? (first + own + 1) * call.tiles + int(blockIdx.x) : -1;
  }
  _Pragma("unroll 1") for (int job = 0; job < count; ++job) {
    __syncthreads();
    visit(plans[job]);
  }
}

STN_DEVICE Pixels<float> plane_of(float* first, const View<int, 2>& view, int channel) {
  return opaque(Pixels<float>{first, {}} + channel * view.channel_stride);
}

// Stores the thread's pixels of the tile, in an image of this size. value(p) gives C channels.
template <int C, class Value>
STN_DEVICE void write_tile(const Tile& tile, const View<int, 2>& view, const int (&size)[2],
                           int channel, Value value) {
  const auto [x, top] = tile.first_pixel().values;
  const int rows_left = x < size[0] ? size[1] - top : 0;
  auto row = plane_of(tile.own, view, channel).displaced_by(top * view.stride[1] + x);
  STN_UNROLL
  for (int p = 0; p < kTilePixels; ++p, row = row.displaced_by(kTileDown * view.stride[1])) {
    const auto values = value(p);
    auto to = row;
    STN_UNROLL
    for (int c = 0; c < C; ++c, to = to.displaced_by(int(view.channel_stride))) {
      if (p * kTileDown < rows_left) to.write(int64_t(0), values[c]);
    }
  }
}

// Calls visit(pixel, stencil, taps, read) for a point of an output tile whose taps are staged.
template <class Kernel, int C, class Visit>
STN_DEVICE auto with_staged_taps(const TiledWarp& call, const Tile& tile, const Stage& stage, int p,
                                 Visit visit) {
  const auto first = as_position<float>(tile.first_pixel());
  const PerAxis<float, 2> pixel{first[0], first[1] + p * kTileDown};
  const Stencil<Kernel, float, 2> stencil(tile.position(call, pixel[0], pixel[1]));
  const int stride[] = {1, stage.pitch};
  return visit(pixel, stencil, taps_in_rows(stencil, stride, 0), [&](RowOffset tap, int channel) {
    return stage.origin()[tap.row + tap.column + channel * Stage::kPlane<C>];
  });
}

// Adds the part of theta's gradient that comes from C channels of an output tile.
template <class Kernel, int C>
STN_DEVICE void differentiate_tile(const TiledWarp& call, const Tile& tile, int channel,
                                   MatrixGradient<float, 2>& of_matrix) {
  constexpr bool kPads = !Kernel::pads_the_point;
  const Stage stage = tile.stage;
  stage.fetch<C, kPads>(call.input, plane_of(tile.staged, call.input, channel), call.geometry);
  const auto first = tile.first_pixel();
  const int rows_left = first[0] < call.output.size[0] ? call.output.size[1] - first[1] : 0;
  const auto upstream = plane_of(tile.own, call.output, channel);
  const auto amount = generate<kTilePixels>([&](int p) {
    // Past the output's end, its first pixel stands in.
    const int at = p * kTileDown < rows_left
                       ? (first[1] + p * kTileDown) * call.output.stride[1] + first[0]
                       : 0;
    return generate<C>(
        [&](int c) { return read_plane(upstream, at, c, call.output.channel_stride, true); });
  });
  tile.wait(call);
  STN_UNROLL
  for (int p = 0; p < kTilePixels; ++p) {
    with_staged_taps<Kernel, C>(
        call, tile, stage, p, [&](auto pixel, const auto& stencil, const auto& taps, auto read) {
          auto by_position = slopes_over_channels(stencil, taps, amount[p], read);
          // A point that reads no pixel has no gradient, even where the upstream one is not finite.
          bool counts = p * kTileDown < rows_left;
          STN_UNROLL
          for (int a = 0; a < 2; ++a) {
            counts &= (kPads && call.geometry.boundary[a].holds()) |
                      unsigned(stencil.axis[a].first + Kernel::taps - 1) <
                          call.input.size[a] + Kernel::taps - 1;
          }
          for (float& slope : by_position.values) slope = counts ? slope : 0;
          tile.source().pull_back(call.geometry, pixel, by_position, of_matrix);
        });
  }
}

}  // namespace stnkit
