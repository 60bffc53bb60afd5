// Either gradient of any call, or both. The coordinates' walks the image as the forward pass does,
// but sums each tap over the channels first and differentiates the stencil once for all of them.
// The input's takes one atomic addition a tap.
#include "cuda/backward.cuh"
#include "cuda/coordinate_sink.cuh"
#include "cuda/general.cuh"

namespace stnkit {
namespace {

// `output` stands for the upstream gradient here.
template <class Real, int D>
struct Gradients : General<Real, D> {
  bool of_coordinates;
  CoordinateSink<Real, D> sink;
  View<IntegerOf<Real>, D> sums;  // absent if the input's gradient is not wanted
  AtTaps action;
  void* rounded;
};

template <bool kShares, class Kernel, class Real, int D>
STN_DEVICE PerAxis<Real, D> slopes_of(const Gradients<Real, D>& call,
                                      const Point<Kernel, Real, D>& point) {
  PerAxis<Real, D> by_position{};
  Real by_fill_weight = 0;
  with_loads<kShares, false>(call, [&]<class T, int W>(T, Constant<W>) {
    const Share<kShares> share(call, W);
    const auto offsets = point.stencil.offsets(call.input.stride);
    const int64_t input_step = share.step * call.input.channel_stride,
                  output_step = share.step * call.output.channel_stride;
    auto from =
        call.input.template item<T>(0) + (point.input + share.first * call.input.channel_stride);
    auto upstream =
        call.output.template item<T>(0) + (point.output + share.first * call.output.channel_stride);
    in_runs<loads_at_once<Real, W>(kTaps<Kernel, D>)>(share.loads, [&]<int U>(int done,
                                                                              Constant<U>) {
      Sums<Real, W> amount[U];
      STN_UNROLL
      for (int u = 0; u < U; ++u, upstream = upstream + output_step) {
        amount[u] = call.output.template read_channels<Real, W>(upstream, int64_t(0));
      }
      const auto slope = point.stencil.slopes(offsets, [&](auto tap) {
        Real dot = 0;
        STN_UNROLL
        for (int u = 0; u < U; ++u) {
          const auto value = (from + u * input_step).template read<Real, W>(tap, is_inside(tap));
          STN_UNROLL
          for (int i = 0; i < W; ++i) dot += amount[u].lane[i] * value.lane[i];
        }
        return is_inside(tap) ? dot : 0;
      });
      STN_UNROLL
      for (int a = 0; a < D; ++a) by_position[a] += slope[a];
      if (call.fill.data) {
        STN_UNROLL
        for (int i = 0; i < U * W; ++i) {
          const Real fill = call.fill_of(share.first + (done + i / W) * share.step + i % W);
          by_fill_weight += weighted_fill(amount[i / W].lane[i % W], fill);
        }
      }
      from = from + U * input_step;
    });
  });
  if (call.fill.data) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      by_position[a] +=
          weighted_fill(point.stencil.fill_slope(call.points.geometry, a), by_fill_weight);
    }
  }
  return by_position;
}

template <bool kShares, int W, class Kernel, class Real, int D>
STN_DEVICE void add_to_taps(const Gradients<Real, D>& call, const Point<Kernel, Real, D>& point) {
  const Share<kShares> share(call, W);
  const auto offsets = point.stencil.offsets(call.sums.stride);
  int64_t plane = point.sums + share.first * call.sums.channel_stride;
  int64_t place = point.output + share.first * call.output.channel_stride;
  const auto read = [&](bool wanted) {
    Sums<Real, W> amount{};
    if (!wanted) return amount;
    with_pixels<Real>(call.output.data, call.output.dtype, [&](auto upstream) {
      STN_UNROLL
      for (int i = 0; i < W; ++i) {
        amount.lane[i] =
            upstream.template read<Real>(place + i * call.output.channel_stride).lane[0];
      }
    });
    place += share.step * call.output.channel_stride;
    return amount;
  };
  auto next = read(share.loads > 0);
  _Pragma("unroll 1") for (int left = share.loads; left > 0;
                           --left, plane += share.step * call.sums.channel_stride) {
    const auto amount = next;
    next = read(left > 1);
    Real* sums = static_cast<Real*>(call.sums.data) + plane;
    point.stencil.for_each(offsets, [&](auto tap, Real weight) {
      if (is_inside(tap)) add_atomically(displaced(sums, tap), (weight * amount).lane);
    });
  }
}

// The passes before and after the additions, where the sums are kept only at the taps.
template <bool kShares, class Kernel, int D>
STN_DEVICE void tend_taps(const Gradients<float, D>& call, const Point<Kernel, float, D>& point) {
  const Share<kShares> share(call, 1);
  const auto offsets = point.stencil.offsets(call.sums.stride);
  _Pragma("unroll 1") for (int i = 0; i < share.loads; ++i) {
    const int64_t plane = point.sums + (share.first + i * share.step) * call.sums.channel_stride;
    float* sums = static_cast<float*>(call.sums.data) + plane;
    const bool rounds = call.action == AtTaps::round;
    float sum[kTaps<Kernel, D>];
    int k = 0;
    point.stencil.for_each(offsets, [&](int tap, float) {
      sum[k++] = rounds && is_inside(tap) ? __ldg(displaced(sums, tap)) : 0;
    });
    with_pixels<float>(rounds ? call.rounded : call.sums.data,
                       rounds ? call.output.dtype : Dtype::float32, [&](auto data) {
                         k = 0;
                         point.stencil.for_each(offsets, [&](int tap, float) {
                           if (const Sums<float, 1> value{sum[k++]}; is_inside(tap))
                             (data + plane).write(tap, value);
                         });
                       });
  }
}

template <class Real, bool kShares>
constexpr int blocks_at_once(int taps) {
  if (sizeof(Real) == 8) return taps == 1 ? 3 : 2;
  return taps == 1                           ? kMostBlocksAtOnce
         : taps > 8 || (kShares && taps > 4) ? 2
         : kShares || taps > 4               ? 3
                                             : 4;
}

template <class Kernel, class Real, int D, bool kShares>
__global__ void __launch_bounds__(kBlock, blocks_at_once<Real, kShares>(kTaps<Kernel, D>))
    gradients_kernel(const __grid_constant__ Gradients<Real, D> call) {
  constexpr bool kSloped = Kernel::taps > 1;
  GeneralThread<Kernel, Real, D> thread(call);
  MatrixGradient<Real, D> of_matrix{};
  thread.for_each_point(call.sums, [&](const auto& pixel, const auto& own) {
    PerAxis<Real, D> by_position{};
    thread.template for_each_turn<kShares, true>(own, [&](const auto& point, int turn) {
      if (call.sums.data && point.is_live()) {
        if (call.action != AtTaps::add) {
          if constexpr (can_tend_taps(sizeof(Real) == 8, kTaps<Kernel, D>))
            tend_taps<kShares>(call, point);
        } else if (kShares && sizeof(Real) == 4 && call.sums.vectors) {
          add_to_taps<kShares, kShares && sizeof(Real) == 4 ? 4 : 1>(call, point);
        } else {
          add_to_taps<kShares, 1>(call, point);
        }
      }
      if constexpr (kSloped) {
        if (!call.of_coordinates) return;
        const auto slopes = point.is_live() ? slopes_of<kShares>(call, point) : PerAxis<Real, D>{};
        if (kShares && call.lane_bits) return thread.hand_back(turn, slopes, by_position);
        by_position = slopes;
      }
    });
    if (call.of_coordinates && own.is_live() && call.tiling.lane() == 0) {
      call.sink.take(thread.locator, pixel, by_position, of_matrix);
    }
  });
  if (!kSloped || !call.sink.theta_sum.gradient.data) return;
  if (call.end_to_end) {
    call.sink.theta_sum.add_in_warp(thread.locator.item, thread.exists,
                                    call.per_item.value * call.tiling.lanes, of_matrix);
  } else {
    call.sink.theta_sum.add(thread.locator.item, call.tiling.block_in_item(), of_matrix);
  }
}

}  // namespace

Work plan_general_backward(const Backward& backward, const Image& sums, AtTaps action,
                           Launch& launch) {
  const Sampling& sampling = backward.sampling;
  const Coordinates& gradient = backward.grad_coordinates;
  const Image& upstream = backward.upstream;
  const bool adds = sums.elements() > 0,
             reads = gradient.present() && sampling.options.filter != Filter::nearest;
  // With nothing to read, the input's gradient gives the image's shape.
  Image image = reads ? backward.input : backward.grad_input;
  const int width = load_width(sampling, image);
  const bool adds_vectors =
      adds && !sampling.wide && has_channel_vectors(sums) && action == AtTaps::add;
  Deal deal = Deal::of(sampling, adds ? backward.grad_input : image, upstream,
                       {.width = larger(reads ? width : 1, adds_vectors ? kVectorWidth<float> : 1),
                        .adds = adds,
                        .sums_channels = reads && gradient.grid.data,
                        .sums_points = gradient.theta.data != nullptr});
  const bool shares = deal.lane_bits || deal.width > 1;
  deal.width = width;
  if (!reads) image.data = nullptr;
  Work work;
  visit_general(sampling, shares,
                [&]<class Kernel, class Real, int D, bool kShares>(Kernel, Real, Constant<D>,
                                                                   Constant<kShares>) {
                  Gradients<Real, D> call{General<Real, D>::of(sampling, image, upstream, deal),
                                          gradient.present(),
                                          {},
                                          View<IntegerOf<Real>, D>::of(sums),
                                          action,
                                          backward.grad_input.data};
                  call.sums.vectors = adds_vectors;
                  call.sink = CoordinateSink<Real, D>::of(gradient, call.points, upstream.batch,
                                                          deal.blocks_per_item(), launch.scratch);
                  work = [=, &launch] {
                    enqueue_dealt(gradients_kernel<Kernel, Real, D, kShares>, launch, call,
                                  call.shared_bytes());
                    call.sink.finish(upstream.batch, launch);
                  };
                });
  return work;
}

}  // namespace stnkit
