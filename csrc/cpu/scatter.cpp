// A task owns some channels of a slab of one image's pixels, and skips the patches that miss it.
// Nothing is shared, and every pixel gets its terms in an order fixed by the points alone, so the
// result is the same on any number of threads. A block of channels is summed in a buffer that keeps
// each pixel in whole vectors, whatever the gradient's layout and dtype. A lone channel, or points
// too sparse to repay that, are summed in the gradient's layout, in place if the dtype allows.
#include "cpu/scatter.h"

#include <algorithm>

#include "cpu/add_taps.h"
#include "cpu/items_by_image.h"
#include "cpu/sampler.h"
#include "cpu/walks.h"

namespace stnkit {
namespace {

constexpr int kWidestBlock = 16;
constexpr int64_t kCachedElements = 64 << 10, kStackElements = 8 << 10;

// How the gradient is cut into tasks. Only the slabs depend on the number of threads.
struct Shares {
  double taps_per_image;
  bool by_channel, in_place;
  int64_t width, blocks;  // channels in a block, and blocks in an image

  Shares(const Image& upstream, const Image& gradient, int taps, Dtype sums) {
    const int64_t channels = gradient.channels;
    taps_per_image = double(upstream.batch) * upstream.pixels() * taps / gradient.batch;
    by_channel = channels == 1 || 2 * taps_per_image < gradient.pixels();
    in_place = by_channel && gradient.dtype == sums;
    width = by_channel ? channels : channels <= 4 ? 4 : channels <= 8 ? 8 : kWidestBlock;
    blocks = divide_up(channels, width);
  }

  double cycles(const Image& gradient) const {
    const double adds = gradient.batch * taps_per_image * (by_channel ? width : 2 * blocks);
    return adds + 0.3 * gradient.elements();
  }

  // `each` is how many slabs a worker should get, if there are too few whole blocks to share.
  int64_t slabs(const Image& gradient, int workers, int each) const {
    const int64_t wholes = gradient.batch * blocks, elements = gradient.pixels() * width;
    const int64_t for_threads =
        shares_evenly(wholes, workers) ? 1 : divide_up<int64_t>(each * workers, wholes);
    if (in_place) return for_threads;
    // Scattered points are placed and added again for every slab, which only a few can afford.
    const double affordable = (by_channel ? 0.1 / width : 0.25) * elements / taps_per_image;
    return larger(for_threads, int64_t(smaller(double(elements / kCachedElements), affordable)));
  }
};

template <class Real>
class Scatter {
  using Scalar = ScalarOf<Real>;
  static constexpr Dtype kSums = kDtypeOf<Scalar>;

 public:
  Scatter(const Sampling& sampling, const Image& upstream, const Image& grad_input,
          Temporaries& temporaries)
      : upstream_(upstream),
        grad_input_(grad_input),
        sampler_(sampling, grad_input.dense(nullptr, grad_input.dtype, false), upstream, true),
        shares_(upstream, grad_input, sampler_.pattern().taps, kSums),
        items_(sampling.index, upstream.batch, temporaries),
        tiling_(upstream, points_for_taps(sampler_.pattern().taps), kLanes<Real>,
                sampling.options.source == Source::matrix,
                items_.one_each() ? kStackElements / (grad_input.pixels() * shares_.width) : 1),
        workers_(workers_for(shares_.cycles(grad_input))) {
    cut(kSlabsIfScattered);
    buffer_size_ = shares_.in_place ? 0 : sums_size();
    cut(kSlabsEach);
    buffers_ = temporaries.take<Scalar>(workers_ * buffer_size_);
    if (slabs_ > 1) extents_ = temporaries.take<Extent>(tiling_.size());
  }

  // With few channels, placing the points is much of the work. So the grid's gradient is made on
  // the way, where each patch is placed once and its offsets also serve a small `input`.
  bool take_on(const Image& input, const Image& grad_grid) {
    const bool can =
        grad_grid.data && slabs_ == 1 && !sampler_.sampling().fill.data && input.channels <= 4 &&
        input.pixels() <= kCachedElements && !AcrossChannels<Real>::suits(input) &&
        input.batch == grad_input_.batch &&
        (input.batch == 1 || input.batch_stride == input.channels * input.pixels()) &&
        std::ranges::equal(input.stride, input.dense(nullptr, input.dtype, false).stride);
    if (can) input_ = &input, grad_grid_ = &grad_grid;
    return can;
  }

  void run() {
    items_.sort();
    if (extents_) {
      for_each_task(workers_, tiling_.size(), [&](int, int64_t task) {
        TapTable<Real> table;
        sampler_.place(tiling_[task], table);
        extents_[task] = table.extent;
      });
      if (is_scattered()) cut(kSlabsIfScattered);
    }
    const int64_t stacks = divide_up<int64_t>(grad_input_.batch, tiling_.stack());
    for_each_task(workers_, stacks * shares_.blocks * slabs_, [&](int worker, int64_t task) {
      const int64_t begin = task % slabs_ * slab_size_;
      const int64_t image = task / slabs_ / shares_.blocks * tiling_.stack();
      const Extent slab{begin, smaller(begin + slab_size_, grad_input_.pixels())};
      if (shares_.in_place) return sum_in_place(image, slab);
      sum_in_buffer(image, task / slabs_ % shares_.blocks * shares_.width, slab,
                    buffers_ + worker * buffer_size_);
    });
  }

 private:
  static constexpr int kSlabsEach = 2, kSlabsIfScattered = 1;  // to a worker

  int64_t sums_size() const {
    return round_up<int64_t>(tiling_.stack() * slab_size_ * shares_.width, kWidestBlock);
  }

  void cut(int each) {
    const int64_t slabs = tiling_.stack() > 1 ? 1 : shares_.slabs(grad_input_, workers_, each);
    slab_size_ = divide_up(grad_input_.pixels(), slabs);
    slabs_ = divide_up(grad_input_.pixels(), slab_size_);
  }

  // Whether most patches reach most slabs, so that each further slab repeats the whole work.
  bool is_scattered() const {
    const auto is_wide = [&](Extent taps) { return 4 * taps.size() > 3 * grad_input_.pixels(); };
    return 2 * std::count_if(extents_, extents_ + tiling_.size(), is_wide) > tiling_.size();
  }

  int64_t images_from(int64_t image) const {
    return smaller<int64_t>(tiling_.stack(), grad_input_.batch - image);
  }

  // Sums made by channel keep the gradient's layout, which leaves at most a conversion to do.
  bool sums_are_planar() const { return shares_.by_channel && grad_input_.channel_stride != 1; }

  // From one image of a stack to the next, in the units of a table's offsets.
  int64_t image_step() const {
    return grad_input_.pixels() * (sums_are_planar() ? shares_.width : 1);
  }

  void place(int64_t image, const Patch& patch, TapTable<Real>& table) const {
    const TapPattern& pattern = sampler_.pattern();
    PatchPoints<Real> points;
    sampler_.locate(patch, points);
    sampler_.place(points, patch.groups<Real>(), table);
    const int64_t input_step = grad_grid_ ? input_->batch_stride : 0;
    if (grad_grid_) {
      PerTap<Real> by_tap;
      spread_over_images(patch, pattern.taps, input_step, table);
      AcrossPoints<Real>::correlate({patch, pattern, table, *input_, image}, upstream_, by_tap);
      sampler_.differentiate(points, patch.groups<Real>(), by_tap, nullptr);
      sampler_.pull_back(patch, points, *grad_grid_);
    }
    spread_over_images(patch, pattern.taps, image_step() - input_step, table);
  }

  // Calls add(patch, its taps) for each patch that touches the slab.
  template <class Add>
  void for_each_patch(int64_t image, Extent slab, Add add) const {
    const auto misses = [&](Extent taps) {
      return taps.end <= slab.begin || taps.begin >= slab.end;
    };
    TapTable<Real> table;
    if (tiling_.stack() > 1) {
      const Patch patch = tiling_.patch(image, 0);
      place(image, patch, table);
      const Extent stack{0, (patch.rows - 1) * image_step() + grad_input_.pixels()};
      return add(patch, SlabTaps<Real>(patch, sampler_.pattern(), table, stack));
    }
    for (int64_t at = items_.start(image); at < items_.start(image + 1); ++at) {
      for (int64_t number = 0; number < tiling_.patches(); ++number) {
        if (extents_ && misses(extents_[items_[at] * tiling_.patches() + number])) continue;
        const Patch patch = tiling_.patch(items_[at], number);
        place(image, patch, table);
        if (!misses(table.extent)) {
          add(patch, SlabTaps<Real>(patch, sampler_.pattern(), table, slab));
        }
      }
    }
  }

  // `sums` has a row for each pixel of the slab, and a column for each channel.
  void add_by_channel(int64_t image, Extent slab, const Sheet& sums) const {
    const int64_t channels = upstream_.channels;
    for_each_patch(image, slab, [&](const Patch& patch, const SlabTaps<Real>& taps) {
      alignas(Real) Scalar block[kWidestBlock * kPatchPoints];
      for (int64_t first = 0; first < channels; first += kWidestBlock) {
        const int64_t count = smaller<int64_t>(kWidestBlock, channels - first);
        Scalar* to = static_cast<Scalar*>(sums.at(0, first).data);
        if (count == kWidestBlock && sums.column_stride == 1) {
          read_patch<Real>(upstream_, patch, first, count, {block, kSums, kWidestBlock, 1});
          taps.template add<kWidestBlock>(block, to, sums.row_stride);
          continue;
        }
        read_patch<Real>(upstream_, patch, first, count, {block, kSums, 1, kPatchPoints});
        for (int64_t c = 0; c < count; ++c, to += sums.column_stride) {
          taps.template add<1>(block + c * kPatchPoints, to, sums.row_stride);
        }
      }
    });
  }

  void add_by_block(int64_t image, int64_t channel, int64_t channels, Extent slab,
                    Scalar* buffer) const {
    visit_constant<4, 8, kWidestBlock>(shares_.width, [&](auto width) {
      alignas(Real) Scalar block[kPatchPoints * width];
      // Spare channels are summed and dropped, and must not be slow subnormal numbers.
      if (channels < width) {
        std::fill_n(block, tiling_.patch(0, 0).groups<Real>() * kLanes<Real> * width, 0);
      }
      for_each_patch(image, slab, [&](const Patch& patch, const SlabTaps<Real>& taps) {
        read_patch<Real>(upstream_, patch, channel, channels, {block, kSums, width, 1, true});
        taps.template add<width>(block, buffer, width);
      });
    });
  }

  void sum_in_place(int64_t image, Extent slab) const {
    const Sheet sums = gradient_from(image, slab.begin);
    const bool one_stretch = sums.column_stride <= 1 || slabs_ == 1;
    for (int64_t c = 0; c < (one_stretch ? 1 : shares_.width); ++c) {
      std::memset(
          sums.at(0, c).data, 0,
          slab.size() * (one_stretch ? images_from(image) * shares_.width : 1) * sizeof(Scalar));
    }
    add_by_channel(image, slab, sums);
  }

  void sum_in_buffer(int64_t image, int64_t channel, Extent slab, Scalar* buffer) const {
    const int64_t channels = smaller(shares_.width, grad_input_.channels - channel);
    const bool planar = sums_are_planar();
    const Sheet sums{buffer, kSums, planar ? 1 : shares_.width, planar ? slab_size_ : 1,
                     !shares_.by_channel};
    std::memset(buffer, 0, sums_size() * sizeof(Scalar));
    if (shares_.by_channel) {
      add_by_channel(image, slab, sums);
    } else {
      add_by_block(image, channel, channels, slab, buffer);
    }
    if (shares_.by_channel && slabs_ == 1) {
      const Sheet whole{gradient_from(image, 0).data, grad_input_.dtype, 0, 1};
      return copy<Real>({buffer, kSums, 0, 1}, whole, 1,
                        images_from(image) * slab.size() * channels);
    }
    for (int64_t i = 0; i < images_from(image); ++i) {
      copy<Real>(sums.at(i * image_step(), 0), gradient_from(image + i, slab.begin).at(0, channel),
                 slab.size(), channels);
    }
  }

  Sheet gradient_from(int64_t image, int64_t pixel) const {
    const Image& dense = grad_input_;
    return Sheet{advanced(dense.data, dense.dtype, image * dense.batch_stride), dense.dtype,
                 point_stride(dense), dense.channel_stride}
        .at(pixel, 0);
  }

  const Image &upstream_, &grad_input_;
  const Image *input_ = nullptr, *grad_grid_ = nullptr;  // see take_on
  Sampler<Real> sampler_;                                // whose offsets count pixels
  Shares shares_;
  ItemsByImage items_;
  Tiling tiling_;
  int workers_;
  int64_t slab_size_, slabs_, buffer_size_;
  Scalar* buffers_;
  Extent* extents_ = nullptr;  // the pixels that each patch touches, if there are several slabs
};

}  // namespace

template <class Real>
bool scatter(const Sampling& sampling, const Image& input, const Image& upstream,
             const Image& grad_input, const Image& grad_grid, Temporaries& temporaries) {
  Scatter<Real> plan(sampling, upstream, grad_input, temporaries);
  const bool makes_both = plan.take_on(input, grad_grid);
  if (temporaries.enough()) plan.run();
  return makes_both;
}

template bool scatter<Floats>(const Sampling&, const Image&, const Image&, const Image&,
                              const Image&, Temporaries&);
template bool scatter<Doubles>(const Sampling&, const Image&, const Image&, const Image&,
                               const Image&, Temporaries&);

}  // namespace stnkit
