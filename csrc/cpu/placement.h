// From the positions of a patch to its taps, and from their gradients back. Most groups are
// interior and take a way that has no boundary code in it; the rest are done out of line, so as not
// to crowd its registers.
#pragma once

#include "cpu/picks.h"

namespace stnkit {

template <class Kernel, class Real, int D>
struct Placement {
  using Stencil = stnkit::Stencil<Kernel, Real, D>;
  using Offsets = typename Stencil::Offsets;
  using Scalar = ScalarOf<Real>;
  using Integer = IntegersOf<Real>;
  static constexpr int T = kTaps<Kernel, D>;

  const Geometry<Scalar, D>& geometry;
  PerAxis<IntegerOf<Scalar>, kMaxRank> stride;
  bool has_fill;
  Scalar undefined_fill_weight;
  bool slides;  // see Sampler

  struct Bounds {
    Integer low = broadcast<Integer>(kOffsetLimit<IntegerOf<Scalar>>);
    Integer high = -low;

    // Read as unsigned, the offsets of taps that are outside are never the lowest.
    STN_INLINE void include(Integer offset) {
      using Unsigned = Vector<std::make_unsigned_t<IntegerOf<Scalar>>>;
      low = bits_as<Integer>(smaller(bits_as<Unsigned>(low), bits_as<Unsigned>(offset)));
      high = larger(high, offset);
    }

    STN_INLINE Extent extent() const {
      return {fold_lanes(low, [](auto a, auto b) { return smaller(a, b); }),
              fold_lanes(high, [](auto a, auto b) { return larger(a, b); }) + 1};
    }
  };

  STN_INLINE Real fill_weight(const Stencil& stencil) const {
    const Real weight = has_fill ? stencil.fill_weight(geometry) : Real{};
    return stencil.undefined() ? broadcast<Real>(undefined_fill_weight) : weight;
  }

  // A pair of taps that hangs over an end moves onto the image, which swaps their places.
  STN_INLINE Stencil edge_stencil(const PerAxis<Real, D>& position_px) const {
    Stencil stencil(geometry, position_px);
    if constexpr (Kernel::taps == 2) {
      if (!slides) return stencil;
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        auto& taps = stencil.axis[a];
        const auto stays = taps.inside[0] && taps.inside[1];
        const auto swap = [&](Real(&pair)[2]) STN_LAMBDA {
          const Real first = pair[0];
          pair[0] = stays ? first : pair[1];
          pair[1] = stays ? pair[1] : first;
        };
        swap(taps.weight), swap(taps.slope);
        std::swap(taps.inside[0], taps.inside[1]);
        taps.index[0] =
            smaller(larger(taps.first, Integer{}), Integer{} + (geometry.boundary[a].size - 2));
        taps.index[1] = taps.index[0] + 1;
      }
    }
    return stencil;
  }

  static STN_INLINE Integer first_offset(const Stencil& stencil,
                                         const PerAxis<IntegerOf<Scalar>, kMaxRank>& stride) {
    Integer first{};
    STN_UNROLL
    for (int a = 0; a < D; ++a) first += stencil.axis[a].index[0] * stride[a];
    return first;
  }

  STN_INLINE int64_t last_tap() const {
    return (Kernel::taps - 1) * (stride[0] + stride[1] + stride[2]);
  }

  STN_INLINE void place_slid(const Stencil& stencil, int group, TapTable<Real>& table,
                             Bounds& bounds) const {
    // Offsets of 0 and -1 stand for inside and outside.
    Offsets marks;
    auto touches = Integer{} == 0;
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      const auto& inside = stencil.axis[a].inside;
      marks.along[a][0] = ~inside[0], marks.along[a][1] = ~inside[1];
      touches &= inside[0] | inside[1];
    }
    Real* weights = table.weight + group * T;
    stencil.for_each(marks, [&](Integer mark, Real weight)
                                STN_LAMBDA { *weights++ = mark < 0 ? -Real{} : weight; });
    const Integer first = table.first[group] = first_offset(stencil, stride);
    bounds.include(first);
    bounds.high = larger(bounds.high, first + IntegerOf<Scalar>(last_tap()));
    table.fill_weight[group] = Real{};
    table.region[group] = Lanes<Real>::all(~touches) ? Region::outside : Region::interior;
  }

  STN_INLINE void place_edge(const PatchPoints<Real>& position_px, int group, TapTable<Real>& table,
                             Bounds& bounds) const {
    const Stencil stencil = edge_stencil(position_px.template get<D>(group));
    if constexpr (Kernel::taps == 2) {
      if (slides && Lanes<Real>::all(~stencil.undefined()))
        return place_slid(stencil, group, table, bounds);
    }
    Bounds own{bounds.low, Bounds{}.high};
    int at = group * T;
    stencil.for_each(stencil.offsets(stride.values), [&](Integer offset, Real weight) STN_LAMBDA {
      own.include(offset);
      table.offset[at] = offset;
      table.weight[at++] = weight;
    });
    const Integer high = own.high;
    bounds = {own.low, larger(bounds.high, high)};
    table.fill_weight[group] = fill_weight(stencil);
    table.region[group] = Lanes<Real>::all(high < 0) ? Region::outside : Region::edge;
    if constexpr (T == 1) {
      // A lone tap has no pattern to break, however its rule moved it.
      table.first[group] = high;
      if (Lanes<Real>::all(high >= 0) && !geometry.is_derivative) {
        table.region[group] = Region::interior;
      }
    }
  }

  // Calls visit with a copy of this, which no store can be thought to change. The usual settings
  // of lines and images get code of their own, compiled with those known.
  template <class Visit>
  STN_INLINE void with_local_copy(Visit visit) const {
    // With no fill, the rules that are not periodic differ only in their limits.
    const auto kind_of = [](const Boundary<Scalar>& boundary) {
      return boundary.is_periodic() ? boundary.padding : Padding::zeros;
    };
    const Padding kind = kind_of(geometry.boundary[0]);
    bool is_usual = D < 3 && !has_fill && !geometry.is_derivative;
    for (const auto& boundary : geometry.boundary) is_usual &= kind_of(boundary) == kind;
    const auto visit_usual = [&](Padding padding) STN_LAMBDA {
      auto usual = geometry;
      usual.is_derivative = false;
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        usual.boundary[a].padding = padding;
        usual.derivative[a].order = 0;
      }
      visit(Placement{usual, stride, false, undefined_fill_weight, slides});
    };
    if (is_usual && kind == Padding::zeros) return visit_usual(Padding::zeros);
    if constexpr (D == 2 && Kernel::pads_the_point && sizeof(Scalar) == 4) {
      if (is_usual && kind == Padding::reflection) return visit_usual(Padding::reflection);
      if (is_usual) return visit_usual(Padding::circular);
    }
    const auto local = geometry;
    visit(Placement{local, stride, has_fill, undefined_fill_weight, slides});
  }

  STN_APART void place_edges(const PatchPoints<Real>& position_px, const int* groups, int count,
                             TapTable<Real>& table, Bounds& bounds) const {
    with_local_copy([&](const Placement& local) STN_LAMBDA {
      Bounds held = bounds;
      for (int i = 0; i < count; ++i) local.place_edge(position_px, groups[i], table, held);
      bounds = {held.low, held.high};
    });
  }

  // Calls keep(group, stencil, its first offset) for each interior group. Lists the others in
  // `edges`, and returns how many they are.
  template <class Keep>
  STN_INLINE int place_interior(const PatchPoints<Real>& position_px, int groups, int* edges,
                                Bounds& bounds, Keep keep) const {
    Stream upcoming = position_px.upcoming;
    // Copies, which the stores cannot be thought to change.
    const auto local = geometry;
    const auto step = stride;
    Bounds firsts;
    int edge_count = 0;
    for (int group = 0; group < groups; ++group) {
      upcoming.fetch();
      const auto position = position_px.template get<D>(group);
      if (!Stencil::is_plain(local, position)) {
        edges[edge_count++] = group;
        continue;
      }
      const Stencil stencil(position);
      const Integer first = first_offset(stencil, step);
      firsts.include(first);
      keep(group, stencil, first);
    }
    bounds = {firsts.low, firsts.high};
    return edge_count;
  }

  void place(const PatchPoints<Real>& position_px, int groups, TapTable<Real>& table) const {
    const auto keep = [&](int group, const Stencil& stencil, Integer first) STN_LAMBDA {
      table.first[group] = first;
      Real* weights = table.weight + group * T;
      stencil.for_each(Offsets{}, [&](Integer, Real weight) STN_LAMBDA { *weights++ = weight; });
      table.region[group] = Region::interior;
    };
    Bounds bounds;
    int edges[kPatchGroups<Real>];
    const int edge_count = place_interior(position_px, groups, edges, bounds, keep);
    if (edge_count < groups) {
      bounds.high += IntegerOf<Scalar>(last_tap());
    }
    if (edge_count) place_edges(position_px, edges, edge_count, table, bounds);
    table.all_interior = edge_count == 0;
    table.has_slid = slides && edge_count > 0;
    table.extent = bounds.extent();
  }

  void pick(const PatchPoints<Real>& position_px, int groups, Picks<Real>& picks) const {
    Bounds bounds;
    int edges[kPatchGroups<Real>];
    const int count = place_interior(position_px, groups, edges, bounds,
                                     [&](int group, const Stencil&, Integer first) STN_LAMBDA {
                                       picks.offset[group] = first;
                                       picks.kind[group] = Integer{} + picks.kPixel;
                                     });
    picks.has_constants = false;
    if (count) pick_edges(position_px, edges, count, picks, bounds);
    picks.extent = bounds.extent();
  }

  STN_APART void pick_edges(const PatchPoints<Real>& position_px, const int* groups, int count,
                            Picks<Real>& picks, Bounds& bounds) const {
    with_local_copy([&](const Placement& local) STN_LAMBDA {
      Bounds held = bounds;
      Integer signs{};
      for (int i = 0; i < count; ++i) {
        const int group = groups[i];
        const Stencil stencil(local.geometry, position_px.template get<D>(group));
        const Real weight = local.fill_weight(stencil);
        // A true comparison is -1.
        const Integer constant = picks.kZero + (weight != 0) + (weight != weight);
        stencil.for_each(stencil.offsets(local.stride.values),
                         [&](Integer offset, Real) STN_LAMBDA {
                           held.include(offset);
                           signs |= offset;
                           picks.offset[group] = larger(offset, Integer{});
                           picks.kind[group] = (offset < 0) & constant;
                         });
      }
      bounds = {held.low, held.high};
      picks.has_constants = !Lanes<Real>::all(signs >= 0);
    });
  }

  STN_INLINE void differentiate_edge(PatchPoints<Real>& points, int group, const Real* by_tap,
                                     const Real* by_fill) const {
    const Stencil stencil = edge_stencil(points.template get<D>(group));
    auto by_position =
        stencil.slopes(stencil.offsets(stride.values), [&](Integer offset) STN_LAMBDA {
          const Real value = *by_tap++;
          return offset < 0 ? Real{} : value;
        });
    if (has_fill && by_fill) {
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        by_position[a] += weighted_fill(stencil.fill_slope(geometry, a), by_fill[group]);
      }
    }
    points.set(group, by_position);
  }

  STN_APART void differentiate_edges(PatchPoints<Real>& points, const int* groups, int count,
                                     const Real* by_tap, const Real* by_fill) const {
    with_local_copy([&](const Placement& local) STN_LAMBDA {
      for (int i = 0; i < count; ++i) {
        local.differentiate_edge(points, groups[i], by_tap + groups[i] * T, by_fill);
      }
    });
  }

  void differentiate(PatchPoints<Real>& points, int groups, const Real* by_tap,
                     const Real* by_fill) const {
    const auto local = geometry;
    int edges[kPatchGroups<Real>], edge_count = 0;
    for (int group = 0; group < groups; ++group) {
      const auto position = points.template get<D>(group);
      const Real* next = by_tap + group * T;
      if (Stencil::is_plain(local, position)) {
        points.set(group, Stencil(position).slopes(Offsets{},
                                                   [&](Integer) STN_LAMBDA { return *next++; }));
      } else {
        edges[edge_count++] = group;
      }
    }
    if (edge_count) differentiate_edges(points, edges, edge_count, by_tap, by_fill);
  }
};

}  // namespace stnkit
