// The forward pass of any call. Taps are served by L1, so the bounds are memory latency and, for
// cubic stencils, L1's rate.
#include "cuda/forward.cuh"
#include "cuda/general.cuh"

namespace stnkit {
namespace {

// An undefined point has no taps: a float image adds NaN to it, and an integer one the fill.
template <class Real, int D, class Stencil>
STN_DEVICE Real fill_weight_of(const General<Real, D>& call, const Stencil& stencil) {
  if (stencil.undefined()) return is_floating(call.input.dtype) ? Real(NAN) : Real(1);
  return call.fill.data ? stencil.fill_weight(call.points.geometry) : 0;
}

template <class Kernel, bool kShares, class Real, int D, class Serve>
STN_DEVICE void for_each_served(const General<Real, D>& call, Serve serve) {
  GeneralThread<Kernel, Real, D> thread(call);
  thread.for_each_point(call.input, [&](const auto&, const auto& own) {
    thread.template for_each_turn<kShares, false>(own, [&](const auto& point, int) {
      if (point.is_live()) serve(point);
    });
  });
}

// Blocks on a processor at once, which is what caps the registers.
template <class Real, bool kShares>
constexpr int blocks_at_once(int taps) {
  if (sizeof(Real) == 8) return taps == 1 ? 4 : taps <= 4 ? 3 : 2;
  return taps > 16                           ? 2
         : taps > 8 || (kShares && taps > 4) ? 3
         : kShares || taps > 4               ? 4
                                             : kMostBlocksAtOnce;
}

template <class Kernel, class Real, int D, bool kShares>
__global__ void __launch_bounds__(kBlock, blocks_at_once<Real, kShares>(kTaps<Kernel, D>))
    gather_kernel(const __grid_constant__ General<Real, D> call) {
  for_each_served<Kernel, kShares>(call, [&](const auto& point) {
    const Real fill_weight = fill_weight_of(call, point.stencil);
    with_loads<kShares, true>(call, [&]<class T, int W>(T, Constant<W>) {
      const Share<kShares> share(call, W);
      const auto offsets = point.stencil.offsets(call.input.stride);
      const int64_t input_step = share.step * call.input.channel_stride,
                    output_step = share.step * call.output.channel_stride;
      auto from =
          call.input.template item<T>(0) + (point.input + share.first * call.input.channel_stride);
      auto to = call.output.template item<T>(0) +
                (point.output + share.first * call.output.channel_stride);
      in_runs<loads_at_once<Real, W>(kTaps<Kernel, D>)>(share.loads, [&]<int U>(int done,
                                                                                Constant<U>) {
        Sums<Real, W> total[U];
        STN_UNROLL
        for (int u = 0; u < U; ++u, from = opaque(from + input_step)) {
          total[u] = point.stencil.gather(
              offsets, [&](auto tap) { return from.template read<Real, W>(tap, is_inside(tap)); });
        }
        if (fill_weight != 0) {
          STN_UNROLL
          for (int i = 0; i < U * W; ++i) {
            const int channel = share.first + (done + i / W) * share.step + i % W;
            total[i / W].lane[i % W] += fill_weight * (call.fill.data ? call.fill_of(channel) : 0);
          }
        }
        STN_UNROLL
        for (int u = 0; u < U; ++u, to = to + output_step)
          call.output.write_channels(to, int64_t(0), total[u]);
      });
    });
  });
}

template <class Real, int D>
__global__ void __launch_bounds__(kBlock)
    copy_labels(const __grid_constant__ General<Real, D> call) {
  for_each_served<Nearest, true>(call, [&](const auto& point) {
    const bool filled = call.fill.data && fill_weight_of(call, point.stencil) != 0;
    const Share<true> share(call, 1);
    point.stencil.for_each(point.stencil.offsets(call.input.stride), [&](auto tap, Real) {
      visit_bits(call.input.dtype, [&]<class Bits>(Bits) {
        const Bits* input = call.input.template item<Bits>(0).at + point.input;
        Bits* output = call.output.template item<Bits>(0).at + point.output;
        _Pragma("unroll 1") for (int i = 0; i < share.loads; ++i) {
          const int64_t channel = share.first + i * share.step;
          Bits label =
              filled
                  ? static_cast<const Bits*>(
                        call.fill.data)[(call.tiling.first_channel() + channel) * call.fill.stride]
                  : 0;
          if (is_inside(tap)) label = input[channel * call.input.channel_stride + tap];
          output[channel * call.output.channel_stride] = label;
        }
      });
    });
  });
}

}  // namespace

void general_gather(const Sampling& sampling, const Image& input, const Image& output,
                    const Launch& launch) {
  const Deal deal = Deal::of(sampling, input, output, {.width = load_width(sampling, input)});
  visit_general(sampling, deal.lane_bits || deal.width > 1,
                [&]<class Kernel, class Real, int D, bool kShares>(Kernel, Real, Constant<D>,
                                                                   Constant<kShares>) {
                  const auto call = General<Real, D>::of(sampling, input, output, deal);
                  enqueue_dealt(is_label(input.dtype) ? copy_labels<Real, D>
                                                      : gather_kernel<Kernel, Real, D, kShares>,
                                launch, call, call.shared_bytes());
                });
}

}  // namespace stnkit
