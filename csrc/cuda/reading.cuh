// What the kernels that read an image through stencils share: how much a thread has in flight,
// the layout that the image is read in, and the tiling that suits it.
#pragma once

#include "cuda/points.cuh"

namespace stnkit {

template <class T, class Real, int D>
inline constexpr bool kHasVectorKernel = sizeof(Real) == 4 && sizeof(T) > 1 && D > 1;

// Calls visit(Constant<W>{}) with the number of channels that one load of `image` brings.
template <class T, class Real, int D, class Visit>
void visit_width(const Image& image, Visit&& visit) {
  if constexpr (kHasVectorKernel<T, Real, D>) {
    if (has_channel_vectors(image)) return visit(Constant<kVectorWidth<T>>{});
  }
  visit(Constant<1>{});
}

// How a kernel reads: W channels a load, and whether it is the lean build that a linear stencil
// on channel vectors has for the common rules.
template <class T_, class Kernel_, class Real_, int D_, int W_, bool kLean, bool kStacked = false>
struct Reading {
  using T = T_;
  using Kernel = Kernel_;
  using Real = Real_;
  static constexpr int D = D_, W = W_, taps = kTaps<Kernel, D>;
  static constexpr bool lean = kLean, stacked = kStacked;
  static constexpr bool compact = stacked || sizeof(Real) == 8 || taps > 16;

  // These kernels wait on memory, so a thread issues as many loads as its registers hold.
  static constexpr int loads = compact || W > 1 || taps > 8 ? 1 : taps > 4 ? 2 : 4;
  // Blocks on a processor at once, which is what caps the registers.
  static constexpr int blocks = compact && !stacked ? 2 : lean || (W == 1 && taps <= 4) ? 4 : 3;
};

// Calls visit(Reading<...>{}) with the build that suits `image`.
template <class T, class Real, class Visit>
void visit_reading(const Sampling& sampling, const Image& image, const Image& points,
                   Visit&& visit) {
  visit_stencil(sampling, [&]<class Kernel, int D>(Kernel, Constant<D>) {
    if constexpr (sizeof(Real) == 4 && kTaps<Kernel, D> <= 16) {
      if (should_stack(points)) return visit(Reading<T, Kernel, Real, D, 1, false, true>{});
    }
    visit_width<T, Real, D>(image, [&]<int W>(Constant<W>) {
      if constexpr (Kernel::taps == 2 && W > 1) {
        if (has_common_rules(sampling)) return visit(Reading<T, Kernel, Real, D, W, true>{});
      }
      visit(Reading<T, Kernel, Real, D, W, false>{});
    });
  });
}

// Calls visit(pixel, live, stencil) for each of this thread's steps, with its warp together.
template <class R, class Visit>
STN_DEVICE void for_each_point(const Tiling& tiling, Locator<typename R::Real, R::D> locator,
                               Visit visit) {
  using Index = IntegerOf<typename R::Real>;
  if constexpr (R::lean) assume_common_rules(locator.geometry);
  auto next = tiling.first_pixel<Index, R::D>();
  for (int step = 0; step < tiling.steps && __any_sync(kWholeWarp, tiling.holds(next)); ++step) {
    const Steps<Index, R::D, 1> at(tiling, next);
    visit(at.pixel[0], at.live[0], locator.template stencils<typename R::Kernel>(at.pixel)[0]);
  }
}

// Whether neighbours in the grid are unlikely to be neighbours in the image.
bool is_point_list(const Sampling& sampling, const Image& points);

// `image`, or room in scratch for a channels-last copy where that is faster to read at scattered
// points: planar channels would each cost a memory sector per tap. See copy_image.
Image plan_scattered_reads(const Sampling& sampling, const Image& image, const Image& points,
                           Scratch& scratch);

// For a kernel that reads `read` W channels at a time, and walks `walked` pixel by pixel.
TilingWish wish_for_reading(const Image& read, const Image& walked, int width,
                            bool may_split_channels);

// Makes the copy that plan_scattered_reads asked for, if it did.
void copy_image(const Image& source, const Image& target, const Launch& launch);

}  // namespace stnkit
