// Temporary memory, and the cost of touching fresh memory.
#pragma once

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

#include "arguments.h"

namespace stnkit {

// A large tensor is fresh from the system, and faulting it in 4 KB at a time takes longer than
// computing it. Many distributions give huge pages only to memory that asks, as NumPy's does.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHugePage = 2 << 20;
  if (bytes < int64_t(2 * kHugePage)) return;
  const uintptr_t address = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = divide_up(address, kHugePage) * kHugePage;
  const uintptr_t end = (address + bytes) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  // No huge page fits at either end. The small ones there come cheaper all at once, unless malloc
  // is reusing them, which it seldom does for a block this large.
  if (bytes < 32 << 20) return;
  constexpr int kPopulate = 23;  // MADV_POPULATE_WRITE, which Linux before 5.14 just refuses
  const uintptr_t first = address / getpagesize() * getpagesize();
  madvise(reinterpret_cast<void*>(first), begin - first, kPopulate);
  madvise(reinterpret_cast<void*>(end), address + bytes - end, kPopulate);
#endif
}

inline void prefer_huge_pages(const Image& dense) {
  if (dense.data) prefer_huge_pages(dense.data, dense.elements() * size_of(dense.dtype));
}

// Scratch that starts on the stack, which spares a small call its second trip through Python.
class Temporaries {
 public:
  explicit Temporaries(Scratch& scratch) : scratch_(scratch) {}

  template <class T>
  T* take(int64_t count) {
    const int64_t bytes = count * int64_t(sizeof(T));
    if (local_.taken() + bytes <= kLocalBytes) return local_.take<T>(count);
    T* memory = scratch_.take<T>(count);
    if (memory) prefer_huge_pages(memory, bytes);
    return memory;
  }

  bool enough() const { return scratch_.enough(); }

 private:
  static constexpr int64_t kLocalBytes = 128 << 10;

  alignas(Scratch::kAlignment) std::byte stack_[kLocalBytes];
  Scratch local_{stack_, kLocalBytes};
  Scratch& scratch_;
};

}  // namespace stnkit
