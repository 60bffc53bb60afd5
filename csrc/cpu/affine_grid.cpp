// affine_grid and its backward, a patch at a time. Both are bound by the grid's memory.
#include <algorithm>

#include "backend.h"
#include "cpu/runs.h"
#include "cpu/theta.h"
#include "math/sources.h"

namespace stnkit {
namespace {

template <class Real, int D>
struct GridPoints {
  using Scalar = ScalarOf<Real>;

  Tiling tiling;
  PixelCounter<Real, D> pixels;
  Frame<Scalar> frame[D];

  GridPoints(const Image& grid, bool align_corners)
      : tiling(grid, kPatchPoints, kLanes<Real>, false), pixels(grid.size) {
    for (int a = 0; a < D; ++a) {
      frame[a] = Frame<Scalar>::of(grid.size[a], Source::normalized, align_corners);
    }
  }

  // Calls visit(group, the points that theta acts on).
  template <class Visit>
  STN_INLINE void for_each(const Patch& patch, Visit visit) const {
    const GridPoints local = *this;
    local.pixels.for_each(patch, [&](int group, const PerAxis<Real, D>& output_px) STN_LAMBDA {
      visit(group, normalized_point(local.frame, output_px));
    });
  }
};

template <class Real, int D>
void forward(bool align_corners, const Theta& theta, const Image& grid) {
  const GridPoints<Real, D> points(grid, align_corners);

  for_each_task(workers_for(grid.elements()), points.tiling.size(), [&](int, int64_t task) {
    const Patch patch = points.tiling[task];
    const auto matrix = load_theta<ScalarOf<Real>, D>(theta, patch.item);
    auto* to =
        static_cast<ScalarOf<Real>*>(grid.data) + patch.item * grid.batch_stride + patch.first * D;
    const int whole = patch.length / kLanes<Real>;
    ScalarOf<Real> last[D * kLanes<Real>];
    points.for_each(patch, [&](int group, const PerAxis<Real, D>& point) STN_LAMBDA {
      store_interleaved(group < whole ? to + group * D * kLanes<Real> : last,
                        matrix.apply(point).values);
    });
    std::copy_n(last, patch.length % kLanes<Real> * D, to + whole * D * kLanes<Real>);
  });
}

template <class Real, int D>
void backward(bool align_corners, const Theta& theta, const Image& upstream,
              const Theta& grad_theta, Launch& launch) {
  const GridPoints<Real, D> points(upstream, align_corners);
  Temporaries temporaries(launch.scratch);
  const ThetaReduction reduction(points.tiling, upstream.batch, upstream.elements(), temporaries);
  if (!temporaries.enough()) return;
  reduction.run(workers_for(upstream.elements()), D, grad_theta,
                [&](int, const Patch& patch, ThetaSum& sum) {
                  const auto matrix = load_theta<ScalarOf<Real>, D>(theta, patch.item);
                  PatchPoints<Real> by_point;
                  read_patch<Real>(upstream, patch, 0, D, by_point.sheet());
                  clear_spare_lanes(patch, D, by_point);
                  MatrixGradient<Real, D> lanes{};
                  points.for_each(patch, [&](int group, const PerAxis<Real, D>& point) STN_LAMBDA {
                    matrix.pull_back(point, by_point.template get<D>(group), lanes);
                  });
                  sum.add(lanes, [](int, int) { return 1.0; });
                });
}

}  // namespace

void affine_grid(int rank, bool align_corners, const Theta& theta, const Image& grid, Launch&) {
  prefer_huge_pages(grid);
  visit_vector(grid.dtype == Dtype::float64, [&]<class Real>(Real) {
    visit_rank(rank, [&](auto d) { forward<Real, d>(align_corners, theta, grid); });
  });
}

void affine_grid_backward(int rank, bool align_corners, const Theta& theta, const Image& upstream,
                          const Theta& grad_theta, Launch& launch) {
  visit_vector(upstream.dtype == Dtype::float64, [&]<class Real>(Real) {
    visit_rank(rank, [&](auto d) {
      backward<Real, d>(align_corners, theta, upstream, grad_theta, launch);
    });
  });
}

}  // namespace stnkit
