#include "cuda/reading.cuh"

namespace stnkit {
namespace {

// Below this many taps, an extra launch costs more than any layout saves.
constexpr int64_t kFewTaps = 1 << 23;
constexpr int kSide = kWarp;

struct Copy {
  Image source, target;
  int64_t pixel_tiles, channel_tiles;
};

// The offset of a pixel numbered in x, y, z order.
STN_DEVICE int64_t offset_of(const Image& image, int64_t pixel) {
  const int64_t x = peel(pixel, image.size[0]), y = peel(pixel, image.size[1]);
  return x * image.stride[0] + y * image.stride[1] + pixel * image.stride[2];
}

// A tile of 32 channels by 128 pixels is read along pixels and written along channels.
template <class Bits>
__global__ void __launch_bounds__(kBlock) to_channels_last(const __grid_constant__ Copy copy) {
  constexpr int kPixels = 4 * kSide;
  __shared__ Bits tile[kSide][kPixels + (sizeof(Bits) < 4 ? 2 : 1)];
  const Image &source = copy.source, &target = copy.target;
  int64_t item = blockIdx.x;
  const int64_t first_channel = peel(item, copy.channel_tiles) * kSide;
  const int64_t first_pixel = peel(item, copy.pixel_tiles) * kPixels;
  const int channels = smaller<int64_t>(kSide, source.channels - first_channel);
  const int pixels = smaller<int64_t>(kPixels, source.pixels() - first_pixel);

  if (const int pixel = threadIdx.x % kPixels; pixel < pixels) {
    const Bits* from = static_cast<const Bits*>(source.data) + item * source.batch_stride +
                       first_channel * source.channel_stride +
                       offset_of(source, first_pixel + pixel);
    constexpr int kStride = kBlock / kPixels;
    Bits values[kSide / kStride];
    STN_UNROLL
    for (int i = 0; i < kSide / kStride; ++i) {
      values[i] = from[smaller<int>(i * kStride + threadIdx.x / kPixels, channels - 1) *
                       source.channel_stride];
    }
    STN_UNROLL
    for (int i = 0; i < kSide / kStride; ++i) {
      tile[i * kStride + threadIdx.x / kPixels][pixel] = values[i];
    }
  }
  __syncthreads();
  if (const int channel = threadIdx.x % kSide; channel < channels) {
    Bits* to = static_cast<Bits*>(target.data) + item * target.batch_stride +
               first_pixel * target.channels + first_channel + channel;
    for (int pixel = threadIdx.x / kSide; pixel < pixels; pixel += kBlock / kSide) {
      to[pixel * target.channels] = tile[channel][pixel];
    }
  }
}

}  // namespace

bool is_point_list(const Sampling& sampling, const Image& points) {
  if (sampling.options.source == Source::matrix || sampling.rank == 1) return false;
  return sampling.options.source != Source::displacement &&
         (points.size[0] < 8 || points.size[0] * 8 > points.pixels());
}

Image plan_scattered_reads(const Sampling& sampling, const Image& image, const Image& points,
                           Scratch& scratch) {
  const int64_t taps = points.elements() * taps_of(sampling);
  const bool pays = is_point_list(sampling, points) && image.channel_stride > 1 &&
                    image.channels >= 8 && is_floating(image.dtype) && !sampling.wide &&
                    image.channels * image.pixels() < kOffsetLimit<int32_t> &&
                    taps >= larger(kFewTaps, image.elements());
  if (!pays) return image;
  return image.dense(scratch.take<std::byte>(image.elements() * size_of(image.dtype)), image.dtype,
                     true);
}

void copy_image(const Image& source, const Image& target, const Launch& launch) {
  if (source.data == target.data) return;
  const Copy copy{source, target, divide_up<int64_t>(source.pixels(), 4 * kSide),
                  divide_up<int64_t>(source.channels, kSide)};
  const unsigned blocks = checked_count(source.batch * copy.pixel_tiles * copy.channel_tiles);
  visit_bits(source.dtype, [&]<class Bits>(Bits) {
    enqueue(to_channels_last<Bits>, blocks, kBlock, launch, copy);
  });
}

TilingWish wish_for_reading(const Image& read, const Image& walked, int width,
                            bool may_split_channels) {
  TilingWish wish;
  const int64_t loads = read.channels / width, points = walked.batch * walked.pixels();
  const int sector = 32 / size_of(read.dtype);  // elements
  if (read.channel_stride == 1 && loads > (width == 1 ? 4 : 1)) {
    // Threads side by side read a pixel's channels. A planar image is walked by more pixels.
    const int most =
        walked.channel_stride > 1 ? larger(4, sector / width) : (width == 1 ? kWarp : 8);
    wish.lanes = smaller(most, 1 << bits_for(larger<int64_t>(loads / (width == 1 ? 4 : 2), 2)));
  }
  wish.patch_width = walked.channel_stride == 1 && wish.lanes > 1 ? 2 : larger(16, sector);
  wish.tile_width = walked.channel_stride == 1 && wish.lanes > 1 ? 8 : 32;

  const int64_t per_thread = width == 1 ? 16 : 4;
  if (may_split_channels) {
    // With few points, small groups are what fills the GPU.
    const bool few = points * divide_up(loads, per_thread) < resident_threads();
    const int64_t group = wish.lanes * (few ? larger<int64_t>(per_thread / 4, 1) : per_thread);
    wish.group_channels = width * group;
  } else {
    const int64_t enough = resident_threads();
    while (wish.lanes < kWarp && points * wish.lanes < enough && loads >= 8 * wish.lanes) {
      wish.lanes *= 2;
    }
  }
  // A lane's first channel is reached through the offsets of its taps, which must stay small.
  for (const Image* image : {&read, &walked}) {
    const int64_t farthest = (wish.lanes - 1) * width * image->channel_stride;
    if (farthest + image->plane_extent() >= kOffsetLimit<int32_t>) wish.lanes = 1;
  }
  const int64_t each = divide_up<int64_t>(
      may_split_channels ? smaller(loads, wish.group_channels / width) : loads, wish.lanes);
  wish.steps = each * width > 8 ? 2 : 8;
  return wish;
}

}  // namespace stnkit
