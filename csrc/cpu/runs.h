// Transposing loads and stores. Each lane has its own address, at which lies a run of N elements:
// one access moves the whole run, which is several times faster than N gathers.
#pragma once

#include "cpu/elements.h"

namespace stnkit {

// Transposes each 4 x 4 block of lanes.
template <class V>
STN_INLINE void transpose_quads(V (&rows)[4]) {
  constexpr int L = kLanes<V>;
  const auto low = [](int i) { return (i & ~3) + (i & 2) / 2 + (i & 1) * L; };
  const auto high = [](int i) { return (i & ~3) + (i & 2) / 2 + (i & 1) * L + 2; };
  const auto front = [](int i) { return (i & ~2) + (i & 2) / 2 * L; };
  const auto back = [](int i) { return (i | 2) + (i & 2) / 2 * L; };
  const V a = shuffle<L>(rows[0], rows[1], low), b = shuffle<L>(rows[2], rows[3], low);
  const V c = shuffle<L>(rows[0], rows[1], high), d = shuffle<L>(rows[2], rows[3], high);
  rows[0] = shuffle<L>(a, b, front);
  rows[1] = shuffle<L>(a, b, back);
  rows[2] = shuffle<L>(c, d, front);
  rows[3] = shuffle<L>(c, d, back);
}

// Transposes the square of lanes, taking blocks of `Side` by `Side` as its elements.
template <int Side = 1, class V, int L>
STN_INLINE void transpose(V (&rows)[L]) {
  if constexpr (Side == 1 && sizeof(ScalarOf<V>) == 4) {
    STN_UNROLL
    for (int i = 0; i < L; i += 4) transpose_quads(reinterpret_cast<V(&)[4]>(rows[i]));
    transpose<4>(rows);
  } else if constexpr (Side < L) {
    STN_EACH_LANE
    for (int row = 0; row < L; ++row) {
      if (row & Side) continue;
      const V a = rows[row], b = rows[row + Side];
      rows[row] = shuffle<L>(a, b, [](int i) { return i & Side ? L + i - Side : i; });
      rows[row + Side] = shuffle<L>(a, b, [](int i) { return i & Side ? L + i : i + Side; });
    }
    transpose<2 * Side>(rows);
  }
}

// The vector of N floats whose lanes from i to i + 3 are quad_at(i).
template <int N, class QuadAt>
STN_INLINE Vector<float, N> join_quads(QuadAt quad_at, int first = 0) {
  if constexpr (N == 4) {
    return quad_at(first);
  } else {
    return shuffle<N>(join_quads<N / 2>(quad_at, first), join_quads<N / 2>(quad_at, first + N / 2),
                      [](int i) { return i; });
  }
}

// Lane i is the bits at address_of(i).
template <class V, class AddressOf>
STN_INLINE V load_lanes(AddressOf address_of) {
  return each_lane<V>([&](int i) STN_LAMBDA { return load_bits<ScalarOf<V>>(address_of(i)); });
}

// `Bytes` bytes from each lane's address, as 32-bit words.
template <int Bytes, class V, int N, class AddressOf>
STN_INLINE void load_words(AddressOf address_of, V (&words)[N]) {
  constexpr int L = kLanes<V>;
  if constexpr (Bytes == 16) {
    STN_UNROLL
    for (int j = 0; j < 4; ++j) {
      words[j] = join_quads<L>(
          [&](int i) STN_LAMBDA { return load_bits<Short<float>>(address_of(i + j)); });
    }
    transpose_quads(words);
  } else if constexpr (Bytes == 8) {
    V pairs[2];
    STN_UNROLL
    for (int j = 0; j < 2; ++j) {
      pairs[j] = bits_as<V>(load_lanes<Vector<double, L / 2>>(
          [&](int i) STN_LAMBDA { return address_of(i / 2 * 4 + i % 2 + 2 * j); }));
    }
    const auto even = [](int i) { return (i & ~3) + (i & 1) * 2 + (i & 2) / 2 * L; };
    const auto odd = [](int i) { return (i & ~3) + (i & 1) * 2 + (i & 2) / 2 * L + 1; };
    words[0] = shuffle<L>(pairs[0], pairs[1], even);
    words[1] = shuffle<L>(pairs[0], pairs[1], odd);
  } else if constexpr (Bytes == 4) {
    words[0] = load_lanes<V>(address_of);
  } else {
    using Bits = std::conditional_t<Bytes == 1, uint8_t, uint16_t>;
    words[0] = bits_as<V>(
        each_lane<WordsOf<V>>([&](int i) STN_LAMBDA { return load_bits<Bits>(address_of(i)); }));
  }
}

// Element k of those, of type E, that each lane's word holds.
template <class E, class V>
STN_INLINE V part_of(WordsOf<V> words, int k) {
  constexpr int kBits = 8 * sizeof(E);
  if (std::is_same_v<E, BFloat>) return bits_as<V>(k ? words & 0xffff0000 : words << 16);
  return decode<E, V>(words >> k * kBits & ~0u >> (32 - kBits));
}

// run[k][lane] = address_of(lane)[k], for N of 1, 2 or 4.
template <class V, int N, class AddressOf>
STN_INLINE void load_runs(AddressOf address_of, V (&run)[N]) {
  using E = std::remove_cvref_t<decltype(*address_of(0))>;
  constexpr int L = kLanes<V>;
  if constexpr (std::is_same_v<E, double> && N > 1) {
    STN_UNROLL
    for (int k = 0; k < N; k += 2) {
      V pairs[2];
      STN_UNROLL
      for (int j = 0; j < 2; ++j) {
        pairs[j] = bits_as<V>(join_quads<2 * L>(
            [&](int i) STN_LAMBDA { return load_bits<Short<float>>(address_of(i / 2 + j) + k); }));
      }
      run[k] = shuffle<L>(pairs[0], pairs[1], [](int i) { return (i & ~1) + (i & 1) * L; });
      run[k + 1] = shuffle<L>(pairs[0], pairs[1], [](int i) { return (i | 1) + (i & 1) * L; });
    }
  } else if constexpr (sizeof(ScalarOf<V>) == 8) {
    STN_UNROLL
    for (int k = 0; k < N; ++k) {
      run[k] = each_lane<V>([&](int i) STN_LAMBDA { return load<double>(address_of(i) + k); });
    }
  } else {
    constexpr int kPerWord = 4 / sizeof(E);
    V words[divide_up(N, kPerWord)];
    load_words<N * sizeof(E)>(address_of, words);
    STN_UNROLL
    for (int k = 0; k < N; ++k) {
      run[k] = part_of<E, V>(bits_as<WordsOf<V>>(words[k / kPerWord]), k % kPerWord);
    }
  }
}

// address_of(lane)[k] = run[k][lane].
template <class V, class AddressOf>
STN_INLINE void store_runs(AddressOf address_of, V (&run)[4]) {
  if constexpr (sizeof(ScalarOf<V>) == 8) {
    for (int i = 0; i < kLanes<V>; ++i) {
      for (int k = 0; k < 4; ++k) store(address_of(i) + k, double(run[k][i]));
    }
  } else {
    transpose_quads(run);
    STN_UNROLL
    for (int i = 0; i < kLanes<V>; i += 4) {
      STN_UNROLL
      for (int j = 0; j < 4; ++j) {
        store(address_of(i + j), reinterpret_cast<const Short<float>*>(&run[j])[i / 4]);
      }
    }
  }
}

// Lane i of line J, out of N lines whose elements alternate through `mixed`.
template <int J, class V, int N>
STN_INLINE V unmixed(const V (&mixed)[N]) {
  constexpr int L = kLanes<V>;
  if constexpr (N == 2 && std::is_same_v<V, Vector<float, 8>>) {
    // AVX2 moves single floats between its halves slowly, and pairs of them quickly.
    const auto pairs = bits_as<Vector<double, 4>>(shuffle<L>(
        mixed[0], mixed[1], [](int i) { return (i & 4) + (i & 1) * 2 + (i & 2) * 4 + J; }));
    return bits_as<V>(shuffle<4>(pairs, pairs, [](int i) { return i / 2 + i % 2 * 2; }));
  }
  const V two = shuffle<L>(mixed[0], mixed[1], [](int i) { return (i * N + J) % (2 * L); });
  if constexpr (N == 2) return two;
  return shuffle<L>(two, mixed[N - 1], [](int i) { return i * N + J < 2 * L ? i : i * N + J - L; });
}

// Vector J of those through which the elements of the N lines alternate.
template <int J, class V, int N>
STN_INLINE V mixed(const V (&lines)[N]) {
  constexpr int L = kLanes<V>;
  const V two = shuffle<L>(lines[0], lines[1],
                           [](int i) { return (J * L + i) / N + ((J * L + i) % N == 1) * L; });
  if constexpr (N == 2) return two;
  return shuffle<L>(two, lines[N - 1],
                    [](int i) { return (J * L + i) % N < 2 ? i : (J * L + i) / N + L; });
}

// Loads pixels of N channels, 2 or 3, as a vector for each channel.
template <class V, int N, class E>
STN_INLINE void load_interleaved(const E* from, V (&lines)[N]) {
  V parts[N];
  STN_UNROLL
  for (int j = 0; j < N; ++j) parts[j] = load<V>(from + j * kLanes<V>);
  lines[0] = unmixed<0>(parts);
  lines[1] = unmixed<1>(parts);
  if constexpr (N == 3) lines[2] = unmixed<2>(parts);
}

template <class V, int N, class E>
STN_INLINE void store_interleaved(E* to, const V (&lines)[N]) {
  if constexpr (N == 1) {
    store(to, lines[0]);
  } else {
    store(to, mixed<0>(lines));
    store(to + kLanes<V>, mixed<1>(lines));
  }
  if constexpr (N == 3) store(to + 2 * kLanes<V>, mixed<2>(lines));
}

}  // namespace stnkit
