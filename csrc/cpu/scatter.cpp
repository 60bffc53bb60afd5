// A task owns some channels of a slab of one image's pixels, and skips the patches that miss it.
// Nothing is shared, and every pixel gets its terms in an order fixed by the points alone, so the
// result is the same on any number of threads. A block of channels is summed in a buffer that keeps
// each pixel in whole vectors, whatever the gradient's layout and dtype. A lone channel, or points
// too sparse to repay that, are summed one channel at a time, in place if the dtype allows.
#include "cpu/scatter.h"

#include "cpu/add_taps.h"
#include "cpu/items_by_image.h"
#include "cpu/sampler.h"

namespace stnkit {
namespace {

constexpr int kWidestBlock = 16;
constexpr int64_t kCachedElements = 64 << 10;

template <class Real>
class Scatter {
  using Scalar = ScalarOf<Real>;
  static constexpr Dtype kSums = kDtypeOf<Scalar>;

 public:
  Scatter(const Sampling& sampling, const Image& upstream, const Image& grad_input,
          Temporaries& temporaries)
      : upstream_(upstream),
        grad_input_(grad_input),
        sampler_(sampling, grad_input.dense(nullptr, grad_input.dtype, false), upstream),
        taps_per_image_(double(upstream.batch) * upstream.pixels() * sampler_.pattern().taps /
                        grad_input.batch),
        by_channel_(grad_input.channels == 1 || 2 * taps_per_image_ < grad_input.pixels()),
        in_place_(by_channel_ && grad_input.dtype == kSums),
        width_(block_width()),
        blocks_(divide_up(grad_input.channels, width_)),
        items_(sampling.index, upstream.batch, temporaries),
        tiling_(upstream, points_for_taps(sampler_.pattern().taps), kLanes<Real>,
                sampling.options.source == Source::matrix,
                items_.one_each() ? kCachedElements / 8 / (grad_input.pixels() * width_) : 1),
        stacks_(divide_up<int64_t>(grad_input.batch, tiling_.stack())) {
    const double adds = taps_per_image_ * (by_channel_ ? width_ : 2 * blocks_);
    workers_ = workers_for(grad_input.batch * adds + 0.3 * grad_input.elements());
    slab_size_ = divide_up(grad_input.pixels(), slabs_wanted());
    slabs_ = divide_up(grad_input.pixels(), slab_size_);
    buffer_size_ =
        in_place_ ? 0 : round_up<int64_t>(tiling_.stack() * slab_size_ * width_, kWidestBlock);
    buffers_ = temporaries.take<Scalar>(workers_ * buffer_size_);
    if (slabs_ > 1) extents_ = temporaries.take<Extent>(tiling_.size());
  }

  void run() {
    items_.sort();
    if (extents_) {
      for_each_task(workers_, tiling_.size(), [&](int, int64_t task) {
        TapTable<Real> table;
        place(tiling_[task], table);
        extents_[task] = table.extent;
      });
    }
    for_each_task(workers_, stacks_ * blocks_ * slabs_, [&](int worker, int64_t task) {
      const int64_t begin = task % slabs_ * slab_size_,
                    image = task / slabs_ / blocks_ * tiling_.stack();
      const Extent slab{begin, smaller(begin + slab_size_, grad_input_.pixels())};
      if (in_place_) return sum_in_place(image, slab);
      sum_in_buffer(image, task / slabs_ % blocks_ * width_, slab,
                    buffers_ + worker * buffer_size_);
    });
  }

 private:
  int64_t block_width() const {
    const int64_t channels = grad_input_.channels;
    return by_channel_ ? channels : channels <= 4 ? 4 : channels <= 8 ? 8 : kWidestBlock;
  }

  int64_t slabs_wanted() const {
    if (tiling_.stack() > 1) return 1;
    const int64_t wholes = grad_input_.batch * blocks_, elements = grad_input_.pixels() * width_;
    const int64_t for_threads =
        shares_evenly(wholes, workers_) ? 1 : divide_up<int64_t>(2 * workers_, wholes);
    // Scattered points are placed again for every slab, which only a few of them can afford.
    const int64_t for_cache = in_place_ ? 1
                                        : int64_t(smaller(double(elements / kCachedElements),
                                                          0.25 * elements / taps_per_image_));
    return larger(for_threads, for_cache);
  }

  void place(const Patch& patch, TapTable<Real>& table) const {
    PatchPoints<Real> position_px;
    sampler_.locate(patch, position_px);
    sampler_.place(position_px, patch.groups<Real>(), table);
  }

  int64_t images_from(int64_t image) const {
    return smaller<int64_t>(tiling_.stack(), grad_input_.batch - image);
  }

  // Sums made by channel keep the gradient's layout, which leaves at most a conversion to do.
  bool sums_are_planar() const { return by_channel_ && grad_input_.channel_stride != 1; }

  // From one image of a stack to the next, in the units of a table's offsets.
  int64_t image_step() const { return grad_input_.pixels() * (sums_are_planar() ? width_ : 1); }

  // Calls add(patch, its taps) for each patch that touches the slab.
  template <class Add>
  void for_each_patch(int64_t image, Extent slab, Add add) const {
    const auto misses = [&](Extent taps) {
      return taps.end <= slab.begin || taps.begin >= slab.end;
    };
    TapTable<Real> table;
    if (tiling_.stack() > 1) {
      const Patch patch = tiling_.patch(image, 0);
      place(patch, table);
      spread_over_images(patch, sampler_.pattern().taps, image_step(), table);
      return add(patch,
                 SlabTaps<Real>(patch, sampler_.pattern(), table, {0, patch.rows * image_step()}));
    }
    for (int64_t at = items_.start(image); at < items_.start(image + 1); ++at) {
      for (int64_t number = 0; number < tiling_.patches(); ++number) {
        if (extents_ && misses(extents_[items_[at] * tiling_.patches() + number])) continue;
        const Patch patch = tiling_.patch(items_[at], number);
        place(patch, table);
        if (!misses(table.extent))
          add(patch, SlabTaps<Real>(patch, sampler_.pattern(), table, slab));
      }
    }
  }

  // `sums` has a row for each pixel of the slab, and a column for each channel.
  void add_by_channel(int64_t image, Extent slab, const Sheet& sums) const {
    constexpr int64_t kChannels = kBlockElements / kPatchPoints;
    for_each_patch(image, slab, [&](const Patch& patch, const SlabTaps<Real>& taps) {
      alignas(Real) Scalar block[kChannels][kPatchPoints];
      for (int64_t c = 0; c < upstream_.channels; ++c) {
        if (c % kChannels == 0) {
          read_patch<Real>(upstream_, patch, c, smaller(kChannels, upstream_.channels - c),
                           {block, kSums, 1, kPatchPoints});
        }
        taps.template add<Scalar, 1>(block[c % kChannels], static_cast<Scalar*>(sums.at(0, c).data),
                                     sums.row_stride);
      }
    });
  }

  void add_by_block(int64_t image, int64_t channel, int64_t channels, Extent slab,
                    Scalar* buffer) const {
    visit_constant<4, 8, kWidestBlock>(width_, [&](auto width) {
      using V = Vector<Scalar, std::min<int>(width, kLanes<Real>)>;
      alignas(Real) Scalar block[kPatchPoints * width];
      // Spare channels are summed and dropped, and must not be slow subnormal numbers.
      if (channels < width)
        std::fill_n(block, tiling_.patch(0, 0).groups<Real>() * kLanes<Real> * width, 0);
      for_each_patch(image, slab, [&](const Patch& patch, const SlabTaps<Real>& taps) {
        read_patch<Real>(upstream_, patch, channel, channels, {block, kSums, width, 1, true});
        constexpr int64_t kVectors = width / kLanes<V>;
        taps.template add<V, kVectors>(reinterpret_cast<const V*>(block),
                                       reinterpret_cast<V*>(buffer), Constant<kVectors>{});
      });
    });
  }

  void sum_in_place(int64_t image, Extent slab) const {
    const Sheet sums = gradient_from(image, slab.begin);
    const bool one_stretch = sums.column_stride <= 1 || slabs_ == 1;
    for (int64_t c = 0; c < (one_stretch ? 1 : width_); ++c) {
      std::memset(sums.at(0, c).data, 0,
                  slab.size() * (one_stretch ? images_from(image) * width_ : 1) * sizeof(Scalar));
    }
    add_by_channel(image, slab, sums);
  }

  void sum_in_buffer(int64_t image, int64_t channel, Extent slab, Scalar* buffer) const {
    const int64_t channels = smaller(width_, grad_input_.channels - channel);
    const bool planar = sums_are_planar();
    const Sheet sums{buffer, kSums, planar ? 1 : width_, planar ? slab_size_ : 1, !by_channel_};
    std::memset(buffer, 0, buffer_size_ * sizeof(Scalar));
    if (by_channel_) {
      add_by_channel(image, slab, sums);
    } else {
      add_by_block(image, channel, channels, slab, buffer);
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
  Sampler<Real> sampler_;  // whose offsets count pixels
  double taps_per_image_;
  bool by_channel_, in_place_;
  int64_t width_, blocks_;  // channels in a block, and blocks in an image
  ItemsByImage items_;
  Tiling tiling_;
  int64_t stacks_;  // of images that are summed together; most have one each
  int workers_;
  int64_t slab_size_, slabs_, buffer_size_;
  Scalar* buffers_;
  Extent* extents_ = nullptr;  // the pixels that each patch touches, if there are several slabs
};

}  // namespace

template <class Real>
void scatter(const Sampling& sampling, const Image& upstream, const Image& grad_input,
             Temporaries& temporaries) {
  Scatter<Real> plan(sampling, upstream, grad_input, temporaries);
  if (temporaries.enough()) plan.run();
}

template void scatter<Floats>(const Sampling&, const Image&, const Image&, Temporaries&);
template void scatter<Doubles>(const Sampling&, const Image&, const Image&, Temporaries&);

}  // namespace stnkit
