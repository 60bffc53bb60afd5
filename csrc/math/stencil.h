// The taps of one point over D axes. Gather, scatter and the coordinate gradient all walk it.
//
// A tap is named by its offset, in elements, within one channel of one image. A negative offset
// marks a tap that is outside: a reader must give zero for it, and a writer must skip it.
#pragma once

#include "math/geometry.h"

namespace stnkit {

// Offsets within a channel stay below this, so that the sum over axes of offsets and marks
// neither overflows nor loses a mark.
template <class Index>
inline constexpr Index kOffsetLimit = Index(1) << (8 * sizeof(Index) - 3);

template <class Kernel, int D>
inline constexpr int kTaps = Kernel::taps * kTaps<Kernel, D - 1>;
template <class Kernel>
inline constexpr int kTaps<Kernel, 0> = 1;

template <class Kernel, class Real, int D>
struct Stencil {
  using L = Lanes<Real>;
  using Scalar = typename L::Scalar;
  using Integer = typename L::Integer;
  using Mask = typename L::Mask;
  using Index = IntegerOf<Scalar>;
  static constexpr int K = Kernel::taps;

  struct Offsets {
    Integer along[D][K];
  };

  Taps<Kernel, Real> axis[D];
  bool is_gradient;

  STN_INLINE Stencil(const Geometry<Scalar, D>& geometry, const PerAxis<Real, D>& position_px)
      : is_gradient(geometry.is_gradient) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      axis[a].place(position_px[a], geometry.boundary[a], geometry.derivative[a]);
    }
  }

  // Whether a stencil here would be interior, and of order 0.
  static STN_INLINE bool is_plain(const Geometry<Scalar, D>& geometry,
                                  const PerAxis<Real, D>& position_px) {
    Mask inside = Taps<Kernel, Real>::is_interior(position_px[0], geometry.boundary[0]);
    STN_UNROLL
    for (int a = 1; a < D; ++a) {
      inside = inside && Taps<Kernel, Real>::is_interior(position_px[a], geometry.boundary[a]);
    }
    return L::all(inside) && !geometry.is_derivative;
  }

  // The short way to a stencil for which is_plain holds.
  STN_INLINE explicit Stencil(const PerAxis<Real, D>& position_px) : is_gradient(false) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) axis[a].template place<true>(position_px[a], {}, {0, 1});
  }

  // Where the result is NaN or, for an integer image, `fill`.
  STN_INLINE Mask undefined() const { return is_gradient ? Mask{} : has_no_position(); }

  STN_INLINE bool interior() const {
    bool all = true;
    STN_UNROLL
    for (int a = 0; a < D; ++a) all = all && axis[a].interior;
    return all;
  }

  STN_INLINE Offsets offsets(const Index* stride) const {
    const Integer mark = broadcast<Integer>(Index(-kOffsetLimit<Index>));
    Offsets offsets;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      STN_UNROLL
      for (int k = 0; k < K; ++k) {
        const Integer offset = axis[a].index[k] * stride[a];
        offsets.along[a][k] = axis[a].inside[k] ? offset : mark;
      }
    }
    return offsets;
  }

  // The weighted sum of read(offset), whose result may be any type that a Real scales.
  // `offsets` are Offsets, or anything of that shape that adds to `base`, from z down to x.
  template <int A = D - 1, class Legs, class Read, class Base = Integer>
  STN_INLINE auto gather(const Legs& offsets, Read&& read, Base base = Base{}) const {
    if constexpr (A < 0) {
      return read(base);
    } else {
      auto total = axis[A].weight[0] * gather<A - 1>(offsets, read, base + offsets.along[A][0]);
      STN_UNROLL
      for (int k = 1; k < K; ++k) {
        total += axis[A].weight[k] * gather<A - 1>(offsets, read, base + offsets.along[A][k]);
      }
      return total;
    }
  }

  // Calls visit(offset, weight) for each tap.
  template <class Legs, class Visit, class Base = Integer>
  STN_INLINE void for_each(const Legs& offsets, Visit&& visit, Base base = Base{}) const {
    walk<D - 1>(offsets, visit, base, broadcast<Real>(Scalar(1)));
  }

  // The derivative of gather(offsets, read) by the position along each axis.
  template <class Legs, class Read, class Base = Integer>
  STN_INLINE PerAxis<Real, D> slopes(const Legs& offsets, Read&& read, Base base = Base{}) const {
    if constexpr (K == 1) {
      return {};
    } else {
      return differentiate<D - 1>(offsets, read, base).slope;
    }
  }

  // The weight that `fill` gets.
  STN_INLINE Real fill_weight(const Geometry<Scalar, D>& geometry) const {
    return has_no_position() ? Real{}
                             : Scalar(!geometry.is_derivative) - off_the_fill(geometry, -1);
  }

  STN_INLINE Real fill_slope(const Geometry<Scalar, D>& geometry, int a) const {
    return has_no_position() ? Real{} : -off_the_fill(geometry, a);
  }

 private:
  struct ValueAndSlopes {
    Real value;
    PerAxis<Real, D> slope;
  };

  STN_INLINE Mask has_no_position() const {
    Mask any{};
    STN_UNROLL
    for (int a = 0; a < D; ++a) any = any || axis[a].undefined;
    return any;
  }

  template <int A, class Legs, class Visit, class Base>
  STN_INLINE void walk(const Legs& offsets, Visit& visit, Base base, Real weight) const {
    if constexpr (A < 0) {
      visit(base, weight);
    } else {
      STN_UNROLL
      for (int k = 0; k < K; ++k) {
        walk<A - 1>(offsets, visit, base + offsets.along[A][k], weight * axis[A].weight[k]);
      }
    }
  }

  template <int A, class Legs, class Read, class Base>
  STN_INLINE ValueAndSlopes differentiate(const Legs& offsets, Read& read, Base base) const {
    if constexpr (A < 0) {
      return {read(base), {}};
    } else {
      ValueAndSlopes total{};
      STN_UNROLL
      for (int k = 0; k < K; ++k) {
        const auto inner = differentiate<A - 1>(offsets, read, base + offsets.along[A][k]);
        total.value += axis[A].weight[k] * inner.value;
        total.slope[A] += axis[A].slope[k] * inner.value;
        STN_UNROLL
        for (int a = 0; a < A; ++a) total.slope[a] += axis[A].weight[k] * inner.slope[a];
      }
      return total;
    }
  }

  // The total weight of taps that do not read `fill`, differentiated along axis `sloped`, if any.
  STN_INLINE Real off_the_fill(const Geometry<Scalar, D>& geometry, int sloped) const {
    Real product = broadcast<Real>(Scalar(1));
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const Scalar total = a != sloped && geometry.derivative[a].order == 0;
      if (!geometry.boundary[a].reads_fill()) {
        product *= total;
      } else {
        product *= a == sloped ? axis[a].on_image(axis[a].slope, total)
                               : axis[a].on_image(axis[a].weight, total);
      }
    }
    return product;
  }
};

// weight * value, where a weight of zero adds nothing even if the value is NaN or infinite.
template <class Real>
STN_INLINE Real weighted_fill(Real weight, Real value) {
  return weight != 0 ? weight * value : Real{};
}

}  // namespace stnkit
