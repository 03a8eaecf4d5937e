// Prefetches the next tile's memory a little at a time, from inside this tile's products.
//
// A core has room for a few dozen misses, and waits at the next prefetch. So a burst of them
// before the arithmetic makes the two times add up, where this lets them overlap.
#pragma once

#include "cpu/simd.h"

namespace sild::SILD_LEVEL {

class Lookahead {
  static constexpr int64_t kLine = 64;
  static constexpr int kMostRanges = 1024;  // Any more are fetched at once.
  struct Range {
    const char *next, *end;
  };
  Range ranges[kMostRanges];
  int first, count;
  // Tiles are alike, so each is paced by the bytes and the work of the one before.
  int64_t expected, worked, owed;
  float bytes_for_work;

 public:
  // The calling thread's. It only ever prefetches, so what an earlier call left is harmless.
  static Lookahead& own() {
    static thread_local Lookahead lookahead;
    return lookahead;
  }

  template <class T>
  SILD_INLINE void expect(const T* from, int64_t values) {
    if (count == kMostRanges) return prefetch(from, values);
    const auto line = reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(from) & -kLine);
    ranges[count++] = {line, reinterpret_cast<const char*>(from + values)};
    expected += ranges[count - 1].end - line;
  }

  // Fetches the share that goes with so many multiply-adds.
  SILD_INLINE void advance(int64_t work) {
    worked += work;
    fetch(owed + int64_t(work * bytes_for_work));
  }

  // Fetches the rest. Call it once for each tile, after its products.
  void finish() {
    fetch(expected + count * kLine);
    bytes_for_work = float(expected) / float(worked + 1);
    expected = worked = owed = first = count = 0;
  }

 private:
  SILD_INLINE void fetch(int64_t bytes) {
    while (bytes > 0 && first < count) {
      const char *next = ranges[first].next, *end = ranges[first].end;
      for (; bytes > 0 && next < end; bytes -= kLine, next += kLine) __builtin_prefetch(next);
      ranges[first].next = next;
      first += next >= end;
    }
    owed = bytes;
  }
};

}  // namespace sild::SILD_LEVEL
