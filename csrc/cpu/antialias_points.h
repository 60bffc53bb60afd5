// A vector of consecutive antialiased points: where they are, and the taps that they read.
#pragma once

#include "cpu/theta.h"
#include "math/footprint_taps.h"

namespace stnkit {

template <IsVector Real>
struct SquareRoot<Real> {
  static STN_INLINE Real of(Real x) {
    if constexpr (requires { x86::sqrt(x); }) {
      return x86::sqrt(x);
    } else {
      return each_lane<Real>([&](int lane) { return std::sqrt(x[lane]); });
    }
  }
};

// One channel of one image, read a vector of offsets at a time. A negative offset reads zero.
template <class Real>
struct Plane {
  using Integer = IntegersOf<Real>;

  const void* data;
  Dtype dtype;

  static Plane of(const Image& image, int64_t item, int64_t channel) {
    const int64_t start = item * image.batch_stride + channel * image.channel_stride;
    return {advanced(image.data, image.dtype, start), image.dtype};
  }

  // The sum over i of weights[i] times the values at offsets[i].
  STN_APART Real weigh(const Integer* offsets, const Real* weights, int count) const {
    Real total{};
    each(offsets, count, [&](int i, Real values) STN_LAMBDA { total += weights[i] * values; });
    return total;
  }

  // Adds `factor` times the values at offsets[i] to sums[i].
  STN_APART void add_to(Real* sums, const Integer* offsets, int count, Real factor) const {
    each(offsets, count, [&](int i, Real values) STN_LAMBDA { sums[i] += factor * values; });
  }

  STN_INLINE Real read(Integer offset) const {
    const Real one = 1 - Real{};
    return weigh(&offset, &one, 1);
  }

 private:
  template <class Visit>
  STN_INLINE void each(const Integer* offsets, int count, Visit visit) const {
    visit_element<ScalarOf<Real>>(dtype, [&]<class E>(E) STN_LAMBDA {
      const E* elements = static_cast<const E*>(data);
      for (int i = 0; i < count; ++i) visit(i, gather(elements, offsets[i]));
    });
  }

  template <class E>
  static STN_INLINE Real gather(const E* elements, Integer offset) {
    const Integer safe = larger(offset, Integer{});
    Real values;
    if constexpr (sizeof(E) < 4 && sizeof(ScalarOf<Real>) == 4) {
      values = decode<E, Real>(each_lane<WordsOf<Real>>(
          [&](int lane) STN_LAMBDA { return load_bits<BitsOf<E>>(elements + safe[lane]); }));
    } else {
      values = each_lane<Real>(
          [&](int lane) STN_LAMBDA { return load<ScalarOf<Real>>(elements + safe[lane]); });
    }
    return offset < 0 ? Real{} : values;
  }
};

// Some taps of each point, gathered so that every channel can run through them in a tight loop.
template <class Real, int D>
struct TapBatch {
  static constexpr int kMost = 64;
  static constexpr auto kOutside = -kOffsetLimit<IntegerOf<ScalarOf<Real>>>;

  int count;
  IntegersOf<Real> offset[kMost];  // negative if the tap reads no pixel
  IntegersOf<Real> reads_fill[kMost];
  Real weight[kMost];
  PerAxis<Real, D> distance[kMost];  // only for slopes
};

// The points of one item, a vector at a time.
template <class Real, int D>
class AntialiasPoints {
 public:
  using L = Lanes<Real>;
  using Scalar = ScalarOf<Real>;
  using Integer = IntegersOf<Real>;
  using Index = IntegerOf<Scalar>;
  using Batch = TapBatch<Real, D>;

  const Geometry<Scalar, D>& geometry;
  const AnyProfile profile;
  Matrix<Scalar, D> theta;
  MatrixSource<Scalar, D> source;
  MatrixJacobian<Real, D> of_matrix;
  GridJacobian<Real, D> of_grid;
  FilteredPoint<Real, D> point;
  int lanes;  // the rest repeat the last point

  // `shape` is the output or its gradient.
  AntialiasPoints(const Sampling& sampling, const Geometry<Scalar, D>& geometry, const Image& shape,
                  int64_t item)
      : geometry(geometry),
        profile{sampling.options.filter == Filter::bicubic},
        grid_(sampling.coordinates.grid),
        shape_(shape),
        item_(item) {
    if (grid_.data) return;
    theta = load_theta<Scalar, D>(sampling.coordinates.theta, item);
    source = source.of(geometry, theta);
  }

  // `first` counts through the item's points.
  STN_APART void move_to(int64_t first, bool for_slopes) {
    lanes = int(smaller<int64_t>(kLanes<Real>, shape_.pixels() - first));
    PerAxis<Real, D> output_px;
    Integer carry = smaller(lane_numbers<Integer>(), broadcast<Integer>(Index(lanes - 1)));
    for (int a = 0; a < D; first /= shape_.size[a++]) {
      const Index size = Index(shape_.size[a]);
      pixel_[a] = Index(first % size) + carry;
      for (carry = Integer{}; !L::all(pixel_[a] < size);) {
        const Integer over = pixel_[a] >= size;
        pixel_[a] -= over & size, carry -= over;
      }
      output_px[a] = __builtin_convertvector(pixel_[a], Real);
    }

    PerAxis<Real, D> position_px;
    if (grid_.data) {
      const auto coordinate = read_grid(0, 0);
      position_px = grid_position(geometry, coordinate, output_px);
      of_grid =
          of_grid.of(geometry, coordinate, [&](int b, int side) { return read_grid(b, side); });
    } else {
      position_px = source.position(geometry, output_px, [&] { return theta; });
      of_matrix = of_matrix.of(geometry, source.input_from_output, output_px);
    }
    if (!has_footprint_) footprint_ = footprint_.of(grid_.data ? of_grid.value() : of_matrix.value);
    has_footprint_ = !grid_.data && !theta.projective;
    point = point.of(geometry, position_px, footprint_, profile.radius(), for_slopes);
  }

  // Where the points are within a channel of an image that has the output's size.
  STN_INLINE Integer offsets_in(const Image& image) const {
    Integer offset{};
    for (int a = 0; a < D; ++a) offset += pixel_[a] * Index(image.stride[a]);
    return offset;
  }

  // Calls visit(batch) until it has seen every tap, with offsets into `image`.
  template <class Visit>
  STN_INLINE void for_each_batch(const Image& image, bool for_slopes, Visit visit) {
    lay_out(image);
    while (fill_batch(for_slopes)) visit(static_cast<const Batch&>(batch_));
  }

 private:
  static constexpr int kMostAlong = 2 * kBoxReach;

  // The taps along one axis.
  struct Axis {
    int count, next;
    Integer offset[kMostAlong], reads_fill[kMostAlong];
    Real distance[kMostAlong];
  };

  STN_APART PerAxis<Real, D> read_grid(int b, int side) const {
    const Integer moved = pixel_[b] + side;
    const Integer present = moved >= 0 && moved < Index(shape_.size[b]);
    const Integer offset = present ? offsets_in(grid_) + Index(side * grid_.stride[b]) : -1;
    return per_axis<D>([&](int a) {
      return present ? Plane<Real>::of(grid_, item_, a).read(offset) : broadcast<Real>(Scalar(NAN));
    });
  }

  STN_APART void lay_out(const Image& image) {
    const TapBox<Real, D>& box = point.box;
    for (int a = 0; a < D; ++a) {
      Axis& axis = axes_[a];
      const Boundary<Scalar>& boundary = geometry.boundary[a];
      axis.count = int(fold_lanes(box.count[a], [](auto x, auto y) { return larger(x, y); }));
      axis.next = 0;
      for (int k = 0; k < axis.count; ++k) {
        const Integer index = padded_tap(boundary, box.first[a] + Scalar(k));
        axis.offset[k] = index < 0 ? Batch::kOutside : index * Index(image.stride[a]);
        axis.reads_fill[k] = boundary.reads_fill() ? index < 0 : Integer{};
        axis.distance[k] = Scalar(k) < box.count[a] ? box.start[a] + Scalar(k) : Scalar(kNoTap);
      }
    }
  }

  // Returns whether any tap was left.
  STN_APART bool fill_batch(bool for_slopes) {
    const TapBox<Real, D> box = point.box;
    Axis& x = axes_[0];
    int count = 0;
    while (count < Batch::kMost && axes_[D - 1].next < axes_[D - 1].count) {
      PerAxis<Real, D> distance;
      Integer row{}, row_reads_fill{};
      for (int a = 1; a < D; ++a) {
        const Axis& axis = axes_[a];
        distance[a] = axis.distance[axis.next];
        row += axis.offset[axis.next], row_reads_fill |= axis.reads_fill[axis.next];
      }
      const int end = smaller(x.count, x.next + Batch::kMost - count);
      for (int k = x.next; k < end; ++k) {
        distance[0] = x.distance[k];
        const auto u = box.in_filter(distance);
        const Real weight = tap_weight(profile, u);
        const Integer used = for_slopes ? MeanGradient<Real, D>::reaches(profile, u) : weight != 0;
        batch_.weight[count] = weight;
        batch_.offset[count] = (row + x.offset[k]) | ~used;
        batch_.reads_fill[count] = (row_reads_fill | x.reads_fill[k]) & used;
        if (for_slopes) batch_.distance[count] = distance;
        count += !L::all(~used);
      }
      x.next = end;
      for (int a = 0; a < D - 1 && axes_[a].next == axes_[a].count; ++a) {
        axes_[a].next = 0, ++axes_[a + 1].next;
      }
    }
    batch_.count = count;
    return count > 0;
  }

  const Image &grid_, &shape_;
  int64_t item_;
  PerAxis<Integer, D> pixel_;
  Footprint<Real, D> footprint_;
  bool has_footprint_ = false;  // an affine map has one for all its points
  Axis axes_[D];
  Batch batch_;
};

}  // namespace stnkit
