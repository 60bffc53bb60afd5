// The options that cross from Python as integers. Python asks for the names and numbers them by
// position, so each list below is the only place where the numbering is written.
#pragma once

#include <cstdint>

#define STN_OPTION(Name, ...)                       \
  enum class Name : int32_t { __VA_ARGS__, count }; \
  inline constexpr char k##Name##Names[] = #__VA_ARGS__

namespace stnkit {

inline constexpr int kMaxRank = 3;

// The samplers take the first three filters, and resize takes them all.
STN_OPTION(Filter, nearest, bilinear, bicubic, nearest_exact, area, lanczos, inter_area);
STN_OPTION(Padding, zeros, border, reflection, constant, circular, cutoff);
// Where positions come from: a grid in one of three units, or a matrix.
STN_OPTION(Source, normalized, pixel, displacement, matrix);

}  // namespace stnkit
