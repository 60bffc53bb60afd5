// The input's gradient by atomic additions: pooled per tile where that pays, and otherwise with
// one atomic a tap. Half-precision gradients are summed in float32 and rounded once.
#include "cuda/backward.cuh"
#include "cuda/flat.cuh"
#include "cuda/plain_scatter.cuh"
#include "cuda/reading.cuh"
#include "cuda/scatter.cuh"

namespace stnkit {
namespace {

struct Rounding {
  const void* sums;
  void* target;
  int64_t count;
};

template <class Real, class T>
__global__ void __launch_bounds__(kBlock) round_sums(const __grid_constant__ Rounding call) {
  constexpr int kEach = 8;
  const int64_t first = int64_t(blockIdx.x) * kBlock * kEach + threadIdx.x;
  Real sums[kEach];
  STN_UNROLL
  for (int i = 0; i < kEach; ++i) {
    sums[i] = static_cast<const Real*>(call.sums)[smaller(first + i * kBlock, call.count - 1)];
  }
  STN_UNROLL
  for (int i = 0; i < kEach; ++i) {
    if (first + i * kBlock < call.count)
      static_cast<T*>(call.target)[first + i * kBlock] = to_element<T>(sums[i]);
  }
}

void round_all(const Image& sums, const Image& gradient, const Launch& launch) {
  if (sums.dtype == gradient.dtype) return;
  visit_precision(sums.dtype == Dtype::float64, [&]<class Real>(Real) {
    visit_element(gradient.dtype, [&]<class T>(T) {
      enqueue(round_sums<Real, T>, blocks_for(divide_up<int64_t>(sums.elements(), 8)), kBlock,
              launch, Rounding{sums.data, gradient.data, sums.elements()});
    });
  });
}

// Whether two more passes over the taps cost less than clearing and rounding all the sums.
bool is_sparse(const Backward& call) {
  const Image& gradient = call.grad_input;
  const int taps = taps_of(call.sampling);
  if (!can_tend_taps(call.sampling.wide, taps) || gradient.dtype == Dtype::float32) return false;
  return (1 << 22) + 4 * taps * call.upstream.elements() <= gradient.elements();
}

// These kernels make the coordinates' gradient on the way, unless that wants its own layout.
Work plan_additions(Backward& call, const Image& sums, Launch& launch) {
  Backward own = call;
  const bool is_zero = call.sampling.options.filter == Filter::nearest;
  const bool is_apart = is_zero ? !call.grad_coordinates.grid.data
                                : copy_pays(call.sampling, call.input, call.upstream);
  (is_apart ? own : call).grad_coordinates = {};
  if (Work flat = plan_flat_backward(own, sums, launch)) return flat;
  return plan_general_backward(own, sums, AtTaps::add, launch);
}

}  // namespace

Work plan_atomic_scatter(Backward& call, Launch& launch) {
  const Image gradient = call.grad_input;
  Image sums = gradient;
  sums.dtype = call.sampling.wide ? Dtype::float64 : Dtype::float32;
  if (sums.dtype != gradient.dtype)
    sums.data = launch.scratch.take<std::byte>(Bytes::of(sums).count);

  if (is_sparse(call)) {
    const Backward alone{call.sampling, {}, call.upstream, gradient};
    const Work passes[] = {plan_general_backward(alone, sums, AtTaps::clear, launch),
                           plan_additions(call, sums, launch),
                           plan_general_backward(alone, sums, AtTaps::round, launch)};
    return [=, &launch] {
      clear(Bytes::of(gradient), launch);
      for (const Work& pass : passes) pass();
    };
  }
  Work fill = plan_plain_scatter(call, sums, launch);
  if (!fill) {
    // With one channel, making both gradients in one kernel saves more than pooling does.
    const bool is_flat = call.grad_coordinates.present() && call.upstream.channels == 1 &&
                         call.upstream.pixels() < 2 * sums.pixels() &&
                         can_flatten(call.sampling, call.input, call.upstream);
    const Work add =
        !is_flat && pooling_pays(call.sampling, call.upstream, sums)
            ? [=, &launch] { pooled_scatter(call.sampling, call.upstream, sums, launch); }
            : plan_additions(call, sums, launch);
    fill = [=, &launch] {
      clear(Bytes::of(sums), launch);
      add();
    };
  }
  return [=, &launch] {
    fill();
    round_all(sums, gradient, launch);
  };
}

}  // namespace stnkit
