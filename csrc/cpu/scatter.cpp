// A task owns a block of channels of one image, and adds into a buffer that keeps each pixel's
// block in whole vectors, so a tap is one load, multiply-add and store whatever the gradient's
// layout and dtype. Where that leaves threads idle, each task owns a slab of the image's pixels and
// skips the patches that miss it. Nothing is shared, and every pixel gets its terms in the points'
// order: the result is the same on any number of threads. Bound by one store for each tap.
#include "cpu/scatter.h"

#include <algorithm>

#include "cpu/items_by_image.h"
#include "cpu/sampler.h"
#include "cpu/walks.h"

namespace stnkit {
namespace {

constexpr int kWidestBlock = 16;

// Adds a patch into `sums`, which holds `Count` vectors for each pixel of the slab, and then for
// each of kLanes<Real> spare pixels that take the taps which miss it.
template <class V, int Count, class Real>
void add_patch(const Patch& patch, const TapPattern& pattern, TapTable<Real>& table,
               const V* upstream, Extent slab, V* sums) {
  using Integer = IntegersOf<Real>;
  using Index = ScalarOf<Integer>;
  const int taps = pattern.taps;
  const Index begin = Index(slab.begin), size = Index(slab.end - slab.begin);
  const Index span = Index(pattern.offset[taps - 1]);
  const Integer spare = lane_numbers<Integer>() + size;
  patch.for_each_group<Real>([&](int group, int64_t, int count) STN_LAMBDA {
    if (table.region[group] == Region::outside) return;
    count = smaller(count, kLanes<Real>);
    const auto* weights = lanes_of(table.weight[group * taps]);
    const auto add = [&](auto pixel_of) STN_LAMBDA {
      for (int lane = 0; lane < count; ++lane) {
        V factor[Count];
        STN_UNROLL
        for (int i = 0; i < Count; ++i)
          factor[i] = upstream[(group * kLanes<Real> + lane) * Count + i];
        _Pragma("GCC unroll 4") for (int tap = 0; tap < taps; ++tap) {
          V* pixel = sums + pixel_of(lane, tap) * Count;
          const auto weight = weights[tap * kLanes<Real> + lane];
          STN_UNROLL
          for (int i = 0; i < Count; ++i) pixel[i] += weight * factor[i];
        }
      }
    };
    const bool interior = table.region[group] == Region::interior;
    Integer& first = table.first[group];
    if (interior) {
      first -= begin;
      if (Lanes<Real>::all(first >= 0 && first < size - span)) {
        return add([&](int lane, int tap)
                       STN_LAMBDA { return lanes_of(first)[lane] + pattern.offset[tap]; });
      }
      if (Lanes<Real>::all(first < -span || first >= size)) return;
    }
    Integer* offsets = table.offset + group * taps;
    for (int tap = 0; tap < taps; ++tap) {
      const Integer offset = interior ? first + Index(pattern.offset[tap]) : offsets[tap] - begin;
      offsets[tap] = offset >= 0 && offset < size ? offset : spare;
    }
    add([&](int lane, int tap) STN_LAMBDA { return int64_t(lanes_of(offsets[tap])[lane]); });
  });
}

template <class Real>
class Scatter {
  using Scalar = ScalarOf<Real>;

 public:
  Scatter(const Sampling& sampling, const Image& upstream, const Image& grad_input,
          Temporaries& temporaries)
      : upstream_(upstream),
        grad_input_(grad_input),
        sampler_(sampling, grad_input.dense(nullptr, grad_input.dtype, false), upstream),
        width_(block_width(grad_input.channels)),
        blocks_(divide_up<int64_t>(grad_input.channels, width_)),
        tiling_(upstream,
                smaller(points_for_taps(sampler_.pattern().taps), kBlockElements / width_),
                sampling.options.source == Source::matrix),
        items_(sampling.index, upstream.batch, temporaries) {
    const double taps = double(upstream.batch) * upstream.pixels() * sampler_.pattern().taps;
    workers_ = workers_for(2 * taps * blocks_ + grad_input.elements());
    const int64_t wholes = grad_input.batch * blocks_;
    const bool uneven = !shares_evenly(wholes, workers_);
    slab_size_ =
        divide_up(grad_input.pixels(), uneven ? divide_up<int64_t>(2 * workers_, wholes) : 1);
    slabs_ = divide_up(grad_input.pixels(), slab_size_);
    buffer_size_ = round_up<int64_t>((slab_size_ + kLanes<Real>)*width_, kWidestBlock);
    buffers_ = temporaries.take<Scalar>(workers_ * buffer_size_);
    if (slabs_ > 1) extents_ = temporaries.take<Extent>(upstream.batch * tiling_.patches());
  }

  void run() {
    items_.sort();
    if (extents_) {
      for_each_task(workers_, upstream_.batch * tiling_.patches(),
                    [&](int, int64_t task) { find_extent(task); });
    }
    for_each_task(workers_, grad_input_.batch * blocks_ * slabs_, [&](int worker, int64_t task) {
      const int64_t begin = task % slabs_ * slab_size_;
      sum_slab(task / slabs_ / blocks_, task / slabs_ % blocks_ * width_,
               {begin, smaller(begin + slab_size_, grad_input_.pixels())},
               buffers_ + worker * buffer_size_);
    });
  }

 private:
  static int block_width(int64_t channels) {
    return channels == 1 ? 1 : channels <= 4 ? 4 : channels <= 8 ? 8 : kWidestBlock;
  }

  void place(const Patch& patch, TapTable<Real>& table) const {
    PatchPoints<Real> position_px;
    sampler_.locate(patch, position_px);
    sampler_.place(position_px, patch.groups<Real>(), table);
  }

  void find_extent(int64_t task) const {
    const Patch patch = tiling_.patch(task / tiling_.patches(), task % tiling_.patches());
    TapTable<Real> table;
    place(patch, table);
    extents_[task] = table.extent;
  }

  void add(const Patch& patch, int64_t channel, int64_t channels, Extent slab, Scalar* sums) const {
    TapTable<Real> table;
    place(patch, table);
    alignas(Real) Scalar block[kBlockElements];
    // Spare channels are summed and dropped, and must not be slow subnormal numbers.
    if (channels < width_) std::fill_n(block, patch.groups<Real>() * kLanes<Real> * width_, 0);
    read_patch<Real>(upstream_, patch, channel, channels,
                     {block, kDtypeOf<Scalar>, width_, 1, width_ > 1});
    visit_constant<1, 4, 8, kWidestBlock>(width_, [&](auto width) {
      constexpr int kPerVector = std::min<int>(width, kLanes<Real>);
      using V = std::conditional_t<width == 1, Scalar, Vector<Scalar, kPerVector>>;
      add_patch<V, width / kPerVector>(patch, sampler_.pattern(), table,
                                       reinterpret_cast<const V*>(block), slab,
                                       reinterpret_cast<V*>(sums));
    });
  }

  void sum_slab(int64_t image, int64_t channel, Extent slab, Scalar* sums) const {
    const int64_t channels = smaller<int64_t>(width_, grad_input_.channels - channel);
    std::fill_n(sums, buffer_size_, 0);
    for (int64_t place = items_.start(image); place < items_.start(image + 1); ++place) {
      const int64_t item = items_[place];
      for (int64_t number = 0; number < tiling_.patches(); ++number) {
        const Extent touched = extents_ ? extents_[item * tiling_.patches() + number] : slab;
        if (touched.end <= slab.begin || touched.begin >= slab.end) continue;
        add(tiling_.patch(item, number), channel, channels, slab, sums);
      }
    }
    for_each_stretch(grad_input_, image, slab.begin, slab.end - slab.begin,
                     [&](const Sheet& to, int64_t, int64_t count) {
                       copy<Real>({sums, kDtypeOf<Scalar>, width_, 1, width_ > 1},
                                  to.at(0, channel), count, channels);
                     });
  }

  const Image &upstream_, &grad_input_;
  Sampler<Real> sampler_;  // whose offsets count pixels
  int width_;              // channels in a block
  int64_t blocks_;
  Tiling tiling_;
  ItemsByImage items_;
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
