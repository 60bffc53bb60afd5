// Resizing one axis, as a banded matrix from input pixels to output pixels.
#pragma once

#include "math/filters.h"
#include "math/options.h"

namespace stnkit {

// The columns that one row of a banded matrix touches.
template <class Index>
struct SpanOf {
  Index first, count;
};
using Span = SpanOf<int64_t>;

struct Resampling {
  int64_t inputs, outputs;
  double step;  // input pixels per output pixel
  Filter filter;
  bool antialias, align_corners;

  static Resampling of(int64_t inputs, int64_t outputs, double step, Filter filter, bool antialias,
                       bool align_corners) {
    // Every filter copies an unchanged axis. One tap keeps a NaN from reaching its neighbours.
    if (inputs == outputs && (step == 1 || inputs == 1)) {
      return {inputs, outputs, 1, Filter::nearest, false, false};
    }
    return {inputs, outputs, step, filter, antialias, align_corners};
  }

  STN_INLINE bool copies() const {
    return filter == Filter::nearest || filter == Filter::nearest_exact;
  }

  // The input that `output` copies. torch multiplies in float32, and which pixel a tie picks
  // depends on that. Past 2^23 pixels float32 can no longer name them all.
  template <class Index>
  STN_INLINE Index nearest(Index output) const {
    const float half = filter == Filter::nearest_exact ? 0.5f : 0;
    const Index input = larger(inputs, outputs) <= (1 << 23)
                            ? Index((float(output) + half) * float(step))
                            : Index((double(output) + half) * step);
    return smaller(input, Index(inputs - 1));
  }

  // An upper bound on the width of a window, in input pixels.
  STN_INLINE double window() const {
    if (copies()) return 1;
    return filter == Filter::area || filter == Filter::inter_area ? step + 1 : 2 * support();
  }

  // The inputs that `output` reads. Neither end ever decreases as `output` grows.
  STN_INLINE Span span(int64_t output) const {
    const Span reach = unclamped_span(output);
    const int64_t first = clamp(reach.first, int64_t(0), inputs - 1);
    return {first, clamp(reach.first + reach.count, first + 1, inputs) - first};
  }

  // The outputs that read `input`.
  STN_INLINE Span transposed_span(int64_t input) const {
    const int64_t first = first_output_where([&](Span s) { return s.first + s.count > input; });
    return {first, first_output_where([&](Span s) { return s.first > input; }) - first};
  }

  // An entry of the matrix, before its row is divided by the row's sum.
  STN_INLINE double weight(int64_t output, int64_t input) const {
    if (copies() || filter == Filter::area) return 1;
    if (filter == Filter::inter_area) {
      return smaller((output + 1) * step, input + 1.0) - larger(output * step, double(input));
    }
    // Antialiasing cuts the window at the border; otherwise taps beyond it read the end pixel.
    const Span reach = unclamped_span(output);
    const int64_t first = !antialias && input == 0 ? reach.first : input;
    const int64_t last = !antialias && input == inputs - 1 ? reach.first + reach.count - 1 : input;
    double total = 0;
    for (int64_t tap = first; tap <= last; ++tap) {
      total += profile(std::fabs(tap - centre(output)) / stretch());
    }
    return total;
  }

 private:
  // Of a pixel, which rounding alone can cover. Allowing for it settles ties as exact arithmetic
  // would, so that no band is longer than its window.
  static constexpr double kSliver = 1e-9;

  STN_INLINE double stretch() const { return antialias ? larger(step, 1.0) : 1.0; }

  STN_INLINE double support() const {
    const int radius = filter == Filter::bilinear  ? Linear::taps / 2
                       : filter == Filter::bicubic ? Cubic::taps / 2
                                                   : kLanczosLobes;
    return radius * stretch();
  }

  STN_INLINE double centre(int64_t output) const {
    return align_corners ? output * step : (output + 0.5) * step - 0.5;
  }

  STN_INLINE double profile(double distance) const {
    if (filter == Filter::bilinear) return linear_profile(distance);
    if (filter == Filter::lanczos) return lanczos_profile(distance);
    return cubic_profile(distance, antialias ? kAntialiasCubic : kSharpCubic);
  }

  STN_INLINE Span unclamped_span(int64_t output) const {
    if (copies()) return {nearest(output), 1};
    if (filter == Filter::area) {
      const uint64_t whole = inputs / outputs, rest = inputs % outputs, next = output + 1;
      const int64_t first = output * whole + output * rest / outputs;
      return {first, int64_t(next * whole + divide_up<uint64_t>(next * rest, outputs)) - first};
    }
    if (filter == Filter::inter_area) {
      const int64_t first = int64_t(output * step + kSliver);
      return {first, int64_t(std::ceil((output + 1) * step - kSliver)) - first};
    }
    const double at = centre(output) + kSliver, cell = std::floor(at);
    // Adding to the fraction alone keeps an unstretched window at exactly its number of taps.
    const int64_t before = int64_t(std::floor(antialias ? at - cell - support() : -support()));
    const int64_t after = int64_t(std::floor(antialias ? at - cell + support() : support()));
    return {int64_t(cell) + before + 1, after - before};
  }

  template <class Holds>
  STN_INLINE int64_t first_output_where(Holds holds) const {
    int64_t low = 0, high = outputs;
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (holds(span(middle))) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return low;
  }
};

}  // namespace stnkit
