#include "cuda/tiling.cuh"

namespace stnkit {
namespace {

// Hands out the bits of a thread's number to the axes.
struct BitDealer {
  const int64_t* size;
  int next;
  int taken[kMaxRank] = {};

  bool has_room(int axis) const { return (int64_t(1) << taken[axis]) < size[axis]; }

  // Doubling a tile is wasteful if it adds more than an eighth in overhang.
  bool fits_well(int axis) const {
    const int64_t now = int64_t(1) << taken[axis], doubled = 2 * now;
    return 8 * divide_up(size[axis], doubled) * doubled <= 9 * divide_up(size[axis], now) * now;
  }

  // Deals bits up to `end`: to x until it is `width` wide, then evenly to y and z, then to
  // whichever axis has room. If `fill`, x takes the bits that no axis has room for.
  void deal(int end, int width, bool fill, Tiling::Field* fields) {
    int before[kMaxRank] = {taken[0], taken[1], taken[2]}, count = end - next;
    for (; count > 0; --count) {
      int axis = -1;
      for (const bool choosy : {true, false}) {
        const auto open = [&](int a) {
          return axis < 0 && has_room(a) && (!choosy || fits_well(a));
        };
        if (taken[0] < bits_for(width) && (taken[0] < 3 ? has_room(0) && axis < 0 : open(0))) {
          axis = 0;
        }
        if (taken[2] + 1 < taken[1] && open(2)) axis = 2;
        for (const int a : {1, 2, 0}) axis = open(a) ? a : axis;
      }
      if (axis < 0 && !fill) break;
      ++taken[larger(axis, 0)];
    }
    for (int a = 0; a < kMaxRank; ++a) {
      const int bits = taken[a] - before[a];
      fields[a] = {next - before[a], ((1 << bits) - 1) << before[a]};
      next += bits;
    }
  }
};

}  // namespace

Tiling Tiling::of(const Image& image, const TilingWish& wish) {
  Tiling tiling{};
  tiling.lanes = wish.lanes;
  tiling.lane_bits = bits_for(wish.lanes);
  tiling.items = image.batch;
  tiling.channels = image.channels;
  // A launch has at most 65,535 groups. Whole multiples of the wish keep vectors aligned.
  const int64_t wished = wish.group_channels ? wish.group_channels : image.channels;
  const int64_t group = wished * divide_up<int64_t>(divide_up(image.channels, wished), 65535);
  tiling.groups = divide_up(image.channels, group);
  tiling.group_channels = checked_count(group);
  tiling.last_group_channels = image.channels - (tiling.groups - 1) * group;

  BitDealer dealer{image.size, bits_for(wish.lanes)};
  dealer.deal(bits_for(kWarp), wish.patch_width, true, tiling.in_patch);
  dealer.deal(bits_for(kBlock), wish.tile_width, false, tiling.in_tile);
  tiling.threads = 1 << dealer.next;

  int64_t along[kMaxRank];
  for (int a = 0; a < kMaxRank; ++a) {
    tiling.size[a] = image.size[a];
    tiling.tile[a] = 1 << dealer.taken[a];
    along[a] = divide_up<int64_t>(image.size[a], tiling.tile[a]);
  }
  const auto count = [&] { return along[0] * along[1] * along[2]; };

  const int axis = along[2] > 1 ? 2 : along[1] > 1 ? 1 : 0;
  const int64_t all_threads = count() * tiling.groups * tiling.items * tiling.threads;
  const int64_t affordable = all_threads / (4 * resident_threads());
  int64_t steps = smaller(clamp<int64_t>(affordable, wish.least_steps, wish.steps), along[axis]);
  // Share the axis evenly, in whole multiples of the least number of steps.
  steps = divide_up(along[axis], divide_up(along[axis], steps));
  tiling.steps = divide_up<int64_t>(steps, wish.least_steps) * wish.least_steps;
  tiling.step[axis] = tiling.tile[axis];
  tiling.tile[axis] *= tiling.steps;
  along[axis] = divide_up<int64_t>(image.size[axis], tiling.tile[axis]);

  tiling.tiles = count();
  for (int a = 0; a < kMaxRank - 1; ++a) {
    tiling.tiles_along[a] = Divisor::of(checked_count(along[a]));
  }
  return tiling;
}

}  // namespace stnkit
