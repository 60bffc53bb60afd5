// Turns run-time arguments into template arguments, for both back ends.
#pragma once

#include "arguments.h"

namespace stnkit {

template <auto Value>
using Constant = std::integral_constant<decltype(Value), Value>;

// Calls visit(Constant<V>{}) for the V among `Values` that equals `value`.
template <auto... Values, class Value, class Visit>
void visit_constant(Value value, Visit&& visit) {
  (void)((value == Values && (visit(Constant<Values>{}), true)) || ...);
}

template <class Visit>
void visit_rank(int rank, Visit&& visit) {
  visit_constant<1, 2, 3>(rank, visit);
}

// Calls visit with a value of the filter's type.
template <class Visit>
void visit_filter(Filter filter, Visit&& visit) {
  if (filter == Filter::nearest) return visit(Nearest{});
  if (filter == Filter::bilinear) return visit(Linear{});
  visit(Cubic{});
}

// Calls visit with a double or a float.
template <class Visit>
void visit_precision(bool is_double, Visit&& visit) {
  is_double ? visit(double{}) : visit(float{});
}

template <class Visit>
void visit_dtype(Dtype dtype, Visit&& visit) {
  visit_constant<Dtype::float16, Dtype::bfloat16, Dtype::float32, Dtype::float64, Dtype::uint8,
                 Dtype::label8, Dtype::label16, Dtype::label32, Dtype::label64>(dtype, visit);
}

// Calls visit with an unsigned integer as wide as the dtype, for kernels that only copy.
template <class Visit>
constexpr void visit_bits(Dtype dtype, Visit&& visit) {
  switch (size_of(dtype)) {
    case 1:
      return visit(uint8_t{});
    case 2:
      return visit(uint16_t{});
    case 4:
      return visit(uint32_t{});
    default:
      return visit(uint64_t{});
  }
}

}  // namespace stnkit
