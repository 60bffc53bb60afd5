// A point in each lane, one channel after another. In an interior group each lane loads its taps
// along x as one run, and the runs are transposed. Bound by those loads: one a lane for each row.
#include "cpu/runs.h"
#include "cpu/walks.h"

namespace stnkit {
namespace {

// Channels that share one visit to a group. More could overflow a set of the cache, when the planes
// are a power of two apart.
constexpr int kChannels = 4;

// Reads a few channels' taps. `Run` taps are adjacent, and `Taps` is 0 if not known until run.
template <class Real, class E, int Run, int Taps>
struct TapReader {
  using Integer = IntegersOf<Real>;
  using Index = ScalarOf<Integer>;
  static constexpr bool kPicks = Run == 4;
  static constexpr bool kHasGather =
      requires(const E* plane) { x86::gather_or_zero(plane, Integer{}); };

  const TapTable<Real>& table;
  const TapPattern& pattern;
  const E* planes;
  int64_t channel_stride;
  int channels;
  Index last_run;  // the highest offset at which a run is within the input
  int run_time_taps = pattern.taps;
  int64_t second_run = Taps > Run ? pattern.offset[Run] : 0;

  STN_INLINE int taps() const { return Taps ? Taps : run_time_taps; }

  // These call visit(channel, read), where read(add) calls add(tap, place in its run, pixels).
  template <class Visit>
  STN_INLINE void interior(int group, Visit visit) const {
    const Index* first = lanes_of(table.first[group]);
    int64_t held[kLanes<Real>];
    STN_EACH_LANE
    for (int lane = 0; lane < kLanes<Real>; ++lane) held[lane] = first[lane];
    const E* plane = planes;
    const int64_t ahead = held[0] + table.ahead;
    for (int c = 0; c < channels; ++c, plane += channel_stride) {
      fetch_early(plane, ahead);
      visit(c, [&](auto add) STN_LAMBDA {
        for (int tap = 0; tap < taps(); tap += Run) {
          const E* row = in_register(plane + (!Taps ? pattern.offset[tap] : tap ? second_run : 0));
          Real run[Run];
          load_runs([&](int lane) STN_LAMBDA { return row + held[lane]; }, run);
          STN_UNROLL
          for (int k = 0; k < Run; ++k) add(tap + k, k, run[k]);
        }
      });
    }
  }

  template <class Visit>
  STN_INLINE void edge(int group, Visit visit) const {
    const Integer* offsets = table.offset + group * taps();
    const int count = table.region[group] == Region::outside ? 0 : taps();
    Integer starts[(Taps ? Taps : kMaxTaps) / Run];
    const bool by_runs = find_runs(offsets, count, starts);
    const E* plane = planes;
    for (int c = 0; c < channels; ++c, plane += channel_stride) {
      visit(c, [&](auto add) STN_LAMBDA {
        if (by_runs) {
          for (int tap = 0; tap < count; tap += Run) {
            Real run[Run];
            load_at(plane, starts[tap / Run], run);
            STN_UNROLL
            for (int k = 0; k < Run; ++k) {
              const Integer offset = offsets[tap + k];
              add(tap + k, k, offset < 0 ? Real{} : picked(run, k, offset - starts[tap / Run]));
            }
          }
        } else {
          for (int tap = 0; tap < count; ++tap) add(tap, 0, pixels_or_zero(plane, offsets[tap]));
        }
      });
    }
  }

 private:
  // Most rules only drop some taps of a run or, if it is long, repeat some. The run can then be
  // read whole, and each tap picked from it.
  STN_INLINE bool find_runs(const Integer* offsets, int count, Integer* starts) const {
    if constexpr (Run == 1) return false;
    auto fits = Integer{} == 0;
    for (int tap = 0; tap < count; tap += Run) {
      Integer start{};
      STN_UNROLL
      for (int k = 0; k < Run; ++k)
        start = larger(start, offsets[tap + k] - (kPicks ? Run - 1 : k));
      STN_UNROLL
      for (int k = 0; k < Run; ++k) {
        const Integer offset = offsets[tap + k];
        fits &= offset < 0 || (kPicks ? offset >= start : offset == start + k);
      }
      fits &= start <= last_run;
      starts[tap / Run] = start;
    }
    return Lanes<Real>::all(fits);
  }

  // Tap k, which in each lane is at `place` in its run.
  static STN_INLINE Real picked(const Real (&run)[Run], int k, Integer place) {
    if constexpr (kPicks) {
      constexpr int kSign = 8 * sizeof(Index) - 1;
      const auto odd = place << kSign < 0, late = place << (kSign - 1) < 0;
      return late ? (odd ? run[3] : run[2]) : (odd ? run[1] : run[0]);
    } else {
      return run[k];
    }
  }

  template <int N>
  static STN_INLINE void load_at(const E* plane, const Integer& offset, Real (&run)[N]) {
    const Index* offsets = in_register(lanes_of(offset));
    load_runs([&](int lane) STN_LAMBDA { return plane + offsets[lane]; }, run);
  }

  static STN_INLINE Real pixels_or_zero(const E* plane, const Integer& offset) {
    if constexpr (kHasGather) {
      return x86::gather_or_zero(plane, offset);
    } else {
      Real pixels[1];
      load_at(plane, larger(offset, Integer{}), pixels);
      return offset < 0 ? Real{} : pixels[0];
    }
  }
};

// Calls visit(reader, first channel) for each few channels.
template <class Real, class Visit>
void for_each_reader(const Walk<Real>& walk, Visit visit) {
  const Image& input = walk.input;
  const int64_t extent =
      input.plane_extent() + walk.patch.stacked * (walk.patch.rows - 1) * input.batch_stride;
  visit_element<ScalarOf<Real>>(input.dtype, [&]<class E>(E) {
    const auto with = [&]<int Run, int Taps>(Constant<Run>, Constant<Taps>) {
      // Rows that are whole pages apart share a set too, which one channel's long runs then fill.
      const int most =
          Run == 4 && input.stride[1] * sizeof(E) % 4096 == 0 && input.size[1] > 1 ? 1 : kChannels;
      for (int64_t c = 0; c < input.channels; c += most) {
        visit(TapReader<Real, E, Run, Taps>{walk.table, walk.pattern, walk.template channel<E>(c),
                                            input.channel_stride,
                                            int(smaller<int64_t>(most, input.channels - c)),
                                            IntegerOf<ScalarOf<Real>>(extent - Run)},
              c);
      }
    };
    // Sums in double of a narrower dtype are rare, and not worth the code.
    if constexpr (std::is_same_v<Real, Floats> || std::is_same_v<E, double>) {
      const int run = input.stride[0] == 1 ? walk.pattern.run : 1;
      if (run == 2 && walk.pattern.taps == 4) return with(Constant<2>{}, Constant<4>{});
      if (run == 2) return with(Constant<2>{}, Constant<0>{});
      if (run == 4) return with(Constant<4>{}, Constant<0>{});
    }
    with(Constant<1>{}, Constant<0>{});
  });
}

// A sum for each tap of a run keeps the chains of additions short. -0 adds nothing, even to -0.
template <int Run, bool kSlid = false, class Real, class Read>
STN_INLINE Real weighted_sum(const Real* weight, Read read) {
  Real sums[Run];
  STN_UNROLL
  for (Real& sum : sums) sum = -Real{};
  read([&](int tap, int k, Real pixels) STN_LAMBDA {
    if constexpr (kSlid) pixels = is_absent(weight[tap]) ? -Real{} : pixels;
    sums[k] += weight[tap] * pixels;
  });
  STN_UNROLL
  for (int k = 1; k < Run; ++k) sums[0] += sums[k];
  return sums[0];
}

// Writes whole vectors for interior groups from `group` on, and returns the first group that is not
// one or else `end`. With no call in it, this loop keeps its addresses in registers.
template <bool kSlid, class Real, class E, int Run, int Taps>
STN_APART int gather_interior(const TapReader<Real, E, Run, Taps>& shared, int group, int end,
                              E* output, int64_t channel_stride) {
  const auto reader = shared;
  for (; group < end && reader.table.region[group] == Region::interior; ++group) {
    const Real* weight = reader.table.weight + group * reader.taps();
    Real held[Taps + 1];
    STN_UNROLL
    for (int tap = 0; tap < Taps; ++tap) held[tap] = weight[tap];
    E* to = output;
    reader.interior(group, [&](int, auto read) STN_LAMBDA {
      store(to, weighted_sum<Run, kSlid>(Taps ? held : weight, read));
      to += channel_stride;
    });
    output += kLanes<Real>;
  }
  return group;
}

template <class Real, class E, int Run, int Taps>
STN_APART void gather_channels(const TapReader<Real, E, Run, Taps> reader, const Patch& patch,
                               const ScalarOf<Real>* fills, E* output, int64_t point_stride,
                               int64_t channel_stride) {
  constexpr int L = kLanes<Real>;
  const TapTable<Real>& table = reader.table;
  const int groups = patch.groups_per_row<Real>(), whole = point_stride == 1 ? patch.length / L : 0;
  const auto gather_run = table.has_slid ? gather_interior<(Run <= 2), Real, E, Run, Taps>
                                         : gather_interior<false, Real, E, Run, Taps>;
  for (int row = 0; row < patch.rows; ++row) {
    const int first = row * groups;
    for (int group = first; group < first + groups;) {
      const int done = (group - first) * L, count = patch.length - done;
      E* to = output + (patch.first + row * patch.row_step + done) * point_stride;
      if (table.region[group] != Region::interior) {
        reader.edge(group, [&](int c, auto read) STN_LAMBDA {
          const Real fill = weighted_fill(table.fill_weight[group], broadcast<Real>(fills[c]));
          const Real sum = weighted_sum<Run>(table.weight + group * reader.taps(), read);
          store_some(to + c * channel_stride, sum + fill, count, point_stride);
        });
        ++group;
      } else if (group < first + whole) {
        group = gather_run(reader, group, first + whole, to, channel_stride);
      } else {
        E vectors[kChannels][L];
        group = gather_run(reader, group, group + 1, vectors[0], L);
        for (int c = 0; c < reader.channels; ++c) {
          copy_lanes<L>(to + c * channel_stride, vectors[c], count, point_stride);
        }
      }
    }
  }
}

template <class Real, class E, int Run, int Taps>
STN_APART void correlate_channels(const TapReader<Real, E, Run, Taps> reader, int groups,
                                  const Real (&upstream)[kChannels][kPatchGroups<Real>],
                                  Real* by_tap) {
  for (int group = 0; group < groups; ++group) {
    Real* sums = by_tap + group * reader.taps();
    const auto add_channel = [&](int c, auto read) STN_LAMBDA {
      const Real factor = upstream[c][group];
      read([&](int tap, int, Real pixels) STN_LAMBDA { sums[tap] += factor * pixels; });
    };
    if (reader.table.region[group] == Region::interior) {
      reader.interior(group, add_channel);
    } else {
      reader.edge(group, add_channel);
    }
  }
}

}  // namespace

template <class Real>
void AcrossPoints<Real>::gather(const Walk<Real>& walk, const Fill& fill, const Image& output) {
  for_each_reader(
      walk, [&]<class E, int Run, int Taps>(TapReader<Real, E, Run, Taps> reader, int64_t first) {
        ScalarOf<Real> fills[kChannels];
        for (int c = 0; c < reader.channels; ++c) {
          fills[c] = fill_of<ScalarOf<Real>>(fill, output.dtype, first + c);
        }
        gather_channels(reader, walk.patch, fills, plane_of<E>(output, walk.patch.item, first),
                        point_stride(output), output.channel_stride);
      });
}

template <class Real>
void AcrossPoints<Real>::correlate(const Walk<Real>& walk, const Image& upstream,
                                   PerTap<Real>& by_tap) {
  const int groups = walk.patch.template groups<Real>();
  std::memset(by_tap, 0, groups * walk.pattern.taps * sizeof(Real));
  Real block[kChannels][kPatchGroups<Real>];
  for_each_reader(
      walk, [&]<class E, int Run, int Taps>(TapReader<Real, E, Run, Taps> reader, int64_t first) {
        // Bytes have no gradient.
        if constexpr (sizeof(E) > 1) {
          read_patch<Real>(upstream, walk.patch, first, reader.channels,
                           {block, kDtypeOf<ScalarOf<Real>>, 1, kPatchPoints});
          correlate_channels(reader, groups, block, by_tap);
        }
      });
}

template struct AcrossPoints<Floats>;
template struct AcrossPoints<Doubles>;

}  // namespace stnkit
