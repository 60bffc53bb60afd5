// The forward pass and the coordinates' gradient for linear stencils on channels that come in
// vectors. The lanes of a point each place its stencil, and then read their channels side by side.
// The bound is memory.
#include "cuda/backward.cuh"
#include "cuda/coordinate_sink.cuh"
#include "cuda/deal.cuh"
#include "cuda/forward.cuh"
#include "cuda/lookahead.cuh"
#include "cuda/reading.cuh"
#include "cuda/tap_offsets.cuh"

namespace stnkit {
namespace {

template <int D>
struct VectorCall {
  Tiling tiling;
  Points<float, D> points;
  View<int, D> input, output;  // the second is the upstream gradient in the backward pass
  CoordinateSink<float, D> sink;
  Lookahead lookahead;
};

template <class T, int D>
struct VectorThread {
  static constexpr int W = kVectorWidth<T>;

  const VectorCall<D>& call;
  const Tiling& tiling = call.tiling;
  Locator<float, D> locator = Locator<float, D>::of_block(call.points, tiling.item());
  const Pixels<T> input =
      call.input.template item<T>(call.points.image_of(locator.item)) + tiling.first_channel();
  const Pixels<T> output = call.output.template item<T>(locator.item) + tiling.first_channel();
  const int loads = tiling.loads<W>(), step = tiling.lanes * W;

  // Calls visit(pixel, live, stencil, taps, place in the output), with the warp together.
  template <class Visit>
  STN_DEVICE void for_each_point(Visit visit) {
    assume_common_rules(locator.geometry);
    auto next = tiling.first_pixel<int, D>();
    for (int i = 0; i < tiling.steps && __any_sync(kWholeWarp, tiling.holds(next)); ++i) {
      const Steps<int, D, 1> at(tiling, next);
      const auto stencil = locator.template stencils<Linear>(at.pixel)[0];
      const int channel = tiling.lane() * W;
      visit(at.pixel[0], at.live[0], stencil, taps_anywhere(stencil, call.input.stride, channel),
            call.output.offset(at.pixel[0]) + channel);
    }
  }
};

// Starts fetching one tap. Neighbouring points fetch the others.
template <class T, class Taps>
STN_DEVICE void prefetch_corner(Pixels<T> from, const Taps& taps) {
  int corner = taps.base;
  for (const auto& along : taps.offsets.along) corner += along[0];
  if (is_inside(corner)) prefetch(displaced(from.at, corner));
}

template <class T, int D, int W = kVectorWidth<T>>
__global__ void __launch_bounds__(kBlock, 4)
    gather_kernel(const __grid_constant__ VectorCall<D> call) {
  call.lookahead.fetch(call.tiling.first_item);
  VectorThread<T, D> thread{call};
  thread.for_each_point([&](auto, bool live, const auto& stencil, const auto& taps, int place) {
    auto from = thread.input, to = thread.output;
    _Pragma("unroll 1") for (int left = thread.loads; left > 0; --left, to = to + thread.step) {
      const auto read = [&](int tap) { return from.template read<float, W>(tap, is_inside(tap)); };
      auto total = stencil.gather(taps.offsets, read, taps.base);
      from = from + thread.step;
      if (left > 1) prefetch_corner(from, taps);
      if (stencil.undefined()) total = NAN * total;
      if (live) to.write(place, total);
    }
  });
}

template <class T, int D, int W = kVectorWidth<T>>
__global__ void __launch_bounds__(kBlock, 3)
    gradient_kernel(const __grid_constant__ VectorCall<D> call) {
  call.lookahead.fetch(call.tiling.first_item);
  VectorThread<T, D> thread{call};
  const bool from_matrix = call.points.from_matrix();
  MatrixGradient<float, D> of_matrix{};
  thread.for_each_point([&](auto pixel, bool live, const auto& stencil, const auto& taps,
                            int place) {
    PerAxis<float, D> by_position{};
    auto from = thread.input, upstream = thread.output;
    _Pragma("unroll 1") for (int left = thread.loads; left > 0; --left, from = from + thread.step) {
      const auto amount = upstream.template read<float, W>(place);
      upstream = upstream + thread.step;
      if (left > 1) {
        prefetch_corner(from + thread.step, taps);
        prefetch(displaced(upstream.at, place));
      }
      const auto over_channels = [&](int tap) {
        const auto value = from.template read<float, W>(tap, is_inside(tap));
        float dot = 0;
        STN_UNROLL
        for (int i = 0; i < W; ++i) dot += amount.lane[i] * value.lane[i];
        return is_inside(tap) ? dot : 0;
      };
      const auto slope = stencil.slopes(taps.offsets, over_channels, taps.base);
      STN_UNROLL
      for (int a = 0; a < D; ++a) by_position[a] += slope[a];
    }
    if (!from_matrix) {
      STN_UNROLL
      for (float& part : by_position.values) part = sum_over_lanes(part, call.tiling.lanes);
      live &= call.tiling.lane() == 0;
    }
    if (live) call.sink.take(thread.locator, pixel, by_position, of_matrix);
  });
  if (from_matrix)
    call.sink.theta_sum.add(thread.locator.item, call.tiling.block_in_item(), of_matrix);
}

// Calls visit(T{}, VectorCall<D>) if these kernels suit the call.
template <class Visit>
void visit_vectors(const Sampling& sampling, const Image& input, const Image& output, bool backward,
                   Visit&& visit) {
  const int width = load_width(sampling, input);
  const bool can = width > 1 && has_channel_vectors(output) &&
                   sampling.options.filter == Filter::bilinear && has_common_rules(sampling) &&
                   larger(input.plane_extent(), output.plane_extent()) + kBlock < kOffsetLimit<int>;
  if (!can) return;
  // A grid's gradient is one thread's to write, so a point's channels must stay in one block.
  const bool splits = !backward || sampling.coordinates.theta.data;
  const int lanes = lanes_for_reading(input, output, width);
  const int64_t group =
      splits ? smaller<int64_t>(input.channels, 4 * lanes * width) : input.channels;
  const TilingWish wish{.lanes = lanes,
                        .patch_width = lanes > 1 ? 2 : 16,
                        .tile_width = lanes > 1 ? 8 : 32,
                        .steps = group > 8 * lanes ? 2 : 8,
                        .group_channels = group};
  const Tiling tiling = Tiling::of(output, wish);
  const int64_t blocks = tiling.items * tiling.blocks_per_item();
  if (!tiles_pay(sampling, output, tiling) || blocks * kBlock < resident_threads()) return;

  Lookahead lookahead(blocks, 1 << 20);
  if (reads_most_of(sampling, input, output)) lookahead.add(input);
  if (backward) lookahead.add(output);
  lookahead.add(sampling.coordinates.grid);
  visit_element(input.dtype, [&]<class T>(T element) {
    visit_rank(sampling.rank, [&]<int D>(Constant<D>) {
      if constexpr ((sizeof(T) == 2 || sizeof(T) == 4) && D > 1) {
        visit(element, VectorCall<D>{tiling,
                                     Points<float, D>::of(sampling, input, output),
                                     View<int, D>::of(input),
                                     View<int, D>::of(output),
                                     {},
                                     lookahead});
      }
    });
  });
}

}  // namespace

bool try_vector_gather(const Sampling& sampling, const Image& input, const Image& output,
                       const Launch& launch) {
  bool done = false;
  visit_vectors(sampling, input, output, false, [&]<class T, int D>(T, VectorCall<D> call) {
    enqueue_tiled(gather_kernel<T, D>, launch, call);
    done = true;
  });
  return done;
}

Work plan_vector_gradient(const Backward& backward, Launch& launch) {
  Work work;
  visit_vectors(backward.sampling, backward.input, backward.upstream, true,
                [&]<class T, int D>(T, VectorCall<D> call) {
                  const int64_t items = call.tiling.items;
                  call.sink =
                      CoordinateSink<float, D>::of(backward.grad_coordinates, call.points, items,
                                                   call.tiling.blocks_per_item(), launch.scratch);
                  work = [=, &launch] {
                    enqueue_tiled(gradient_kernel<T, D>, launch, call);
                    call.sink.finish(items, launch);
                  };
                });
  return work;
}

}  // namespace stnkit
