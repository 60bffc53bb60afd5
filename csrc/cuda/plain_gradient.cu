// The coordinates' gradient for plain calls.
#include "cuda/backward.cuh"
#include "cuda/plain_gradient.cuh"

namespace stnkit {
namespace {

template <class T, class Kernel, int D, bool kMatrix, int C, bool kRows, int P>
__global__ void __launch_bounds__(kBlock, C* kTaps<Kernel, D> > 48 ? 3 : 4)
    gradient_kernel(const __grid_constant__ PlainGradient<D> call) {
  PlainThread<Kernel, D, kMatrix, kRows, P> thread(call);
  thread.look_ahead();
  const auto input = thread.template first_channel<T>(call.input, thread.image());
  const auto upstream = thread.template first_channel<T>(call.output, thread.item);

  MatrixGradient<float, D> of_matrix{};
  _Pragma("unroll 1") for (int round = 0; round < (kMatrix ? call.rounds : 1); ++round) {
    const auto point = thread.advance();
    PerAxis<float, D> by_position[P] = {};
    const auto read_amounts = [&](Pixels<T> amounts, int p) {
      return generate<C>([&](int c) {
        return read_plane(amounts, call.output.offset(point[p].pixel), c,
                          call.output.channel_stride, point[p].live);
      });
    };
    auto amount = generate<P>([&](int p) { return read_amounts(upstream, p); });
    thread.for_each_stencil(
        point, kWantsShortcut<Kernel, D, C> && thread.are_interior(point),
        [&](int p, const auto& stencil, const auto& taps) {
          auto planes = input, amounts = upstream;
          // A grid's gradient is one thread's to write, so that thread takes all the channels.
          _Pragma("unroll 1") for (int left = kMatrix || C < 4 ? C : call.group_channels; true;) {
            const auto slope = slopes_over_channels(
                stencil, taps, amount[p], plane_reader(planes, call.input.channel_stride));
            STN_UNROLL
            for (int a = 0; a < D; ++a) by_position[p][a] += slope[a];
            if ((left -= C) == 0) break;
            planes = planes + C * call.input.channel_stride;
            amounts = amounts + C * call.output.channel_stride;
            amount[p] = read_amounts(amounts, p);
          }
        });

    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      if (point[p].live) call.template take<kMatrix>(thread, point[p], by_position[p], of_matrix);
    }
  }
  if constexpr (kMatrix) call.theta_sum.template add<true>(thread.item, thread.block(), of_matrix);
}

}  // namespace

Work plan_plain_gradient(const Backward& backward, Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Image &input = backward.input, &upstream = backward.upstream;
  const Coordinates& gradient = backward.grad_coordinates;
  // With two channels, or few points to share many channels, a thread a point is the wrong split.
  const bool idles =
      upstream.channels > 4 && 2 * upstream.batch * upstream.pixels() < resident_threads();
  if (!is_plain(sampling, input, upstream)) return {};
  if (gradient.grid.data && (input.channels == 2 || idles || !takes_pairs(gradient.grid)))
    return {};
  Work work;
  visit_plain(
      sampling, input, reads_in_rows(sampling, input),
      [&]<class T, class Kernel, int D, bool kMatrix, int C, bool kRows>(
          T, Kernel, Constant<D>, Constant<kMatrix>, Constant<C>, Constant<kRows>) {
        if constexpr (sizeof(T) > 1 && Kernel::taps > 1) {
          constexpr int P = C == 1 || (C == 3 && !kMatrix && kTaps<Kernel, D> > 4) ? 2 : 1;
          // More points to a thread spread the cost of summing over the block.
          const int64_t spare = upstream.elements() / (C * P * 2 * resident_threads());
          const int rounds = kMatrix
                                 ? clamp<int64_t>(smaller(spare, upstream.size[D - 1] / (P * 8)), 1,
                                                  (C == 1 ? 16 : 8) / P)
                                 : 1;
          PlainGradient<D> call{
              PlainCall<D>::of(sampling, input, upstream, P, rounds, kMatrix ? C : input.channels),
              static_cast<float*>(gradient.grid.data), gradient.grid.batch_stride};
          if (rounds == 1 && call.group_channels == C)
            call.look_ahead(sampling, upstream, input, upstream);
          if (kMatrix)
            call.theta_sum = ThetaSum<float, D>::of(gradient.theta, call.geometry, upstream.batch,
                                                    call.blocks_per_item(), launch.scratch);
          work = [=, &launch] {
            enqueue_plain(gradient_kernel<T, Kernel, D, kMatrix, C, kRows, P>, upstream.batch,
                          launch, call);
            if (kMatrix) call.theta_sum.finish(upstream.batch, launch);
          };
        }
      });
  return work;
}

}  // namespace stnkit
