// Each step is a short loop over a patch's groups.
#include "cpu/sampler.h"

#include "cpu/placement.h"
#include "math/sources.h"

namespace stnkit {
namespace {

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
Sampler<Real>::Sampler(const Sampling& sampling, const Image& image, const Image& points,
                       bool may_slide)
    : sampling_(sampling),
      space_(space_of(sampling, image, points)),
      undefined_fill_weight_(is_floating(points.dtype) ? NAN : 1) {
  visit_filter(sampling.options.filter, [&](auto kernel) { pattern_.run = kernel.taps; });
  const SamplingOptions& options = sampling.options;
  slides_ = may_slide && options.filter == Filter::bilinear && !sampling.fill.data;
  for (int a = 0; a < sampling.rank; ++a) {
    slides_ &=
        image.size[a] > 1 && options.order[a] == 0 && options.padding[a] != Padding::circular;
  }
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
template <class Kernel, int D>
auto Sampler<Real>::placement(const Space<Real, D>& space) const {
  return Placement<Kernel, Real, D>{space.geometry, stride_, sampling_.fill.data != nullptr,
                                    undefined_fill_weight_, slides_};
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
      placement<Kernel>(space).place(position_px, groups, table);
    });
  });
}

template <class Real>
void Sampler<Real>::pick(const PatchPoints<Real>& position_px, int groups,
                         Picks<Real>& picks) const {
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    placement<Nearest>(space).pick(position_px, groups, picks);
  });
}

template <class Real>
void Sampler<Real>::differentiate(PatchPoints<Real>& position_px, int groups,
                                  const PerTap<Real>& by_tap, const Real* by_fill) const {
  visit_space(space_, [&]<int D>(const Space<Real, D>& space) {
    visit_filter(sampling_.options.filter, [&]<class Kernel>(Kernel) {
      if constexpr (Kernel::taps > 1) {
        placement<Kernel>(space).differentiate(position_px, groups, by_tap, by_fill);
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
