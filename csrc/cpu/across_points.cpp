// A point in each lane, one channel after another. In an interior group each lane loads its taps
// along x as one run, and the runs are transposed. Bound by those loads: one a lane for each row.
#include "cpu/runs.h"
#include "cpu/walks.h"

namespace stnkit {
namespace {

// Reads the taps of one channel. `Run` taps are adjacent, and `Taps` is 0 if not known until run.
template <class Real, class E, int Run, int Taps>
struct TapReader {
  using Integer = IntegersOf<Real>;

  const TapTable<Real>& table;
  const TapPattern& pattern;
  const E* plane;
  int run_time_taps = pattern.taps;

  STN_INLINE int taps() const { return Taps ? Taps : run_time_taps; }

  // These call visit(tap, pixels).
  template <class Visit>
  STN_INLINE void interior(int group, Visit visit) const {
    const auto* first = lanes_of(table.first[group]);
    for (int tap = 0; tap < taps(); tap += Run) {
      const E* row = plane + (Taps && tap == 0 ? 0 : pattern.offset[tap]);
      Real run[Run];
      load_runs([&](int lane) STN_LAMBDA { return row + first[lane]; }, run);
      STN_UNROLL
      for (int k = 0; k < Run; ++k) visit(tap + k, run[k]);
    }
  }

  template <class Visit>
  STN_INLINE void edge(int group, Visit visit) const {
    const Integer* offsets = table.offset + group * taps();
    for (int tap = 0; tap < taps(); ++tap) {
      visit(tap, pixels_or_zero(offsets[tap]));
    }
  }

  STN_INLINE Real pixels_or_zero(const Integer& offset) const {
    if constexpr (requires { x86::gather_or_zero(plane, offset); }) {
      return x86::gather_or_zero(plane, offset);
    } else {
      const Integer safe = larger(offset, Integer{});
      Real pixels[1];
      load_runs([&](int lane) STN_LAMBDA { return plane + safe[lane]; }, pixels);
      return offset < 0 ? Real{} : pixels[0];
    }
  }
};

// Calls visit with a TapReader that has no plane yet.
template <class Real, class Visit>
void visit_reader(const Walk<Real>& walk, Visit visit) {
  visit_element<ScalarOf<Real>>(walk.input.dtype, [&]<class E>(E) {
    const auto with = [&]<int Run, int Taps>(Constant<Run>, Constant<Taps>) {
      visit(TapReader<Real, E, Run, Taps>{walk.table, walk.pattern, nullptr});
    };
    if constexpr (std::is_same_v<Real, Floats>) {
      const int run = walk.input.stride[0] == 1 ? walk.pattern.run : 1;
      if (run == 2 && walk.pattern.taps == 4) return with(Constant<2>{}, Constant<4>{});
      if (run == 2) return with(Constant<2>{}, Constant<0>{});
      if (run == 4) return with(Constant<4>{}, Constant<0>{});
    }
    with(Constant<1>{}, Constant<0>{});
  });
}

template <class Real, class E, int Run, int Taps>
void gather_channel(const TapReader<Real, E, Run, Taps> reader, const Patch& patch,
                    ScalarOf<Real> fill, E* output, int64_t stride) {
  const TapTable<Real>& table = reader.table;
  patch.for_each_group<Real>([&](int group, int64_t point, int count) STN_LAMBDA {
    const Real* weight = table.weight + group * reader.taps();
    // A sum for each tap of a run keeps the chains of additions short. -0 adds nothing, even to -0.
    Real sums[Run];
    STN_UNROLL
    for (Real& sum : sums) sum = -Real{};
    if (table.region[group] == Region::interior) {
      reader.interior(group, [&](unsigned tap, Real pixels)
                                 STN_LAMBDA { sums[tap % Run] += weight[tap] * pixels; });
      STN_UNROLL
      for (int k = 1; k < Run; ++k) sums[0] += sums[k];
    } else {
      if (table.region[group] == Region::edge) {
        reader.edge(group,
                    [&](int tap, Real pixels) STN_LAMBDA { sums[0] += weight[tap] * pixels; });
      }
      sums[0] += weighted_fill(table.fill_weight[group], broadcast<Real>(fill));
    }
    store_some(output + point * stride, sums[0], count, stride);
  });
}

template <class Real, class E, int Run, int Taps>
void correlate_channel(const TapReader<Real, E, Run, Taps> reader, int groups, const Real* upstream,
                       Real* by_tap) {
  for (int group = 0; group < groups; ++group) {
    Real* sums = by_tap + group * reader.taps();
    const Real factor = upstream[group];
    const auto add = [&](int tap, Real pixels) STN_LAMBDA { sums[tap] += factor * pixels; };
    if (reader.table.region[group] == Region::interior) {
      reader.interior(group, add);
    } else if (reader.table.region[group] == Region::edge) {
      reader.edge(group, add);
    }
  }
}

template <class Real, class Bits>
void copy_channel(const TapTable<Real>& table, const Patch& patch, const Bits* plane, Bits fill,
                  Bits* output, int64_t stride) {
  patch.for_each_group<Real>([&](int group, int64_t point, int count) STN_LAMBDA {
    Bits* to = output + point * stride;
    count = smaller(count, kLanes<Real>);
    if (table.region[group] == Region::interior) {
      const auto* offset = lanes_of(table.first[group]);
      for (int lane = 0; lane < count; ++lane) to[lane * stride] = plane[offset[lane]];
    } else {
      const auto* offset = lanes_of(table.offset[group]);
      const auto* fills = lanes_of(table.fill_weight[group]);
      for (int lane = 0; lane < count; ++lane) {
        to[lane * stride] = fills[lane] != 0 ? fill : offset[lane] < 0 ? 0 : plane[offset[lane]];
      }
    }
  });
}

template <class E>
E* output_channel(const Image& output, int64_t item, int64_t c) {
  return static_cast<E*>(output.data) + item * output.batch_stride + c * output.channel_stride;
}

int64_t point_stride(const Image& dense) { return dense.is_channels_last() ? dense.channels : 1; }

}  // namespace

template <class Real>
void AcrossPoints<Real>::gather(const Walk<Real>& walk, const Fill& fill, const Image& output) {
  visit_reader(walk, [&]<class E, int Run, int Taps>(TapReader<Real, E, Run, Taps> reader) {
    for (int64_t c = 0; c < output.channels; ++c) {
      reader.plane = walk.template channel<E>(c);
      gather_channel(reader, walk.patch, fill_of<ScalarOf<Real>>(fill, output.dtype, c),
                     output_channel<E>(output, walk.patch.item, c), point_stride(output));
    }
  });
}

template <class Real>
void AcrossPoints<Real>::copy_labels(const Walk<Real>& walk, const Fill& fill,
                                     const Image& output) {
  visit_bits(output.dtype, [&]<class Bits>(Bits) {
    for (int64_t c = 0; c < output.channels; ++c) {
      const Bits value = fill.data ? static_cast<const Bits*>(fill.data)[c * fill.stride] : 0;
      copy_channel(walk.table, walk.patch, walk.template channel<Bits>(c), value,
                   output_channel<Bits>(output, walk.patch.item, c), point_stride(output));
    }
  });
}

template <class Real>
void AcrossPoints<Real>::correlate(const Walk<Real>& walk, const Image& upstream,
                                   PerTap<Real>& by_tap) {
  constexpr int kChannels = 4;
  const int groups = walk.patch.template groups<Real>();
  std::memset(by_tap, 0, groups * walk.pattern.taps * sizeof(Real));
  Real block[kChannels][kPatchGroups<Real>];
  visit_reader(walk, [&]<class E, int Run, int Taps>(TapReader<Real, E, Run, Taps> reader) {
    for (int64_t c = 0; c < upstream.channels; ++c) {
      if (c % kChannels == 0) {
        read_patch<Real>(upstream, walk.patch, c,
                         smaller<int64_t>(kChannels, upstream.channels - c),
                         {block, kDtypeOf<ScalarOf<Real>>, 1, kPatchPoints});
      }
      reader.plane = walk.template channel<E>(c);
      correlate_channel(reader, groups, block[c % kChannels], by_tap);
    }
  });
}

template struct AcrossPoints<Floats>;
template struct AcrossPoints<Doubles>;

}  // namespace stnkit
