#include "cuda/deal.cuh"
#include "cuda/reading.cuh"
#include "cuda/theta_sum.cuh"

namespace stnkit {
namespace {

int sector_of(const Image& image) { return 32 / size_of(image.dtype); }

void lay_end_to_end(Deal& deal, const Image& points, int64_t per_item) {
  deal.end_to_end = true;
  deal.tiling.steps = 1;
  deal.per_item = Divisor::of(per_item);
  for (int a = 0; a < kMaxRank - 1; ++a) deal.by_size[a] = Divisor::of(points.size[a]);
  if (deal.matrices) deal.matrices = kBlock / deal.tiling.lanes / per_item + 2;
}

}  // namespace

bool tiles_pay(const Sampling& sampling, const Image& points, const Tiling& tiling) {
  const int64_t threads = tiling.tiles * tiling.steps * tiling.threads;
  return points.pixels() > 1 << 22 ||
         (tiling.threads == kBlock && 4 * threads <= 5 * points.pixels() * tiling.lanes &&
          !is_point_list(sampling, points));
}

int load_width(const Sampling& sampling, const Image& image) {
  const bool vectors =
      !sampling.wide && sampling.rank > 1 && is_floating(image.dtype) && has_channel_vectors(image);
  return vectors ? kVectorBytes / size_of(image.dtype) : 1;
}

int lanes_for_reading(const Image& image, const Image& points, int width) {
  const int64_t loads = image.channels / width;
  if (image.channel_stride != 1 || loads <= (width == 1 ? 4 : 1)) return 1;
  // A planar image is walked by more pixels.
  const int most =
      points.channel_stride > 1 ? larger(4, sector_of(image) / width) : (width == 1 ? kWarp : 8);
  return smaller(most, 1 << bits_for(larger<int64_t>(loads / (width == 1 ? 4 : 2), 2)));
}

Deal Deal::of(const Sampling& sampling, const Image& image, const Image& points, const Duty& duty) {
  const int width = duty.width;
  const int64_t loads = image.channels / width, count = points.batch * points.pixels();
  const int64_t enough = resident_threads();
  int lanes = lanes_for_reading(image, points, width);
  // Atomics are served a sector at a time, and not from L1.
  if (duty.adds && image.is_channels_last()) lanes = smaller(kWarp, 1 << bits_for(loads));
  int64_t each = width == 1 ? 16 : 4;  // loads
  if (duty.sums_channels) {
    while (lanes < kWarp && count * lanes < enough && loads >= 8 * lanes) lanes *= 2;
    each = loads;
  } else if (count * divide_up(loads, each) < enough) {
    each = larger<int64_t>(each / 4, 1);  // with few points, small groups are what fills the GPU
  }
  each = smaller(each, divide_up<int64_t>(loads, lanes));
  const int64_t groups = divide_up(loads, each * lanes);
  // Turns give a thread more work, and are taken while the blocks still make a few waves.
  int turns = 1;
  while (turns < lanes && turns * each < (width > 1 ? 8 : 16) &&
         count * groups * lanes >= 4 * turns * enough)
    turns *= 2;

  const bool in_pixels = points.channel_stride == 1 && lanes > 1;
  TilingWish wish{.lanes = lanes / turns,
                  .patch_width = in_pixels ? (turns > 2 ? 4 : 2) : larger(16, sector_of(image)),
                  .tile_width = in_pixels ? (turns > 2 ? 16 : 8) : 32,
                  .steps = turns * each * width > 8 ? 2 : 8,
                  .group_channels = groups > 1 ? each * lanes * width : 0};
  if (duty.sums_points && groups == 1) prefer_one_block(wish, points, 1);
  Deal deal{Tiling::of(points, wish),
            width,
            bits_for(lanes),
            bits_for(turns),
            image.channel_stride == 1 && lanes > 1 && turns * each > 1,
            sampling.coordinates.theta.data != nullptr};

  // Four points to a matrix bound the shared memory that a block's matrices take.
  const int64_t per_item = larger<int64_t>(points.pixels(), deal.matrices ? 4 : 1);
  if (!duty.sums_points) {
    if (!tiles_pay(sampling, points, deal.tiling)) lay_end_to_end(deal, points, per_item);
  } else if (groups == 1 && per_item * wish.lanes <= kWarp) {
    lay_end_to_end(deal, points, 1 << bits_for(per_item));
  }
  return deal;
}

}  // namespace stnkit
