// Both gradients of a plain call in one kernel, which pools the input's. With few channels that
// spares reading the grid and the upstream gradient twice, and placing each stencil twice.
//
// A block that has a small item to itself also clears its image, so that the call is one launch.
#include <numeric>

#include "cuda/plain_gradient.cuh"
#include "cuda/plain_scatter.cuh"
#include "cuda/pool.cuh"

namespace stnkit {
namespace {

template <int D>
struct PlainScatter : PlainGradient<D> {
  View<int, D> sums;
  Target<D> target;
  Walked walked;
  int cleared;  // elements of the image that each block clears
};

// Returns the block's part of theta's gradient, as ThetaSum::over_block does. `kLoops` says that
// the block may take more tiles, and then `is_first` is true until one has used the pool.
template <int C, bool kBoth, bool kLoops, class Kernel, int D, bool kMatrix, int P>
STN_DEVICE float scatter_tile(const PlainScatter<D>& call,
                              PlainThread<Kernel, D, kMatrix, true, P>& thread, bool was_walked,
                              bool& is_first) {
  using Own = Stencil<Kernel, float, D>;
  auto point = thread.advance();
  bool all_interior = true, any_live = false;
  STN_UNROLL
  for (auto& one : point.values) {
    const bool interior = Own::is_plain(thread.geometry, one.position);
    all_interior &= interior;
    any_live |= one.live &= !(was_walked && interior);
  }
  if (was_walked && !__any_sync(kWholeWarp, __syncthreads_or(any_live))) return 0;

  const int channels = C < 4 || kBoth ? C : call.group_channels;
  const auto place =
      generate<P>([&](int p) { return point[p].live ? call.output.offset(point[p].pixel) : -1; });
  float amount[C][P];
  const auto read = [&](int done) {
    const int first = thread.group * channels + done;
    if constexpr (kBoth) {
      read_amounts<float>(call.output, thread.item, place, first, channels - done, amount);
    } else {
      read_amounts(call.output, thread.item, place, first, channels - done, amount);
    }
  };
  read(0);
  const int64_t image = checked_image(call.index, thread.item);
  float* sums = thread.template first_channel<float>(call.sums, image).at;
  if (is_first) {
    clear_pool(call.target.pool_size);
    _Pragma("unroll 1") for (int i = threadIdx.x; i < call.cleared; i += blockDim.x) sums[i] = 0;
    is_first = false;
  }

  const bool is_interior = __all_sync(kWholeWarp, all_interior);
  const auto stencil_at = [&](auto interior, const PerAxis<float, D>& position) {
    return interior ? Own(position) : Own(thread.geometry, position);
  };
  float of_theta = 0;
  if constexpr (kBoth) {
    const auto input = thread.template first_channel<float>(call.input, image);
    MatrixGradient<float, D> of_matrix{};
    const auto slopes = [&]<bool kInterior>(Constant<kInterior> interior) {
      return generate<P>([&](int p) {
        const Own stencil = stencil_at(interior, point[p].position);
        const auto over = [&](const auto& taps) {
          return plain_slopes(stencil, taps, input, call.input.channel_stride,
                              generate<C>([&](int c) { return amount[c][p]; }));
        };
        if constexpr (kInterior || Kernel::pads_the_point) {
          return over(taps_in_rows(stencil, call.input.stride, 0));
        } else {
          return over(taps_anywhere(stencil, call.input.stride, 0));
        }
      });
    };
    const auto by_position = is_interior ? slopes(Constant<true>{}) : slopes(Constant<false>{});
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      if (point[p].live) call.template take<kMatrix>(thread, point[p], by_position[p], of_matrix);
    }
    if constexpr (kMatrix) of_theta = call.theta_sum.template over_block<true>(of_matrix);
  }

  // Placing the stencils again is cheaper than holding them in registers.
  const auto windows = [&](auto interior) {
    return generate<P>([&](int p) {
      const auto position = generate<D>([&](int a) { return opaque(point[p].position[a]); });
      return Window(thread.geometry, stencil_at(interior, position), point[p].live);
    });
  };
  Target<D> target = call.target;
  target.stride[0] = target.interleaved = 1;
  pool_tile(target, is_interior ? windows(Constant<true>{}) : windows(Constant<false>{}), amount,
            channels, sums, kLoops, read);
  return of_theta;
}

template <class Kernel, int D, int C>
constexpr int kPoints = C * kTaps<Kernel, D> <= 12 ? 4 : 2;

template <class Kernel, int D, bool kMatrix, int C, int P, bool kBoth>
__global__ void __launch_bounds__(kBlock, 4)
    scatter_kernel(const __grid_constant__ PlainScatter<D> call) {
  PlainThread<Kernel, D, kMatrix, true, P> thread(call);
  bool is_first = true;
  const float of_theta = scatter_tile<C, kBoth, false>(call, thread, false, is_first);
  if constexpr (kMatrix && kBoth) call.theta_sum.keep(thread.item, thread.block, of_theta);
}

// Usually there is little or nothing left over, so few blocks each look through many tiles.
template <class Kernel, int C, int P, bool kBoth>
__global__ void __launch_bounds__(kBlock, 3)
    leftovers_kernel(const __grid_constant__ PlainScatter<2> call) {
  PlainThread<Kernel, 2, true, true, P> thread(call);
  const bool was_walked = __any_sync(kWholeWarp, call.walked.items[thread.item]);
  const int rounds = was_walked && !call.walked.interior_only ? 0 : call.rounds;
  bool is_first = true;
  float of_theta = 0;
  _Pragma("unroll 1") for (int round = 0; round < rounds; ++round) {
    of_theta += scatter_tile<C, kBoth, true>(call, thread, was_walked, is_first);
  }
  if constexpr (kBoth)
    call.theta_sum.keep(thread.item, call.walked.blocks + thread.block, of_theta);
}

// Calls visit(Kernel{}, Constant<D>{}, Constant<kMatrix>{}, Constant<C>{}, Constant<kBoth>{}).
template <class Visit>
void visit_scatter(const Sampling& sampling, const Image& sums, bool makes_both, Visit&& visit) {
  visit_plain(
      sampling, sums, true,
      [&]<class T, bool kRows>(T, auto kernel, auto rank, auto matrix, auto run, Constant<kRows>) {
        if constexpr (std::is_same_v<T, float> && kRows) {
          visit_constant<false, true>(makes_both,
                                      [&](auto both) { visit(kernel, rank, matrix, run, both); });
        }
      });
}

// A block of a kernel that makes both gradients takes just C channels.
template <class Kernel, int D, int C, bool kBoth>
PlainScatter<D> arguments(const Backward& backward, const Image& sums, int points, int rounds,
                          int widest) {
  const Image &upstream = backward.upstream, &grad_grid = backward.grad_coordinates.grid;
  const int group = C < 4 || kBoth ? C : std::gcd(pooled_channels(upstream), sums.channels);
  return {{PlainCall<D>::of(backward.sampling, kBoth ? backward.input : sums, upstream, points,
                            rounds, group, widest),
           static_cast<float*>(grad_grid.data), grad_grid.batch_stride},
          View<int, D>::of(sums),
          Target<D>::of(sums, Kernel::taps, C)};
}

template <bool kSumsTheta, int D>
Work plan(void (*kernel)(PlainScatter<D>), PlainScatter<D>& call, const Backward& backward,
          Launch& launch) {
  const int64_t items = backward.upstream.batch;
  if (kSumsTheta) {
    call.theta_sum =
        ThetaSum<float, D>::of(backward.grad_coordinates.theta, call.geometry, items,
                               call.walked.blocks + call.blocks_per_item(), launch.scratch);
  }
  return [=, &launch] {
    enqueue_plain(kernel, items, launch, call, call.target.shared_bytes());
    if (kSumsTheta) call.theta_sum.finish(items, launch);
  };
}

}  // namespace

bool can_make_both(const Backward& call) {
  return call.grad_coordinates.present() && call.input.dtype == Dtype::float32 &&
         is_plain(call.sampling, call.input, call.upstream) &&
         reads_in_rows(call.sampling, call.input);
}

Work plan_plain_scatter(Backward& backward, const Image& sums, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &upstream = backward.upstream, &grad_grid = backward.grad_coordinates.grid;
  if (!is_plain(sampling, sums, upstream) || !reads_in_rows(sampling, sums)) return {};
  // A grid's gradient is one thread's to write, so that thread must have all the channels.
  const bool makes_both = can_make_both(backward) && sums.channels <= 4 &&
                          (!grad_grid.data || (sums.channels != 2 && takes_pairs(grad_grid)));
  const bool shares_images = sampling.index.data || sums.batch != upstream.batch;
  Work work;
  visit_scatter(
      sampling, sums, makes_both,
      [&]<class Kernel, int D, bool kMatrix, int C, bool kBoth>(
          Kernel, Constant<D>, Constant<kMatrix>, Constant<C>, Constant<kBoth>) {
        constexpr int P = kPoints<Kernel, D, C>;
        auto call = arguments<Kernel, D, C, kBoth>(backward, sums, P, 1, kBlock);
        const bool is_whole = !shares_images && call.blocks_per_item() == call.groups.value &&
                              sums.pixels() <= 16 * P * call.threads();
        if (is_whole) {
          call.cleared = call.group_channels * sums.pixels();
        } else if (pooling_pays(sampling, upstream, sums)) {
          call = arguments<Kernel, D, C, kBoth>(backward, sums, P, 1, kWarp);
        } else {
          return;
        }
        const Work add = plan < kMatrix && kBoth > (scatter_kernel<Kernel, D, kMatrix, C, P, kBoth>,
                                                    call, backward, launch);
        work = [=, &launch] {
          if (!is_whole) clear(sums, launch);
          add();
        };
      });
  if (work && makes_both) backward.grad_coordinates = {};
  return work;
}

Work plan_leftovers(const Backward& backward, const Walked& walked, ThetaSum<float, 2>& theta_sum,
                    Launch& launch) {
  const Image& sums = backward.grad_input;
  Work work;
  visit_scatter(
      backward.sampling, sums, backward.grad_coordinates.present(),
      [&]<class Kernel, int D, bool kMatrix, int C, bool kBoth>(
          Kernel, Constant<D>, Constant<kMatrix>, Constant<C>, Constant<kBoth>) {
        if constexpr (kMatrix && D == 2) {
          constexpr int P = 2;
          const auto tiles = arguments<Kernel, D, C, kBoth>(backward, sums, P, 1, 0);
          const int64_t waves = tiles.blocks_per_item() * sums.batch * kBlock / resident_threads();
          // A border leaves work in some tiles of every item, which a block a tile shares out
          // evenly.
          const int64_t most = walked.interior_only ? 1 : larger<int64_t>(waves, 1);
          const int64_t depth = tiles.blocks.y;
          auto call = arguments<Kernel, D, C, kBoth>(backward, sums, P,
                                                     divide_up(depth, divide_up(depth, most)), 0);
          call.walked = walked;
          work = plan<kBoth>(leftovers_kernel<Kernel, C, P, kBoth>, call, backward, launch);
          theta_sum = call.theta_sum;
        }
      });
  return work;
}

}  // namespace stnkit
