// The coordinates' gradient for plain calls.
#include "cuda/backward.cuh"
#include "cuda/plain_gradient.cuh"

namespace stnkit {
namespace {

template <class T, class Kernel, int D, bool kMatrix, int C, bool kRows, int P>
__global__ void __launch_bounds__(kBlock, C* kTaps<Kernel, D> > 48 ? 3 : 4)
    gradient_kernel(const __grid_constant__ PlainGradient<D> call) {
  PlainThread<Kernel, D, kMatrix, kRows, P> thread(call);
  const auto input =
      thread.template first_channel<T>(call.input, checked_image(call.index, thread.item));
  const auto upstream = thread.template first_channel<T>(call.output, thread.item);

  MatrixGradient<float, D> of_matrix{};
  _Pragma("unroll 1") for (int round = 0; round < (kMatrix ? call.rounds : 1); ++round) {
    const auto point = thread.advance();
    PerAxis<float, D> by_position[P] = {};
    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      auto planes = input, amounts = upstream;
      PerAxis<float, C> amount;
      const auto read_amounts = [&] {
        STN_UNROLL
        for (int c = 0; c < C; ++c, amounts = amounts + call.output.channel_stride) {
          amount[c] =
              amounts.template read<float>(call.output.offset(point[p].pixel), point[p].live)
                  .lane[0];
        }
      };
      read_amounts();
      thread.with_stencil(point[p], [&](const auto& stencil, const auto& taps) {
        // A grid's gradient is one thread's to write, so that thread takes all the channels.
        _Pragma("unroll 1") for (int left = kMatrix || C < 4 ? C : call.group_channels; true;) {
          const auto slope = plain_slopes(stencil, taps, planes, call.input.channel_stride, amount);
          STN_UNROLL
          for (int a = 0; a < D; ++a) by_position[p][a] += slope[a];
          if ((left -= C) == 0) break;
          planes = planes + C * call.input.channel_stride;
          read_amounts();
        }
      });
    }

    STN_UNROLL
    for (int p = 0; p < P; ++p) {
      if (point[p].live) call.template take<kMatrix>(thread, point[p], by_position[p], of_matrix);
    }
  }
  if constexpr (kMatrix) call.theta_sum.template add<true>(thread.item, thread.block, of_matrix);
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
