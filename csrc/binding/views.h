// Checked views of tensors. Whatever passes these checks is safe for a kernel to walk.
#pragma once

#include <torch/csrc/stable/tensor.h>

#include <initializer_list>
#include <optional>
#include <sstream>
#include <stdexcept>
#include <vector>

#include "arguments.h"

namespace stnkit {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Integers = std::vector<int64_t>;

// std::invalid_argument reaches Python as ValueError, and std::out_of_range as IndexError.
template <class Error = std::invalid_argument, class... Parts>
void require(bool condition, const Parts&... parts) {
  if (condition) return;
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

template <class Option>
Option option_from(int64_t number, const char* name, Option end = Option::count) {
  require(number >= 0 && number < int64_t(end), name, " must be a number from 0 to ",
          int64_t(end) - 1, ", got ", number);
  return Option(number);
}

inline Dtype dtype_of(const Tensor& tensor, const char* name) {
  switch (tensor.scalar_type()) {
    case ScalarType::Half:
      return Dtype::float16;
    case ScalarType::BFloat16:
      return Dtype::bfloat16;
    case ScalarType::Float:
      return Dtype::float32;
    case ScalarType::Double:
      return Dtype::float64;
    case ScalarType::Byte:
      return Dtype::uint8;
    case ScalarType::Bool:
    case ScalarType::Char:
      return Dtype::label8;
    case ScalarType::Short:
    case ScalarType::UInt16:
      return Dtype::label16;
    case ScalarType::Int:
    case ScalarType::UInt32:
      return Dtype::label32;
    case ScalarType::Long:
    case ScalarType::UInt64:
      return Dtype::label64;
    default:
      throw std::invalid_argument(std::string(name) + " must have a real dtype of 8 to 64 bits");
  }
}

inline bool is_aligned(const void* data, int alignment) {
  return data && reinterpret_cast<uintptr_t>(data) % alignment == 0;
}

// Makes views of the tensors of one call, all of which must be on one device.
class Viewer {
 public:
  explicit Viewer(const Tensor& first) : device_(first.get_device_index()) {}

  int32_t device() const { return device_; }

  // (N, C, *spatial), written to if `result`.
  Image image(const Tensor& tensor, const char* name, int rank, bool result = false) const {
    return with_channels_at(1, tensor, name, rank, result);
  }

  // (N, *spatial, rank).
  Image grid(const Tensor& tensor, const char* name, int rank, bool result = false) const {
    const Image grid = with_channels_at(rank + 1, tensor, name, rank, result);
    require(grid.channels == rank, name, " must hold ", rank, " coordinates a point, got ",
            grid.channels);
    require(is_floating(grid.dtype), name, " must be floating point");
    return grid;
  }

  Theta theta(const Tensor& tensor, const char* name, int rank, int64_t batch,
              bool result = false) const {
    const auto size = tensor.sizes(), stride = tensor.strides();
    require(size.size() == 3 && size[0] == batch && size[2] == rank + 1 &&
                (size[1] == rank || size[1] == rank + 1),
            name, " must be (", batch, ", ", rank, " or ", rank + 1, ", ", rank + 1, ")");
    const Dtype dtype = dtype_of(tensor, name);
    require(is_floating(dtype), name, " must be floating point");
    return {data(tensor, name, size_of(dtype), result),
            dtype,
            size[1] > rank,
            stride[0],
            stride[1],
            stride[2]};
  }

  // Contiguous bytes, aligned for any use.
  Scratch bytes(const OptionalTensor& tensor, const char* name, bool result = true) const {
    if (!tensor) return {nullptr, 0};
    require(tensor->scalar_type() == ScalarType::Byte && tensor->is_contiguous(), name,
            " must be contiguous uint8");
    return {data(*tensor, name, Scratch::kAlignment, result), tensor->numel()};
  }

  void* data(const Tensor& tensor, const char* name, int alignment, bool result = false) const {
#ifdef STNKIT_CUDA
    const bool same_kind = tensor.is_cuda();
#else
    const bool same_kind = tensor.is_cpu();
#endif
    require(same_kind && tensor.get_device_index() == device_, name,
            " must be on the same device as the other tensors");
    if (tensor.numel() == 0) return nullptr;
    void* data = result ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
    require(is_aligned(data, alignment), name, " must have storage aligned to ", alignment,
            " bytes");
    return data;
  }

 private:
  Image with_channels_at(int channel_axis, const Tensor& tensor, const char* name, int rank,
                         bool result) const {
    const auto size = tensor.sizes(), strides = tensor.strides();
    require(int(size.size()) == rank + 2, name, " must have ", rank + 2, " axes, got ",
            size.size());
    const auto stride = [&](int axis) { return size[axis] > 1 ? strides[axis] : 0; };
    Image image;
    image.dtype = dtype_of(tensor, name);
    image.data = data(tensor, name, size_of(image.dtype), result);
    image.batch = size[0];
    image.batch_stride = stride(0);
    image.channels = size[channel_axis];
    image.channel_stride = stride(channel_axis);
    // The one place where torch's z, y, x order becomes the kernels' x, y, z.
    const int x_axis = channel_axis == 1 ? rank + 1 : rank;
    for (int a = 0; a < rank; ++a) {
      image.size[a] = size[x_axis - a];
      image.stride[a] = stride(x_axis - a);
    }
    // An expanded tensor can claim any size at no cost, and sums of such sizes would overflow.
    double elements = larger(double(image.batch), 1.0) * larger(double(image.channels), 1.0);
    for (int a = 0; a < rank; ++a) elements *= larger(double(image.size[a]), 1.0);
    require(elements < 0x1p48, name, " must have fewer than 2^48 elements");
    return image;
  }

  int32_t device_;
};

inline int checked_rank(int64_t rank) {
  require(rank >= 1 && rank <= kMaxRank, "there must be 1, 2 or 3 spatial axes, got ", rank);
  return int(rank);
}

inline bool same_size(const Image& a, const Image& b) {
  return a.size[0] == b.size[0] && a.size[1] == b.size[1] && a.size[2] == b.size[2];
}

inline void require_dense(const Image& image, const char* name, bool allow_planar = true) {
  require(image.elements() == 0 || (allow_planar && image.is_dense(false)) || image.is_dense(true),
          name, allow_planar ? " must be contiguous or channels-last" : " must be contiguous");
}

}  // namespace stnkit
