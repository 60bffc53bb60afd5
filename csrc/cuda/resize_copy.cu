// Nearest-neighbour resize, which moves bits and so serves every dtype.
//
// A thread owns up to 16 bytes of a target row, looks their sources up once, and then copies them
// for each of its rows. Memory bandwidth is the bound.
#include "cuda/resize_rows.cuh"

namespace stnkit {
namespace {

constexpr int kMostRows = 256;

struct Copy {
  Rows rows;
  int64_t row_packs;   // W-element packs in a row
  int threads_across;  // a power of two
  int tile_rows;
  Divisor tiles_across;
};

template <class Bits, int W>
__global__ void __launch_bounds__(kBlock) copy_kernel(const __grid_constant__ Copy call) {
  constexpr int kInFlight = W > 4 ? 2 : 4;
  __shared__ int64_t source_of[kMostRows];
  const Rows& rows = call.rows;
  int down = blockIdx.x;
  const int across = call.tiles_across.peel(down);
  const int64_t first_row = int64_t(down) * call.tile_rows;
  const int count = smaller<int64_t>(call.tile_rows, rows.count - first_row);
  if (threadIdx.x < count) {
    const auto [pixel, offset] = rows.locate<kMaxRank>((first_row + threadIdx.x) * rows.length);
    source_of[threadIdx.x] = offset + rows.bands[1].rule.nearest(pixel[1]) * rows.source.stride[1] +
                             rows.bands[2].rule.nearest(pixel[2]) * rows.source.stride[2];
  }

  const int64_t pack =
      int64_t(across) * call.threads_across + (threadIdx.x & call.threads_across - 1);
  int64_t x = smaller(pack, call.row_packs - 1) * W, offset[W];
  int64_t channel = rows.channels > 1 ? rows.split(x, rows.channels, rows.by_channels) : 0;
  STN_UNROLL
  for (int i = 0; i < W; ++i) {
    const int64_t column = rows.bands[0].rule.nearest(x);
    offset[i] = column * rows.source.stride[0] + channel * rows.source.channel_stride;
    if (++channel == rows.channels) channel = 0, ++x;
  }
  __syncthreads();
  if (pack >= call.row_packs) return;

  const Bits* source = static_cast<const Bits*>(rows.source.data);
  Bits* target = static_cast<Bits*>(rows.target.data) + first_row * rows.length + pack * W;
  const int threads_down = kBlock / call.threads_across;
  for (int first = threadIdx.x / call.threads_across; first < count;
       first += threads_down * kInFlight) {
    Pack<Bits, W> values[kInFlight];
    STN_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      const Bits* from = source + source_of[smaller(first + k * threads_down, count - 1)];
      STN_UNROLL
      for (int i = 0; i < W; ++i) values[k].lane[i] = __ldg(from + offset[i]);
    }
    STN_UNROLL
    for (int k = 0; k < kInFlight; ++k) {
      if (const int row = first + k * threads_down; row < count)
        *reinterpret_cast<Pack<Bits, W>*>(target + row * rows.length) = values[k];
    }
  }
}

template <class Bits, int W>
void enqueue_copy(const Rows& rows, const Launch& launch) {
  Copy call{rows, rows.length / W};
  call.threads_across = smaller<int64_t>(kBlock / 2, int64_t(1) << bits_for(call.row_packs));
  const int64_t across = divide_up<int64_t>(call.row_packs, call.threads_across);
  call.tile_rows =
      smaller(kMostRows, kBlock / call.threads_across * (W * sizeof(Bits) < 8 ? 16 : 4));
  call.tiles_across = Divisor::of(checked_count(across));
  enqueue(copy_kernel<Bits, W>,
          checked_count(across * divide_up<int64_t>(rows.count, call.tile_rows)), kBlock, launch,
          call);
}

// The image with each 16 bytes of channels as one element.
Image in_vectors(Image image) {
  const int width = kVectorBytes / size_of(image.dtype);
  image.channels /= width;
  image.batch_stride /= width;
  for (int64_t& stride : image.stride) stride /= width;
  return image;
}

}  // namespace

void copy_rows(const Rows& rows, const Launch& launch) {
  const Image &source = rows.source, &target = rows.target;
  if (has_channel_vectors(source) && has_channel_vectors(target)) {
    return enqueue_copy<uint4, 1>(
        Rows::of(rows.bands, rows.rank, in_vectors(source), in_vectors(target)), launch);
  }
  visit_bits(target.dtype, [&]<class Bits>(Bits) {
    constexpr int W = sizeof(Bits) == 1 ? 8 : kVectorWidth<Bits>;
    const bool packs =
        reinterpret_cast<uintptr_t>(target.data) % kVectorBytes == 0 && rows.length % W == 0;
    packs ? enqueue_copy<Bits, W>(rows, launch) : enqueue_copy<Bits, 1>(rows, launch);
  });
}

}  // namespace stnkit
