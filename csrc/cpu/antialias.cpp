// Antialiased sampling, with a lane for each of some consecutive points.
//
// Every tap is loaded lane by lane, which bounds the speed. In return a tap costs the same under
// any padding, layout or map, so no input is much dearer than the widest footprint.
#include "antialias.h"

#include "backend.h"
#include "cpu/antialias_points.h"
#include "cpu/copy.h"
#include "cpu/items_by_image.h"

namespace stnkit {
namespace {

constexpr int64_t kPointsPerTask = 1024;
constexpr int kGroup = 64;  // channels that share one walk over the taps

// Whether the plain kernels, which are much faster, give the same result.
template <class Scalar, int D>
bool is_plain(const Sampling& sampling, const Geometry<Scalar, D>& geometry, int64_t items) {
  const Theta& theta = sampling.coordinates.theta;
  if (!theta.data || theta.projective || sampling.options.filter != Filter::bilinear) return false;
  for (int64_t item = 0; item < items; ++item) {
    const auto matrix = load_theta<Scalar, D>(theta, item).scaled(geometry.theta_to_pixels);
    const auto jacobian = square_of<D>([&](int a, int b) { return matrix.entry[a][b]; });
    if (Footprint<Scalar, D>::of(jacobian).shrinks()) return false;
  }
  return true;
}

template <class Scalar>
void store_element(const Image& image, int64_t offset, Scalar value) {
  visit_element<Scalar>(image.dtype,
                        [&]<class E>(E) { store(static_cast<E*>(image.data) + offset, value); });
}

template <class Real, int D>
class Antialias {
 public:
  using Scalar = ScalarOf<Real>;
  using Points = AntialiasPoints<Real, D>;
  using Batch = TapBatch<Real, D>;

  // `image` is the input or its gradient, and `points` the output or its gradient.
  Antialias(const Sampling& sampling, const Image& image, const Image& points)
      : sampling_(sampling),
        image_(image),
        points_(points),
        geometry_(Geometry<Scalar, D>::of(sampling.options, image.size, points.size)),
        tasks_per_item_(divide_up(points.pixels(), kPointsPerTask)) {}

  bool is_plain() const { return stnkit::is_plain(sampling_, geometry_, points_.batch); }

  void sample() const {
    for_each_task(workers(), points_.batch * tasks_per_item_, [&](int, int64_t task) {
      for_each_vector(task, false, [&](Points& points, int64_t item, int64_t first) {
        for (int64_t channel = 0; channel < image_.channels; channel += kGroup) {
          sample_group(points, item, first, channel);
        }
      });
    });
  }

  void differentiate(const Coordinates& gradient, Temporaries& temporaries) const {
    const int64_t tasks = points_.batch * tasks_per_item_, count = points_.pixels();
    auto* partial = gradient.theta.data ? temporaries.take<ThetaSum>(tasks) : nullptr;
    auto* shares = gradient.grid.data
                       ? temporaries.take<GridShares<Scalar, D>>(points_.batch * count)
                       : nullptr;
    if (!temporaries.enough()) return;

    for_each_task(workers(), tasks, [&](int, int64_t task) {
      MatrixGradient<Real, D> sum{};
      for_each_vector(task, true, [&](Points& points, int64_t item, int64_t first) {
        const PointGradient<Real, D> own = point_gradient(points, item);
        if (partial) return points.of_matrix.pull_back(points.source.input_from_output, own, sum);
        // Lane i of every number in the vector's shares makes up point i's.
        constexpr int kNumbers = sizeof(*shares) / sizeof(Scalar);
        const auto all = bits_as<PerAxis<Real, kNumbers>>(points.of_grid.pull_back(geometry_, own));
        for (int lane = 0; lane < points.lanes; ++lane) {
          shares[item * count + first + lane] = bits_as<GridShares<Scalar, D>>(
              per_axis<kNumbers>([&](int i) { return Scalar(all[i][lane]); }));
        }
      });
      if (!partial) return;
      partial[task] = {};
      partial[task].add(sum, [&](int i, int j) { return geometry_.theta_to_pixels[i][j]; });
    });

    for_each_task(workers(), partial ? points_.batch : tasks, [&](int, int64_t task) {
      if (partial) {
        ThetaSum sum{};
        for (int64_t i = 0; i < tasks_per_item_; ++i) sum += partial[task * tasks_per_item_ + i];
        return sum.write(D, gradient.theta, task);
      }
      const int64_t start = task / tasks_per_item_ * count;
      for (int64_t point = start + first_of(task); point < start + end_of(task); ++point) {
        const auto total = collect_shares(shares, point, points_.size);
        for (int a = 0; a < D; ++a) store_element(gradient.grid, point * D + a, total[a]);
      }
    });
  }

  // Returns the work, so that all scratch is taken before any is done. A task owns some channels
  // of one image, and adds to them in one order whatever the number of threads.
  auto plan_scatter(Temporaries& temporaries) const {
    Image sums = image_;
    sums.dtype = kDtypeOf<Scalar>;
    if (image_.data && sums.dtype != image_.dtype) {
      sums.data = temporaries.take<Scalar>(image_.elements());
    }
    return [=, this, items = ItemsByImage(sampling_.index, points_.batch, temporaries)]() mutable {
      items.sort();
      prefer_huge_pages(image_);
      Scalar* const all = static_cast<Scalar*>(sums.data);
      zero_in_parallel(all, sums.elements() * sizeof(Scalar));
      const int64_t wanted = smaller(divide_up<int64_t>(workers(), sums.batch), sums.channels);
      const int64_t each = smaller<int64_t>(divide_up(sums.channels, wanted), kGroup);
      const int64_t groups = divide_up(sums.channels, each);
      for_each_task(workers(), sums.batch * groups, [&](int, int64_t task) {
        const int64_t image = task / groups, channel = task % groups * each;
        const int channels = int(smaller(each, sums.channels - channel));
        Scalar* const planes = all + image * sums.batch_stride + channel * sums.channel_stride;
        for (int64_t place = items.start(image); place < items.start(image + 1); ++place) {
          Points points(sampling_, geometry_, points_, items[place]);
          for (int64_t first = 0; first < points_.pixels(); first += kLanes<Real>) {
            points.move_to(first, false);
            scatter(points, items[place], channel, channels, planes);
          }
        }
      });
      if (sums.data == image_.data) return;
      for_each_piece(sums.elements(), [&](int64_t first, int64_t count) {
        copy<Real>({all + first, sums.dtype, 0, 1},
                   {advanced(image_.data, image_.dtype, first), image_.dtype, 0, 1}, 1, count);
      });
    };
  }

 private:
  int workers() const {
    // The footprints are not known yet. Most warps take in about as much as the whole input.
    const double taps = double(larger(image_.pixels(), points_.pixels())) * (1 << D);
    return workers_for(taps * double(points_.batch) * double(points_.channels + 1));
  }

  int64_t first_of(int64_t task) const { return task % tasks_per_item_ * kPointsPerTask; }
  int64_t end_of(int64_t task) const {
    return smaller(first_of(task) + kPointsPerTask, points_.pixels());
  }

  template <class Visit>
  void for_each_vector(int64_t task, bool for_slopes, Visit visit) const {
    const int64_t item = task / tasks_per_item_;
    Points points(sampling_, geometry_, points_, item);
    for (int64_t first = first_of(task), end = end_of(task); first < end; first += kLanes<Real>) {
      points.move_to(first, for_slopes);
      visit(points, item, first);
    }
  }

  Real fill_of(int64_t channel) const {
    return broadcast<Real>(stnkit::fill_of<Scalar>(sampling_.fill, image_.dtype, channel));
  }

  // Zero for spare lanes, and for points that read nothing.
  Real upstream(const Points& points, int64_t item, int64_t channel) const {
    const auto wanted =
        lane_numbers<Real>() < Scalar(points.lanes) && points.point.box.count[0] > 0;
    return Plane<Real>::of(points_, item, channel).read(points.offsets_in(points_) | ~wanted);
  }

  void sample_group(Points& points, int64_t item, int64_t first, int64_t channel) const {
    const int channels = int(smaller<int64_t>(kGroup, image_.channels - channel));
    const int64_t image = sampling_.index[item];
    Real totals[kGroup], weight{}, fill_weight{};
    std::fill_n(totals, channels, Real{});
    points.for_each_batch(image_, false, [&](const Batch& taps) {
      // Summed by batch, like the totals, so that a flat image comes back flat.
      Real all{}, filled{};
      for (int i = 0; i < taps.count; ++i) {
        all += taps.weight[i];
        filled += taps.reads_fill[i] ? taps.weight[i] : Real{};
      }
      weight += all, fill_weight += filled;
      for (int c = 0; c < channels; ++c) {
        const auto plane = Plane<Real>::of(image_, image, channel + c);
        totals[c] += plane.weigh(taps.offset, taps.weight, taps.count);
      }
    });

    const auto blank = points.point.box.count[0] == 0;
    // Points are consecutive in a dense output.
    const int64_t stride = points_.is_channels_last() ? points_.channels : 1;
    for (int c = 0; c < channels; ++c) {
      const Real fill = fill_of(channel + c);
      Real value = totals[c] / weight;
      if (sampling_.fill.data) value += weighted_fill(fill_weight / weight, fill);
      value = blank ? fill : value;
      if (is_floating(image_.dtype)) {
        value = points.point.undefined ? Scalar(geometry_.is_gradient ? 0 : NAN) : value;
      }
      const int64_t at =
          item * points_.batch_stride + (channel + c) * points_.channel_stride + first * stride;
      visit_element<Scalar>(points_.dtype, [&]<class E>(E) {
        store_some(static_cast<E*>(points_.data) + at, value, points.lanes, stride);
      });
    }
  }

  PointGradient<Real, D> point_gradient(Points& points, int64_t item) const {
    const int64_t image = sampling_.index[item];
    const TapBox<Real, D>& box = points.point.box;
    MeanGradient<Real, D> mean{};
    points.for_each_batch(image_, true, [&](const Batch& taps) {
      // Each tap's channels, weighted by their upstream gradients.
      Real values[Batch::kMost], fill{};
      std::fill_n(values, taps.count, Real{});
      for (int64_t channel = 0; channel < image_.channels; ++channel) {
        const Real amount = upstream(points, item, channel);
        Plane<Real>::of(image_, image, channel).add_to(values, taps.offset, taps.count, amount);
        fill += amount * fill_of(channel);
      }
      MeanGradient<Real, D> sums = mean;
      for (int i = 0; i < taps.count; ++i) {
        const auto u = box.in_filter(taps.distance[i]);
        sums.add(points.profile, u, taps.distance[i], taps.reads_fill[i] ? fill : values[i],
                 sums.reaches(points.profile, u));
      }
      mean = sums;
    });
    return points.point.pull_back(mean.result(box));
  }

  void scatter(Points& points, int64_t item, int64_t channel, int channels, Scalar* planes) const {
    Real weight{}, amounts[kGroup];
    points.for_each_batch(image_, false, [&](const Batch& taps) {
      for (int i = 0; i < taps.count; ++i) weight += taps.weight[i];
    });
    for (int c = 0; c < channels; ++c) amounts[c] = upstream(points, item, channel + c) / weight;
    points.for_each_batch(image_, false, [&](const Batch& taps) {
      for (int c = 0; c < channels; ++c) {
        add_taps(taps, amounts[c], points.lanes, planes + c * image_.channel_stride);
      }
    });
  }

  static STN_APART void add_taps(const Batch& taps, Real amount, int lanes, Scalar* plane) {
    for (int lane = 0; lane < lanes; ++lane) {
      for (int i = 0; i < taps.count; ++i) {
        const auto offset = taps.offset[i][lane];
        if (offset >= 0) plane[offset] += taps.weight[i][lane] * amount[lane];
      }
    }
  }

  const Sampling& sampling_;
  const Image &image_, &points_;
  Geometry<Scalar, D> geometry_;
  int64_t tasks_per_item_;
};

// Calls visit(Real{}, Constant<D>{}).
template <class Visit>
void visit_call(const Sampling& sampling, Visit visit) {
  if (sampling.wide) return visit_rank(sampling.rank, [&](auto rank) { visit(Doubles{}, rank); });
  visit_constant<2, 3>(sampling.rank, [&](auto rank) { visit(Floats{}, rank); });
}

}  // namespace

void antialias(const Sampling& sampling, const Image& input, const Image& output, Launch& launch) {
  visit_call(sampling, [&]<class Real, int D>(Real, Constant<D>) {
    const Antialias<Real, D> call(sampling, input, output);
    if (call.is_plain()) return sample(sampling, input, output, launch);
    prefer_huge_pages(output);
    call.sample();
  });
}

void antialias_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                        const Image& grad_input, const Coordinates& grad_coordinates,
                        Launch& launch) {
  visit_call(sampling, [&]<class Real, int D>(Real, Constant<D>) {
    const Antialias<Real, D> writer(sampling, grad_input, upstream);
    const Antialias<Real, D> reader(sampling, input, upstream);
    if ((grad_input.data ? writer : reader).is_plain()) {
      return sample_backward(sampling, input, upstream, grad_input, grad_coordinates, launch);
    }
    Temporaries temporaries(launch.scratch);
    auto scatter = writer.plan_scatter(temporaries);
    if (grad_coordinates.present()) reader.differentiate(grad_coordinates, temporaries);
    if (grad_input.data && temporaries.enough()) scatter();
  });
}

}  // namespace stnkit
