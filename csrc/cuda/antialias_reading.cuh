// Hands a tile's points to teams, and loads the pieces of their boxes a group of channels at a
// time.
//
// Most boxes of a 2D image with aligned rows are clear: padding leaves them one rectangle of
// pixels. They go first, through a loop that has no rule to apply and two rows in flight.
#pragma once

#include "cuda/antialias.cuh"

namespace stnkit {

template <class Real, int D>
inline constexpr bool kHasClearBoxes = sizeof(Real) == 4 && D == 2;

struct alignas(8) ClearBox {
  int offset;             // of the first strip in the box's first row
  int8_t lead, strips;    // columns of that strip that precede the box; no strips if it is empty
  int8_t x_step, y_step;  // -1 where padding mirrors the box; 0 if it is not clear

  template <class Real, int D>
  static STN_DEVICE ClearBox of(const Geometry<Real, D>& geometry, const StripImage<Real, D>& image,
                                const TapBox<Real, D>& box) {
    if constexpr (kHasClearBoxes<Real, D>) {
      if (!image.row_vectors) return {};
      if (box.count[0] == 0) return {0, 0, 0, 1, 1};
      int first[D], last[D];
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        first[a] = padded_tap(geometry.boundary[a], box.first[a]);
        last[a] = padded_tap(geometry.boundary[a], box.first[a] + box.count[a] - 1);
        const int span = last[a] - first[a], count = int(box.count[a]);
        const bool mirrored = geometry.boundary[a].padding == Padding::reflection && span < 0;
        if ((first[a] | last[a]) < 0 || (mirrored ? -span : span) != count - 1) return {};
      }
      const int low = min(first[0], last[0]), lead = low % kStrip;
      const int strips = divide_up(lead + int(box.count[0]), kStrip);
      if (low - lead + strips * kStrip > geometry.boundary[0].size) return {};
      return {low - lead + first[1] * image.stride[1], int8_t(lead), int8_t(strips),
              int8_t(last[0] < first[0] ? -1 : 1), int8_t(last[1] < first[1] ? -1 : 1)};
    } else {
      return {};
    }
  }
};

template <class T, class Words>
STN_DEVICE void unpack_four(const Words& words, float* values) {
  STN_UNROLL
  for (int i = 0; i < sizeof(T); ++i) {
    unpack_word<T>(reinterpret_cast<const uint32_t*>(&words)[i], values + i * 4 / sizeof(T));
  }
}

template <class T>
STN_DEVICE void read_four(const T* from, float* values) {
  using Words = std::conditional_t<sizeof(T) == 4, uint4,
                                   std::conditional_t<sizeof(T) == 2, uint2, uint32_t>>;
  unpack_four<T>(__ldg(reinterpret_cast<const Words*>(from)), values);
}

// A group of channels of one image.
template <class Real, int D>
struct Planes {
  using Index = IntegerOf<Real>;
  using Values = Real[kGroup][kStrip];

  const StripImage<Real, D>& image;
  int64_t start;
  int channels;

  static STN_DEVICE Planes of(const StripImage<Real, D>& image, int64_t item, int64_t channel,
                              int64_t channels) {
    return {image, item * image.batch_stride + channel * image.channel_stride,
            int(smaller<int64_t>(kGroup, channels - channel))};
  }

  template <class T>
  STN_DEVICE void read_vectors(Index offset, int present, Values& values) const {
    const auto* from =
        reinterpret_cast<const char*>(displaced(static_cast<const T*>(image.data) + start, offset));
    STN_UNROLL
    for (int c = 0; c < kGroup; ++c) {
      const int64_t bytes = c ? image.channel_bytes[c] : 0;
      if (c < present) read_four(reinterpret_cast<const T*>(from + bytes), values[c]);
    }
  }

  // Taps that read no pixel must be zero in `values`, and stay so.
  STN_DEVICE void read(const Strip<Real>& strip, Index row, Values& values) const {
    const int present = row >= 0 ? channels : 0;
    if constexpr (sizeof(Real) == 8) {
      image.dtype == Dtype::float64 ? read_each<double>(strip, row, present, values)
                                    : read_each<AnyElement>(strip, row, present, values);
    } else {
      visit_narrow([&]<class T>(T) {
        if (strip.is_vector) return read_vectors<T>(row + strip.offset[0], present, values);
        if (!image.channel_vectors) return read_each<T>(strip, row, present, values);
        STN_UNROLL
        for (int i = 0; i < kStrip; ++i) {
          if (!present || strip.offset[i] < 0) continue;
          float pixel[kGroup];
          read_four(displaced(static_cast<const T*>(image.data) + start, row + strip.offset[i]),
                    pixel);
          STN_UNROLL
          for (int c = 0; c < kGroup; ++c) values[c][i] = pixel[c];
        }
      });
    }
  }

  template <class Visit>
  STN_DEVICE void visit_narrow(Visit visit) const {
    image.dtype == Dtype::float32 ? visit(float{}) : visit_small(visit);
  }

  template <class Visit>
  STN_DEVICE void visit_small(Visit visit) const {
    if (image.dtype == Dtype::bfloat16) return visit(__nv_bfloat16{});
    if (image.dtype == Dtype::float16) return visit(__half{});
    visit(uint8_t{});
  }

 private:
  template <class T>
  STN_DEVICE void read_each(const Strip<Real>& strip, Index row, int present,
                            Values& values) const {
    auto plane = Pixels<T>{image.data, image.dtype} + (start + row);
    STN_UNROLL
    for (int c = 0; c < kGroup; ++c, plane = plane + image.channel_stride) {
      if (c >= present) break;
      STN_UNROLL
      for (int i = 0; i < kStrip; ++i) {
        values[c][i] = plane.template read<Real>(strip.offset[i], strip.offset[i] >= 0).lane[0];
      }
    }
  }
};

// Both kinds of reader call visit(distances, reads_fill, for_each_row) for each piece of the box
// that this thread takes. A piece is some rows of a strip, whose columns have those distances.
// for_each_row(visit_row) calls visit_row(distance, values), with zero for taps that read no pixel.
template <class Real, int D>
struct AnyReader {
  static constexpr bool kClear = false;

  BoxWalk<Real, D> walk;
  Team team;
  bool takes_part;  // otherwise the point is not for this reader, which only keeps its warp company

  STN_DEVICE bool is_separable() const { return false; }

  template <class Visit>
  STN_DEVICE void for_each_piece(const Planes<Real, D>& planes, Visit visit) const {
    if (!takes_part) return;
    walk.for_each_strip(team, [&](const Strip<Real>& strip) {
      walk.for_each_run([&](const Run<Real, D>& run) {
        const auto reads_fill = [&](int i) { return walk.reads_fill(strip, run, i); };
        visit(strip.distance, reads_fill, [&](auto visit_row) {
          Real values[kGroup][kStrip] = {};
          run.for_each_row([&](auto row, const auto& distance) {
            planes.read(strip, row, values);
            visit_row(distance, values);
          });
        });
      });
    });
  }
};

// The team lies across all the strips, as many times as it can, and those layers share the rows.
struct ClearReader {
  static constexpr bool kClear = true;

  const TapBox<float, 2>& box;
  ClearBox clear;
  Team team;
  bool takes_part;

  template <class Visit>
  STN_DEVICE void for_each_piece(const Planes<float, 2>& planes, Visit visit) const {
    if (clear.strips == 0) return;
    const float per_strip = __fdividef(1, clear.strips);
    const int layer = int((team.lane + 0.5f) * per_strip), strip = team.lane - layer * clear.strips;
    const int layers = int((team.size + 0.5f) * per_strip);
    if (layer >= layers) return;
    float distances[kStrip];
    STN_UNROLL
    for (int i = 0; i < kStrip; ++i) {
      const float column = float(strip * kStrip - clear.lead) + i, last = box.count[0] - 1;
      const float distance = box.start[0] + (clear.x_step > 0 ? column : last - column);
      distances[i] = column >= 0 && column <= last ? distance : kNoTap;
    }
    visit(
        distances, [](int) { return false; },
        [&](auto visit_row) {
          if (planes.image.dtype != Dtype::float32) {
            return walk<uint2, kGroup>(planes, strip, layer, layers, visit_row);
          }
          // Colour images are common enough to be spared the fourth channel's arithmetic.
          planes.channels == 3 ? walk<uint4, 3>(planes, strip, layer, layers, visit_row)
                               : walk<uint4, kGroup>(planes, strip, layer, layers, visit_row);
        });
  }

  // Whether every box that the warp is on is. One that went both ways would gain nothing.
  STN_DEVICE bool is_separable() const { return __all_sync(kWholeWarp, box.is_separable()); }

 private:
  // A row stays as raw words until its turn, since unpacking would wait for the load.
  template <class Words, int kChannels, class Visit>
  STN_DEVICE void walk(const Planes<float, 2>& planes, int strip, int layer, int layers,
                       Visit visit_row) const {
    constexpr bool kFloats = sizeof(Words) == 16;
    const StripImage<float, 2>& image = planes.image;
    const bool bytes = !kFloats && image.dtype == Dtype::uint8;
    const int size = kFloats ? 4 : bytes ? 1 : 2, stride = clear.y_step * image.stride[1];
    const int64_t step = int64_t(layers) * stride * size;
    const char* next = static_cast<const char*>(image.data) +
                       (planes.start + (clear.offset + strip * kStrip + layer * stride)) * size;
    const auto load = [&](Words(&words)[kChannels]) {
      // Hides the pointer's origin, from which the compiler would work out every address anew.
      asm("" : "+l"(next));
      STN_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        const char* const from = c ? next + image.channel_bytes[c] : next;
        if (kChannels == kGroup && c >= planes.channels) continue;
        if (bytes) {
          words[c].x = __ldg(reinterpret_cast<const uint32_t*>(from));
        } else {
          words[c] = __ldg(reinterpret_cast<const Words*>(from));
        }
      }
      next += step;
    };
    const float start = box.start[1], rows = box.count[1], apart = float(layers);
    const auto take_turn = [&](float row, Words(&words)[kChannels]) {
      float values[kChannels][kStrip];
      const auto unpack = [&]<class T>(T) {
        if constexpr (kFloats == (sizeof(T) == 4)) {
          STN_UNROLL
          for (int c = 0; c < kChannels; ++c) unpack_four<T>(words[c], values[c]);
        }
      };
      kFloats ? unpack(float{}) : planes.visit_small(unpack);
      visit_row(PerAxis<float, 2>{0, start + row}, values);
      if (row + 2 * apart < rows) load(words);
    };

    Words upper[kChannels] = {}, lower[kChannels] = {};
    float row = float(layer);
    if (row < rows) load(upper);
    if (row + apart < rows) load(lower);
    _Pragma("unroll 1") for (; row < rows; row += 2 * apart) {
      take_turn(row, upper);
      if (row + apart < rows) take_turn(row + apart, lower);
    }
  }
};

// How a block shares out its boxes, which is the same for every group of channels.
template <class Real, int D>
class Teams {
 public:
  // Every thread of the block calls this with its own box.
  STN_DEVICE Teams(const Geometry<Real, D>& geometry, const StripImage<Real, D>& image,
                   const TapBox<Real, D>& box)
      : geometry_(geometry), image_(image) {
    const ClearBox own = ClearBox::of(geometry, image, box);
    if constexpr (kHasClearBoxes<Real, D>) {
      clear()[threadIdx.x] = own;
      const auto any_over = [&](int strips) { return __syncthreads_or(own.strips > strips); };
      if (image.row_vectors)
        clear_size_ = !any_over(4) ? (any_over(2) ? 4 : 2) : any_over(8) ? 32 : 16;
      if (__syncthreads_and(own.x_step)) return;
    }
    other_size_ = Team::for_columns(own.x_step ? 0 : box.count[0]).size;
  }

  // Calls visit(owner, reader) so that each thread's point has one reader that takes part. Every
  // thread of the block calls this once box_of(threadIdx.x) is set, and may then use any result.
  template <class BoxOf, class Visit>
  STN_DEVICE void for_each_point(BoxOf box_of, Visit visit) const {
    __syncthreads();
    if constexpr (kHasClearBoxes<Real, D>) {
      if (clear_size_) {
        const Team team = Team::of(clear_size_);
        team.for_each_point([&](int owner) {
          const ClearBox plan = clear()[owner];
          visit(owner, ClearReader{box_of(owner), plan, team, plan.x_step != 0});
        });
        __syncthreads();
      }
    }
    if (!other_size_) return;
    const Team team = Team::of(other_size_);
    team.for_each_point([&](int owner) {
      const bool takes_part = !kHasClearBoxes<Real, D> || clear()[owner].x_step == 0;
      if (!__any_sync(kWholeWarp, takes_part)) return;
      visit(owner, AnyReader<Real, D>{{geometry_, image_, box_of(owner)}, team, takes_part});
    });
    __syncthreads();
  }

 private:
  static STN_DEVICE ClearBox* clear() {
    __shared__ ClearBox boxes[kHasClearBoxes<Real, D> ? kBlock : 1];
    return boxes;
  }

  const Geometry<Real, D>& geometry_;
  const StripImage<Real, D>& image_;
  int clear_size_ = 0, other_size_ = 0;  // of a team; zero if there are no such boxes
};

}  // namespace stnkit
