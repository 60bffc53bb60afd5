#include "cuda/reading.cuh"

namespace stnkit {
namespace {

// Below this many taps, an extra launch costs more than any layout saves.
constexpr int64_t kFewTaps = 1 << 23;
// The points of a plane this small, in bytes, share few cache lines wherever they are.
constexpr int64_t kSmallPlane = 2048;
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

int64_t pixel_stride(const Image& image) {
  int64_t stride = -1, before = 1;
  for (int a = 0; a < kMaxRank; before *= image.size[a++]) {
    if (image.size[a] == 1) continue;
    if (stride < 0) stride = image.stride[a];
    if (image.stride[a] != stride * before) return -1;
  }
  return stride < 0 ? image.channels : stride;
}

bool reads_most_of(const Sampling& sampling, const Image& image, const Image& points) {
  return sampling.is_one_to_one(image, points) && 2 * points.pixels() >= image.pixels();
}

bool copy_pays(const Sampling& sampling, const Image& image, const Image& points) {
  const int64_t taps = points.elements() * taps_of(sampling);
  return is_point_list(sampling, points) && image.channel_stride > 1 && image.channels >= 8 &&
         is_floating(image.dtype) && !sampling.wide &&
         image.pixels() * size_of(image.dtype) > kSmallPlane &&
         image.channels * image.pixels() < kOffsetLimit<int32_t> &&
         taps >= larger(kFewTaps, image.elements());
}

Image plan_scattered_reads(const Sampling& sampling, const Image& image, const Image& points,
                           Scratch& scratch) {
  if (!copy_pays(sampling, image, points)) return image;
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

}  // namespace stnkit
