// Either gradient of a flat call, or both. The input's takes one atomic addition a tap.
#include "cuda/backward.cuh"
#include "cuda/flat.cuh"

namespace stnkit {
namespace {

template <class Real, int D>
struct Gradients : Flat<Real, D> {
  FlatView<IntegerOf<Real>, D> sums;  // absent if the input's gradient is not wanted
  PackedPoint<Real, D>* grad_grid;    // likewise
  bool adds_vectors;
};

template <int C, class T, class Kernel, class Real, int D>
STN_DEVICE void differentiate(const Gradients<Real, D>& call, int number) {
  const auto point = call.point(number);
  const auto read_amounts = [&](int channel) {
    Sums<Real, C> amount;
    STN_UNROLL
    for (int c = 0; c < C; ++c) {
      const int at = point.output + (channel + c) * call.output.channel_stride;
      amount.lane[c] = Pixels<T>{call.output.data, {}}.template read<Real>(at).lane[0];
    }
    return amount;
  };
  auto amount = read_amounts(0);
  const auto stencil = call.template stencil<Kernel>(point);
  PerAxis<Real, D> by_position{};
  _Pragma("unroll 1") for (int channel = 0; true;) {
    if (Kernel::taps > 1 && call.grad_grid) {
      const auto slope = stencil.slopes(stencil.offsets(call.input.stride), [&](auto tap) {
        Real dot = 0;
        STN_UNROLL
        for (int c = 0; c < C; ++c) {
          const int plane =
              point.image * call.input.batch_stride + (channel + c) * call.input.channel_stride;
          dot += amount.lane[c] * Pixels<T>{call.input.data, {}}
                                      .displaced_by(plane)
                                      .template read<Real>(tap, is_inside(tap))
                                      .lane[0];
        }
        return is_inside(tap) ? dot : 0;
      });
      STN_UNROLL
      for (int a = 0; a < D; ++a) by_position[a] += slope[a];
    }
    if (call.sums.data) {
      Real* plane =
          displaced(static_cast<Real*>(call.sums.data),
                    point.image * call.sums.batch_stride + channel * call.sums.channel_stride);
      stencil.for_each(stencil.offsets(call.sums.stride), [&](auto tap, Real weight) {
        if (is_inside(tap)) add_atomically(displaced(plane, tap), (weight * amount).lane);
      });
    }
    if ((channel += C) == call.channels) break;
    amount = read_amounts(channel);
  }
  if (call.grad_grid)
    *displaced(call.grad_grid, number) = {grid_gradient(call.geometry, by_position)};
}

template <class T, class Real, class Kernel, int D>
__global__ void __launch_bounds__(kBlock)
    flat_gradients(const __grid_constant__ Gradients<Real, D> call) {
  call.lookahead.fetch();
  const int number = blockIdx.x * kBlock + threadIdx.x;
  if (number >= call.points) return;
  if constexpr (sizeof(Real) == 4 && D == 2) {
    if (call.adds_vectors) return differentiate<kVectorWidth<float>, T, Kernel>(call, number);
  }
  differentiate<1, T, Kernel>(call, number);
}

}  // namespace

Work plan_flat_backward(const Backward& backward, const Image& sums, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &upstream = backward.upstream, &grad_grid = backward.grad_coordinates.grid;
  const Image& image = grad_grid.data ? backward.input : backward.grad_input;
  const int64_t points = upstream.batch * upstream.pixels();
  const bool can = can_flatten(sampling, image, upstream) && sums.elements() <= INT32_MAX &&
                   reinterpret_cast<uintptr_t>(grad_grid.data) % kVectorBytes == 0;
  // A thread takes all the channels, which is slow if they are many and side by side.
  const bool adds_vectors = sums.data && !sampling.wide && has_channel_vectors(sums);
  const bool is_busy = 8 * points >= resident_threads();
  const bool suits_layout = !image.is_channels_last() ||
                            (!has_channel_vectors(image) && image.channels <= 12 && !sampling.wide);
  const bool pays = adds_vectors ? sampling.rank == 2 && image.channels <= 8
                                 : image.channels <= 4 || (is_busy && suits_layout);
  if (!can || !pays) return {};
  Work work;
  visit_flat(
      sampling, image.dtype,
      [&]<class T, class Real, class Kernel, int D>(T, Real, Kernel, Constant<D>) {
        if constexpr (sizeof(T) > 1) {
          Gradients<Real, D> call{Flat<Real, D>::of(sampling, image, upstream),
                                  FlatView<IntegerOf<Real>, D>::of(sums),
                                  static_cast<PackedPoint<Real, D>*>(grad_grid.data), adds_vectors};
          if (image.channels <= 4) {
            call.lookahead = Lookahead(blocks_for(points));
            call.lookahead.add(sampling.coordinates.grid);
            if (upstream.channel_stride <= 1 || upstream.pixels() <= kBlock)
              call.lookahead.add(upstream);
          }
          work = [=, &launch] {
            enqueue(flat_gradients<T, Real, Kernel, D>, blocks_for(points), kBlock, launch, call);
          };
        }
      });
  return work;
}

}  // namespace stnkit
