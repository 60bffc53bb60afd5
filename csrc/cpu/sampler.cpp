// Each step is a short loop over a patch's groups. Most groups are interior and take a way that
// has no boundary code in it; the rest are done out of line, so as not to crowd its registers.
#include "cpu/sampler.h"

#include "math/sources.h"

namespace stnkit {
namespace {

template <class Kernel, int D>
constexpr int kTaps = Kernel::taps * (D > 1 ? Kernel::taps : 1) * (D > 2 ? Kernel::taps : 1);

template <class Real, int D>
void locate_by_matrix(const Space<Real, D>& space, const Theta& theta, const Patch& patch,
                      int first_group, PatchPoints<Real>& position_px) {
  const auto matrix = load_theta<ScalarOf<Real>, D>(theta, patch.item);
  auto source = MatrixSource<ScalarOf<Real>, D>::of(space.geometry, matrix);
  for (int a = 0; D > 1 && a < D; ++a) {
    position_px.per_row[a] = source.input_from_output.entry[a][1];
  }
  // A copy, which the stores cannot be thought to change.
  auto geometry = space.geometry;
  const auto locate = [&](int group, const PerAxis<Real, D>& output_px) STN_LAMBDA {
    position_px.set(first_group + group,
                    source.position(geometry, output_px, [&] { return matrix; }));
  };
  if (geometry.has_cutoff || source.input_from_output.projective) {
    return space.pixels.for_each(patch, locate);
  }
  // The same loop again, compiled with both known to be false.
  geometry.has_cutoff = source.input_from_output.projective = false;
  space.pixels.for_each(patch, locate);
}

template <class Real, int D>
void locate_by_grid(const Space<Real, D>& space, const Image& grid, const Patch& patch,
                    PatchPoints<Real>& points) {
  read_patch<Real>(grid, patch, 0, D, points.sheet());
  // The next patch's coordinates usually follow at once.
  if (int64_t stride; has_even_stride(grid, stride) && stride == D) {
    const int64_t next = (patch.item + (patch.stacked ? patch.rows : 0)) * grid.batch_stride +
                         (patch.stacked ? 0 : (patch.first + patch.length) * D);
    const int64_t bytes = size_of(grid.dtype);
    points.upcoming = {static_cast<const std::byte*>(grid.data), next * bytes,
                       D * kLanes<Real> * bytes};
  }
  // Spare lanes repeat a point, so that they keep an interior group interior.
  set_spare_lanes(patch, D, points, [](Real last) { return broadcast<Real>(last[0]); });
  const auto geometry = space.geometry;
  const auto convert = [&](int group, const PerAxis<Real, D>& output_px) STN_LAMBDA {
    points.set(group, grid_position(geometry, points.template get<D>(group), output_px));
  };
  if (geometry.source == Source::displacement) return space.pixels.for_each(patch, convert);
  for (int group = 0, groups = patch.groups<Real>(); group < groups; ++group) convert(group, {});
}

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

  STN_INLINE void place_edge(const PatchPoints<Real>& position_px, int group, TapTable<Real>& table,
                             Bounds& bounds) const {
    const Stencil stencil(geometry, position_px.template get<D>(group));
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
      visit(Placement{usual, stride, false, undefined_fill_weight});
    };
    if (is_usual && kind == Padding::zeros) return visit_usual(Padding::zeros);
    if constexpr (D == 2 && Kernel::pads_the_point && sizeof(Scalar) == 4) {
      if (is_usual && kind == Padding::reflection) return visit_usual(Padding::reflection);
      if (is_usual) return visit_usual(Padding::circular);
    }
    const auto local = geometry;
    visit(Placement{local, stride, has_fill, undefined_fill_weight});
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
      Integer first{};
      STN_UNROLL
      for (int a = 0; a < D; ++a) first += stencil.axis[a].index[0] * step[a];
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
      bounds.high += (Kernel::taps - 1) * (stride[0] + stride[1] + stride[2]);
    }
    if (edge_count) place_edges(position_px, edges, edge_count, table, bounds);
    table.all_interior = edge_count == 0;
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
    const Stencil stencil(geometry, points.template get<D>(group));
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

// std::visit, but without the exception that older systems lack.
template <class AnySpace, class Visit>
void visit_space(const AnySpace& space, Visit visit) {
  visit_rank(int(space.index()) + 1, [&](auto d) { visit(*std::get_if<d - 1>(&space)); });
}

}  // namespace

template <class Real>
auto Sampler<Real>::space_of(const Sampling& sampling, const Image& image, const Image& points)
    -> AnySpace {
  const auto space = [&]<int D>(Constant<D>) {
    return Space<Real, D>{Geometry<Scalar, D>::of(sampling.options, image.size, points.size),
                          PixelCounter<Real, D>(points.size)};
  };
  if (sampling.rank == 1) return space(Constant<1>{});
  if (sampling.rank == 2) return space(Constant<2>{});
  return space(Constant<3>{});
}

template <class Real>
Sampler<Real>::Sampler(const Sampling& sampling, const Image& image, const Image& points)
    : sampling_(sampling),
      space_(space_of(sampling, image, points)),
      undefined_fill_weight_(is_floating(points.dtype) ? NAN : 1) {
  visit_filter(sampling.options.filter, [&](auto kernel) { pattern_.run = kernel.taps; });
  pattern_.taps = 1;
  pattern_.offset[0] = 0;
  for (int a = 0; a < kMaxRank; ++a) {
    stride_[a] = IntegerOf<Scalar>(image.stride[a]);
    if (a >= sampling.rank) continue;
    for (int tap = pattern_.taps; tap < pattern_.taps * pattern_.run; ++tap) {
      pattern_.offset[tap] = pattern_.offset[tap - pattern_.taps] + image.stride[a];
    }
    pattern_.taps *= pattern_.run;
  }
}

template <class Real>
void Sampler<Real>::locate(const Patch& patch, PatchPoints<Real>& position_px) const {
  const Coordinates& coordinates = sampling_.coordinates;
  visit_space(space_, [&](const auto& space) {
    if (coordinates.grid.data) return locate_by_grid(space, coordinates.grid, patch, position_px);
    for (int row = 0; row < (patch.stacked ? patch.rows : 1); ++row) {
      locate_by_matrix(space, coordinates.theta, patch.stacked ? patch.row(row) : patch,
                       row * patch.groups_per_row<Real>(), position_px);
    }
  });
}

template <class Real>
void Sampler<Real>::place(const PatchPoints<Real>& position_px, int groups,
                          TapTable<Real>& table) const {
  constexpr Scalar kRowsAhead = 8, kFarthest = 256;
  table.ahead = pattern_.offset[pattern_.taps - 1];
  for (int a = 0; a < sampling_.rank; ++a) {
    const Scalar pixels = kRowsAhead * position_px.per_row[a];
    if (std::abs(pixels) < kFarthest) table.ahead += int64_t(pixels) * stride_[a];
  }
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    visit_filter(sampling_.options.filter, [&]<class Kernel>(Kernel) {
      Placement<Kernel, Real, D>{space.geometry, stride_, sampling_.fill.data != nullptr,
                                 undefined_fill_weight_}
          .place(position_px, groups, table);
    });
  });
}

template <class Real>
void Sampler<Real>::pick(const PatchPoints<Real>& position_px, int groups,
                         Picks<Real>& picks) const {
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    Placement<Nearest, Real, D>{space.geometry, stride_, sampling_.fill.data != nullptr,
                                undefined_fill_weight_}
        .pick(position_px, groups, picks);
  });
}

template <class Real>
void Sampler<Real>::differentiate(PatchPoints<Real>& position_px, int groups,
                                  const PerTap<Real>& by_tap, const Real* by_fill) const {
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    visit_filter(sampling_.options.filter, [&]<class Kernel>(Kernel) {
      if constexpr (Kernel::taps > 1) {
        Placement<Kernel, Real, D>{space.geometry, stride_, sampling_.fill.data != nullptr,
                                   undefined_fill_weight_}
            .differentiate(position_px, groups, by_tap, by_fill);
      }
    });
  });
}

template <class Real>
void Sampler<Real>::pull_back(const Patch& patch, PatchPoints<Real>& by_position,
                              ThetaSum& sum) const {
  const Theta& theta = sampling_.coordinates.theta;
  clear_spare_lanes(patch, sampling_.rank, by_position);
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    const auto& geometry = space.geometry;
    const auto source =
        MatrixSource<Scalar, D>::of(geometry, load_theta<Scalar, D>(theta, patch.item));
    MatrixGradient<Real, D> lanes{};
    space.pixels.for_each(patch, [&](int group, const PerAxis<Real, D>& output_px) STN_LAMBDA {
      source.pull_back(geometry, output_px, by_position.template get<D>(group), lanes);
    });
    sum.add(lanes, [&](int row, int column) { return geometry.theta_to_pixels[row][column]; });
  });
}

template <class Real>
void Sampler<Real>::pull_back(const Patch& patch, PatchPoints<Real>& by_position,
                              const Image& grad_grid) const {
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    for (int group = 0, groups = patch.groups<Real>(); group < groups; ++group) {
      by_position.set(group, grid_gradient(space.geometry, by_position.template get<D>(group)));
    }
  });
  write_patch<Real>(grad_grid, patch, 0, sampling_.rank, by_position.sheet());
}

template class Sampler<Floats>;
template class Sampler<Doubles>;

}  // namespace stnkit
