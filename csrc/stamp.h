// The maths of STAMP's and STAMP-mag's weights, for one edge. A time is an int64 or a double.
#pragma once

#include <cstring>

#include "kernels.h"

namespace sild {

template <class Time>
SILD_INLINE Time from_bits(int64_t bits) {
  Time time;
  memcpy(&time, &bits, sizeof time);
  return time;
}

// Equal times have equal keys: their bits, but for -0.0.
SILD_INLINE uint64_t time_key(int64_t bits, bool is_float) {
  return is_float && bits == INT64_MIN ? 0 : uint64_t(bits);
}

// Fibonacci hashing: the high bits depend on all of the key's.
SILD_INLINE uint64_t scatter_bits(uint64_t key) { return (key ^ key >> 32) * 0x9e3779b97f4a7c15; }

// An edge weighs one over this, given its bucket's edges and its row's buckets.
template <class A>
SILD_INLINE A stamp_divisor(int64_t bucket_size, int64_t buckets) {
  return A(bucket_size * buckets);
}

// Unsigned, since two int64 times can be further apart than int64 holds.
SILD_INLINE uint64_t gap(int64_t a, int64_t b) {
  return a < b ? uint64_t(b) - uint64_t(a) : uint64_t(a) - uint64_t(b);
}
SILD_INLINE double gap(double a, double b) { return a < b ? b - a : a - b; }

// A target of STAMP-mag.
template <class Time>
struct MagTarget {
  Time own;
  decltype(gap(own, own)) reach;  // to the nearer end of the range

  SILD_INLINE MagTarget(int64_t bits, const TimeRange& range) : own(from_bits<Time>(bits)) {
    const auto before = gap(own, from_bits<Time>(range.ends ? range.ends[0] : range.low));
    const auto after = gap(own, from_bits<Time>(range.ends ? range.ends[1] : range.high));
    reach = before < after ? before : after;
  }

  // 1 if a source as far away would fit on the target's other side too, else 2.
  SILD_INLINE int share(int64_t source_bits) const {
    const auto apart = gap(own, from_bits<Time>(source_bits));
    return 2 - ((apart > 0) & (apart <= reach));
  }
};

}  // namespace sild
