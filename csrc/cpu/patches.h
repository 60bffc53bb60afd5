// The samplers' unit of work: a patch of output points, small enough for its tables to stay in
// the first-level cache while every channel is run over them. A group is one vector of its points.
#pragma once

#include "cpu/copy.h"

namespace stnkit {

inline constexpr int kPatchPoints = 512;

template <class Real>
inline constexpr int kPatchGroups = kPatchPoints / kLanes<Real>;

// The room for a block of channels of a patch, on their way from or to a tensor.
inline constexpr int kBlockElements = 8192;

// `rows` stretches of `length` consecutive points. In a buffer, each is padded to whole groups.
struct Patch {
  int64_t item;
  int64_t first;  // points are numbered through the item, x fastest
  int64_t row_step;
  int rows, length;
  bool stacked = false;  // each row is a whole item, from `item` on

  Patch row(int number) const {
    return {item + stacked * number, stacked ? 0 : first + number * row_step, 0, 1, length};
  }

  template <class Real>
  int groups_per_row() const {
    return divide_up(length, kLanes<Real>);
  }
  template <class Real>
  int groups() const {
    return rows * groups_per_row<Real>();
  }

  // Calls visit(group, its first point, the points from there to the end of the row).
  template <class Real, class Visit>
  STN_INLINE void for_each_group(Visit visit) const {
    const Patch patch = *this;
    for (int row = 0, group = 0; row < patch.rows; ++row) {
      const int64_t start = patch.first + row * patch.row_step;
      for (int i = 0; i < patch.length; i += kLanes<Real>) {
        visit(group++, start + i, patch.length - i);
      }
    }
  }
};

// Cuts a batch of points into patches of at most `capacity`, a power of two.
class Tiling {
 public:
  // Tiles keep the footprint of rotated rows compact, if those are long. Otherwise a patch is one
  // stretch, which streams best. Very small items are stacked, up to `most_stacked` to a patch.
  Tiling(const Image& points, int capacity, int lanes, bool tiles, int64_t most_stacked = 1)
      : items_(points.batch), width_(points.pixels()), length_(capacity) {
    if (tiles && points.size[0] >= kPatchPoints && capacity > kTileWidth) {
      width_ = points.size[0];
      length_ = kTileWidth;
    }
    height_ = points.pixels() / width_;
    rows_ = capacity / length_;
    across_ = divide_up<int64_t>(width_, length_);
    down_ = divide_up<int64_t>(height_, rows_);
    band_ = divide_up(kBandRows, rows_);
    patches_ = across_ * down_;
    const int64_t fitting = capacity / round_up<int64_t>(points.pixels(), lanes);
    stack_ = int(clamp(fitting, int64_t(1), clamp(most_stacked, int64_t(1), items_)));
  }

  int64_t patches() const { return patches_; }  // in an item
  int stack() const { return stack_; }

  // With stacks, `item` is the first of one.
  Patch patch(int64_t item, int64_t number) const {
    if (stack_ > 1) {
      return {item, 0, 0, int(smaller<int64_t>(stack_, items_ - item)), int(width_), true};
    }
    if (patches_ == 1) return {item, 0, width_, int(height_), int(width_)};
    // Tiles go down a band before they go across, so each reads many of the last one's lines.
    const int64_t band = number / (across_ * band_), place = number % (across_ * band_);
    const int64_t down = smaller(band_, down_ - band * band_);
    const int64_t x = place / down * length_, y = (band * band_ + place % down) * rows_;
    return {item, y * width_ + x, width_, int(smaller<int64_t>(rows_, height_ - y)),
            int(smaller<int64_t>(length_, width_ - x))};
  }

  // The patches of the whole batch.
  int64_t size() const { return divide_up<int64_t>(items_, stack_) * patches_; }
  Patch operator[](int64_t i) const { return patch(i / patches_ * stack_, i % patches_); }

 private:
  static constexpr int kTileWidth = 64, kBandRows = 128;

  int64_t items_, width_, height_, across_, down_, band_, patches_;
  int length_, rows_, stack_;
};

// Memory that is asked for a little at a time, so that it arrives while other work goes on.
struct Stream {
  const std::byte* start = nullptr;
  int64_t offset = 0, step = 0;

  STN_INLINE void fetch() {
    if (step) fetch_early(start, offset += step);
  }
};

// A vector for each axis of each group: positions, coordinates or their gradients.
template <class Real>
struct PatchPoints {
  Real along[kMaxRank][kPatchGroups<Real>];
  // Guesses at what is needed next.
  Stream upcoming;  // the coordinates after these, a group's worth at a time
  ScalarOf<Real> per_row[kMaxRank] = {0, 1, 0};  // how far a position moves for each row of points

  template <int D>
  STN_INLINE PerAxis<Real, D> get(int group) const {
    PerAxis<Real, D> point;
    STN_UNROLL
    for (int a = 0; a < D; ++a) point[a] = along[a][group];
    return point;
  }
  template <int D>
  STN_INLINE void set(int group, const PerAxis<Real, D>& point) {
    STN_UNROLL
    for (int a = 0; a < D; ++a) along[a][group] = point[a];
  }

  Sheet sheet() { return {along, kDtypeOf<ScalarOf<Real>>, 1, kPatchPoints}; }
};

// Counts through the pixels of an image a vector at a time.
template <class Real, int D>
class PixelCounter {
  using Scalar = ScalarOf<Real>;
  using Index = IntegerOf<Scalar>;
  static constexpr int L = kLanes<Real>;

 public:
  explicit PixelCounter(const int64_t* size) {
    for (int a = 0; a < D; ++a) size_[a] = Index(size[a]), step_[a] = 0;
    for (int lane = 0; lane < L; ++lane) {
      for (int a = 0; a < D; ++a) lanes_[a][lane] = Scalar(step_[a]);
      for (int a = 0; ++step_[a] == size_[a] && a < D - 1; ++a) step_[a] = 0;
    }
  }

  // Calls visit(group, output_px) for each group. Only x changes in the inner loop, so whatever
  // `visit` makes of y and z is hoisted out of it.
  template <class Visit>
  STN_INLINE void for_each(const Patch& patch, Visit visit) const {
    for (int row = 0, group = 0; row < patch.rows; ++row) {
      PerAxis<Index, D> pixel;
      Index rest = Index(patch.row(row).first);
      STN_UNROLL
      for (int a = 0; a < D; ++a) {
        pixel[a] = a < D - 1 ? rest % size_[a] : rest;
        rest /= size_[a];
      }
      for (const int end = group + patch.groups_per_row<Real>(); group < end;) {
        PerAxis<Real, D> output_px;
        STN_UNROLL
        for (int a = 0; a < D; ++a) output_px[a] = broadcast<Real>(Scalar(pixel[a]));
        advance<Scalar>(output_px, lanes_);
        const int alike = int(clamp(Index(size_[0] - pixel[0]) / L, Index(1), Index(end - group)));
        for (int i = 0; i < alike; ++i, output_px[0] += L) visit(group++, output_px);
        pixel[0] += (alike - 1) * L;
        advance<Index>(pixel, step_);
      }
    }
  }

 private:
  template <class Number, class T>
  STN_INLINE void advance(PerAxis<T, D>& pixel, const PerAxis<T, D>& step) const {
    STN_UNROLL
    for (int a = 0; a < D; ++a) {
      pixel[a] += step[a];
      if (a == D - 1) break;
      const auto carries = pixel[a] >= Number(size_[a]);
      pixel[a] -= carries ? broadcast<T>(Number(size_[a])) : T{};
      pixel[a + 1] += carries ? broadcast<T>(Number(1)) : T{};
    }
  }

  PerAxis<Real, D> lanes_;  // the first pixels
  PerAxis<Index, D> step_;  // the one after those
  Index size_[D];
};

inline int64_t point_stride(const Image& dense) {
  return dense.channel_stride == 1 ? dense.channels : 1;
}

// Whether point number p lies at p * stride.
inline bool has_even_stride(const Image& image, int64_t& stride) {
  stride = image.stride[image.size[0] > 1 ? 0 : image.size[1] > 1 ? 1 : 2];
  return (image.size[1] == 1 || image.stride[1] == stride * image.size[0]) &&
         (image.size[2] == 1 || image.stride[2] == stride * image.size[0] * image.size[1]);
}

// Calls visit(sheet, done, count) for each evenly spaced stretch among `length` points of an item
// from `first` on. The sheet has a row for each point, and a column for each channel.
template <class Visit>
void for_each_stretch(const Image& image, int64_t item, int64_t first, int64_t length,
                      Visit visit) {
  const auto sheet = [&](int64_t offset, int64_t stride) {
    return Sheet{advanced(image.data, image.dtype, item * image.batch_stride + offset), image.dtype,
                 stride, image.channel_stride};
  };
  if (int64_t stride; has_even_stride(image, stride)) {
    return visit(sheet(first * stride, stride), 0, length);
  }
  for (int64_t done = 0, count; done < length; done += count) {
    const int64_t x = (first + done) % image.size[0], row = (first + done) / image.size[0];
    const int64_t y = row % image.size[1], z = row / image.size[1];
    count = smaller(length - done, image.size[0] - x);
    visit(sheet(x * image.stride[0] + y * image.stride[1] + z * image.stride[2], image.stride[0]),
          done, count);
  }
}

// Calls visit(in the image, in the buffer, rows, columns) with sheets that cover a patch.
template <class Real, class Visit>
void for_each_sheet(const Image& image, const Patch& patch, int64_t channel, int64_t channels,
                    const Sheet& buffer, Visit visit) {
  const int pitch = patch.groups_per_row<Real>() * kLanes<Real>;
  if (int64_t stride; patch.stacked && has_even_stride(image, stride)) {
    const int64_t first = patch.item * image.batch_stride + channel * image.channel_stride;
    Sheet item{advanced(image.data, image.dtype, first), image.dtype, stride, image.channel_stride};
    if (pitch == patch.length && image.batch_stride == pitch * stride) {
      return visit(item, buffer, patch.rows * pitch, channels);
    }
    // A call costs as much as some tens of elements, so the smallest items go a channel at a time.
    if (patch.length * channels <= 32) {
      for (int64_t c = 0; c < channels; ++c) {
        visit(
            Sheet{item.at(0, c).data, image.dtype, image.batch_stride, stride},
            Sheet{buffer.at(0, c).data, buffer.dtype, pitch * buffer.row_stride, buffer.row_stride},
            patch.rows, patch.length);
      }
      return;
    }
    for (int number = 0; number < patch.rows; ++number) {
      visit(item, buffer.at(number * pitch, 0), patch.length, channels);
      item.data = advanced(item.data, item.dtype, image.batch_stride);
    }
    return;
  }
  for (int number = 0; number < patch.rows; ++number) {
    const Patch row = patch.row(number);
    for_each_stretch(image, row.item, row.first, row.length,
                     [&](const Sheet& stretch, int64_t done, int64_t count) {
                       visit(stretch.at(0, channel), buffer.at(number * pitch + done, 0), count,
                             channels);
                     });
  }
}

// These move `channels` channels from `channel` on. The buffer has a row for each point.
template <class Real>
void read_patch(const Image& image, const Patch& patch, int64_t channel, int64_t channels,
                const Sheet& buffer) {
  for_each_sheet<Real>(image, patch, channel, channels, buffer, copy<Real>);
}

template <class Real>
void write_patch(const Image& image, const Patch& patch, int64_t channel, int64_t channels,
                 const Sheet& buffer) {
  for_each_sheet<Real>(image, patch, channel, channels, buffer,
                       [](const Sheet& to, const Sheet& from, int64_t rows, int64_t columns) {
                         copy<Real>(from, to, rows, columns);
                       });
}

// Sets the lanes past the end of each row to value_of(the row's last group).
template <class Real, class ValueOf>
void set_spare_lanes(const Patch& patch, int rank, PatchPoints<Real>& points, ValueOf value_of) {
  const int groups = patch.groups_per_row<Real>(), used = patch.length % kLanes<Real>;
  if (used == 0) return;
  for (int a = 0; a < rank; ++a) {
    for (int row = 1; row <= patch.rows; ++row) {
      Real& last = points.along[a][row * groups - 1];
      last = lane_numbers<Real>() < ScalarOf<Real>(used) ? last : value_of(last);
    }
  }
}

// Before a sum over points.
template <class Real>
void clear_spare_lanes(const Patch& patch, int rank, PatchPoints<Real>& points) {
  set_spare_lanes(patch, rank, points, [](Real) { return Real{}; });
}

}  // namespace stnkit
