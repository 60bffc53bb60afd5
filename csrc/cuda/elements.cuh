// Reading and writing pixels of each dtype, one at a time or 16 bytes at a time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "cuda/runtime.cuh"

namespace stnkit {

// An element whose dtype is known only at run time: slow, but compiled once.
struct AnyElement {};

template <class T>
inline constexpr int kVectorWidth = kVectorBytes / sizeof(T);

template <class T>
using RealOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

template <class T, int W>
struct alignas(sizeof(T) * W) Pack {
  T lane[W];
};

// W running sums.
template <class Real, int W>
struct Sums {
  Real lane[W];

  STN_DEVICE Sums& operator+=(const Sums& other) {
    STN_UNROLL
    for (int i = 0; i < W; ++i) lane[i] += other.lane[i];
    return *this;
  }
  friend STN_DEVICE Sums operator*(Real weight, Sums sums) {
    STN_UNROLL
    for (int i = 0; i < W; ++i) sums.lane[i] *= weight;
    return sums;
  }
};

template <class T, class Real>
STN_DEVICE T to_element(Real value) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    return uint8_t(std::rint(clamp(value, Real(0), Real(255))));
  } else {
    return T(value);
  }
}

// The lanes of a 32-bit word. Shifts and masks run at full rate, where conversions do not.
template <class T>
STN_DEVICE void unpack_word(uint32_t word, float* lanes) {
  if constexpr (std::is_same_v<T, uint8_t>) {
    STN_UNROLL
    for (int i = 0; i < 4; ++i) {
      // The byte becomes the low bits of the float 2^23.
      lanes[i] = __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + i)) - 0x1p23f;
    }
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    lanes[0] = __uint_as_float(word << 16);
    lanes[1] = __uint_as_float(word & 0xffff0000);
  } else if constexpr (std::is_same_v<T, __half>) {
    const float2 pair = __half22float2(reinterpret_cast<const __half2&>(word));
    lanes[0] = pair.x, lanes[1] = pair.y;
  } else {
    lanes[0] = __uint_as_float(word);
  }
}

// Calls visit with a value of the element type of a dtype that is not a label.
#pragma nv_exec_check_disable
template <class Visit>
__host__ __device__ __forceinline__ auto visit_element(Dtype dtype, Visit&& visit) {
  if (dtype == Dtype::float32) return visit(float{});
  if (dtype == Dtype::bfloat16) return visit(__nv_bfloat16{});
  if (dtype == Dtype::float16) return visit(__half{});
  if (dtype == Dtype::float64) return visit(double{});
  return visit(uint8_t{});
}

template <class Real, class T>
STN_DEVICE Real to_real(T element) {
  if constexpr (sizeof(T) == 2) {
    return float(element);
  } else {
    return Real(element);
  }
}

// An offset whose part along x is a constant, which a load can carry for free.
struct RowOffset {
  int row, column;
  bool inside;
};

// base + offset. Left to itself the compiler regroups the sums of planes and taps into 64-bit
// arithmetic, at five instructions a load.
template <class T, class Index>
STN_DEVICE T* displaced(T* base, Index offset) {
  if constexpr (std::is_same_v<Index, RowOffset>) {
    return displaced(base, offset.row) + offset.column;
  } else if constexpr (sizeof(Index) == 8) {
    return base + offset;
  } else {
    T* sum;
    asm("mad.wide.s32 %0, %1, %2, %3;" : "=l"(sum) : "r"(offset), "n"(sizeof(T)), "l"(base));
    __builtin_assume(__isGlobal(sum));
    return sum;
  }
}

// Zero if not `wanted`. Written in C++, this can become a branch that waits for the load.
template <class T>
STN_DEVICE T load_half(const T* from, bool wanted) {
  uint16_t bits;
  asm("{ .reg .pred p; setp.ne.s32 p, %2, 0; mov.b16 %0, 0; @p ld.global.nc.b16 %0, [%1]; }"
      : "=h"(bits)
      : "l"(from), "r"(int(wanted)));
  return reinterpret_cast<const T&>(bits);
}

// A position in a tensor that is read from or written to, but never both by one kernel.
template <class T>
struct Pixels {
  T* at;

  STN_DEVICE Pixels(void* data, Dtype) : at(static_cast<T*>(data)) {}
  STN_DEVICE Pixels operator+(int64_t offset) const { return {at + offset, Dtype{}}; }
  template <class Index>
  STN_DEVICE Pixels displaced_by(Index offset) const {
    return {displaced(at, offset), Dtype{}};
  }

  // W adjacent elements, which for W > 1 are 16 aligned bytes; zeros if not `wanted`.
  template <class Real, int W = 1, class Index>
  STN_DEVICE Sums<Real, W> read(Index offset, bool wanted = true) const {
    const T* from = displaced(at, offset);
    Sums<Real, W> values;
    if constexpr (W == 1 && sizeof(T) == 2) {
      values.lane[0] = to_real<Real>(load_half(from, wanted));
    } else if constexpr (W == 1) {
      values.lane[0] = to_real<Real>(wanted ? __ldg(from) : T{});
    } else if constexpr (std::is_same_v<T, double>) {
      const double2 pair = wanted ? __ldg(reinterpret_cast<const double2*>(from)) : double2{};
      values = {pair.x, pair.y};
    } else {
      const uint4 bits = wanted ? __ldg(reinterpret_cast<const uint4*>(from)) : uint4{};
      const uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
      STN_UNROLL
      for (int i = 0; i < 4; ++i) unpack_word<T>(words[i], values.lane + i * (W / 4));
    }
    return values;
  }

  template <class Real, int W, class Index>
  STN_DEVICE void write(Index offset, const Sums<Real, W>& values) const {
    Pack<T, W> pack;
    STN_UNROLL
    for (int i = 0; i < W; ++i) pack.lane[i] = to_element<T>(values.lane[i]);
    *reinterpret_cast<Pack<T, W>*>(displaced(at, offset)) = pack;
  }
};

template <class T>
STN_DEVICE Pixels<T> opaque(Pixels<T> pixels) {
  asm volatile("" : "+l"(pixels.at));
  __builtin_assume(__isGlobal(pixels.at));
  return pixels;
}

template <class Real>
__device__ __noinline__ Real read_any(const void* data, Dtype dtype, int64_t offset) {
  return visit_element(
      dtype, [&]<class T>(T) { return to_real<Real>(static_cast<const T*>(data)[offset]); });
}

template <class Real>
__device__ __noinline__ void write_any(void* data, Dtype dtype, int64_t offset, Real value) {
  visit_element(dtype, [&]<class T>(T) { static_cast<T*>(data)[offset] = to_element<T>(value); });
}

template <>
struct Pixels<AnyElement> {
  void* data;
  Dtype dtype;
  int64_t start = 0;

  STN_DEVICE Pixels operator+(int64_t offset) const { return {data, dtype, start + offset}; }
  STN_DEVICE Pixels displaced_by(int64_t offset) const { return *this + offset; }

  template <class Real, int W = 1>
  STN_DEVICE Sums<Real, 1> read(int64_t offset, bool wanted = true) const {
    return {wanted ? read_any<Real>(data, dtype, start + offset) : 0};
  }
  template <class Real>
  STN_DEVICE void write(int64_t offset, const Sums<Real, 1>& value) const {
    write_any(data, dtype, start + offset, value.lane[0]);
  }
};

STN_DEVICE Pixels<AnyElement> opaque(Pixels<AnyElement> pixels) { return pixels; }

// Adds to W adjacent numbers, which for W > 1 are aligned vectors.
template <class Real, int W>
STN_DEVICE void add_atomically(Real* to, const Real (&amounts)[W]) {
  STN_UNROLL
  for (int i = 0; i < W; ++i) atomicAdd(to + i, amounts[i]);
}

#if __CUDA_ARCH__ >= 900
STN_DEVICE void add_atomically(float* to, const float (&amounts)[2]) {
  atomicAdd(reinterpret_cast<float2*>(to), {amounts[0], amounts[1]});
}

STN_DEVICE void add_atomically(float* to, const float (&amounts)[4]) {
  atomicAdd(reinterpret_cast<float4*>(to), {amounts[0], amounts[1], amounts[2], amounts[3]});
}
#endif

// Starts fetching a line into L2. Unlike a load, it holds no register while it waits.
STN_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Calls visit(Pixels) with the dtype settled once, ahead of a run of reads or writes: at full
// speed for the dtypes that go with Real, and through AnyElement for the rest.
template <class Real, class Visit>
STN_DEVICE void with_pixels(void* data, Dtype dtype, Visit&& visit) {
  if constexpr (sizeof(Real) == 8) {
    if (dtype == Dtype::float64) return visit(Pixels<double>{data, dtype});
    visit(Pixels<AnyElement>{data, dtype});
  } else {
    if (dtype == Dtype::float32) return visit(Pixels<float>{data, dtype});
    if (dtype == Dtype::bfloat16) return visit(Pixels<__nv_bfloat16>{data, dtype});
    visit(Pixels<__half>{data, dtype});
  }
}

// Calls visit(T{}, Real{}) with the element type and the working type of a sampling kernel.
template <class Visit>
void visit_types(Dtype dtype, bool wide, Visit&& visit) {
  if (wide) {
    return dtype == Dtype::float64 ? visit(double{}, double{}) : visit(AnyElement{}, double{});
  }
  visit_element(dtype, [&]<class T>(T element) {
    if constexpr (!std::is_same_v<T, double>) visit(element, float{});
  });
}

// Whether every offset that these strides make is a whole number of 16-byte vectors.
inline bool is_vector_aligned(const Image& image, std::initializer_list<int64_t> strides) {
  uint64_t bits = reinterpret_cast<uintptr_t>(image.data);
  for (const int64_t stride : strides) bits |= stride * size_of(image.dtype);
  return bits % kVectorBytes == 0;
}

// Whether each pixel's channels are whole, aligned vectors.
inline bool has_channel_vectors(const Image& image) {
  return image.channel_stride == 1 &&
         is_vector_aligned(image, {image.channels, image.batch_stride, image.stride[0],
                                   image.stride[1], image.stride[2]});
}

// An Image with its rank and offset type settled.
template <class Index, int D>
struct View {
  void* data;
  Dtype dtype;
  bool vectors;
  uint8_t element_bytes;
  int64_t batch_stride, channel_stride;
  Index stride[D];

  static View of(const Image& image) {
    View view{image.data,
              image.dtype,
              has_channel_vectors(image),
              uint8_t(size_of(image.dtype)),
              image.batch_stride,
              image.channel_stride};
    for (int a = 0; a < D; ++a) view.stride[a] = Index(image.stride[a]);
    return view;
  }

  template <class T>
  STN_DEVICE Pixels<T> item(int64_t index) const {
    return Pixels<T>{data, dtype} + index * batch_stride;
  }

  STN_DEVICE Index offset(const PerAxis<Index, D>& pixel) const {
    Index total = 0;
    STN_UNROLL
    for (int a = 0; a < D; ++a) total += pixel[a] * stride[a];
    return total;
  }

  // W channels from `first` on, whatever the layout.
  template <class Real, int W, class T, class Offset>
  STN_DEVICE Sums<Real, W> read_channels(Pixels<T> first, Offset at) const {
    if (W > 1 && vectors) return first.template read<Real, W>(at);
    Sums<Real, W> values;
    STN_UNROLL
    for (int i = 0; i < W; ++i) {
      values.lane[i] = (first + i * channel_stride).template read<Real>(at).lane[0];
    }
    return values;
  }

  template <class Real, int W, class T, class Offset>
  STN_DEVICE void write_channels(Pixels<T> first, Offset at, const Sums<Real, W>& values) const {
    if (W > 1 && vectors) return first.write(at, values);
    STN_UNROLL
    for (int i = 0; i < W; ++i) {
      (first + i * channel_stride).write(at, Sums<Real, 1>{values.lane[i]});
    }
  }
};

}  // namespace stnkit
