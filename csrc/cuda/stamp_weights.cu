// The checks and weights of STAMP and STAMP-mag. A thread owns one edge or one time.
//
// Buckets are counted in hash tables, so the edges need no order by time and the sort's key stays
// 32 bits wide. The atomics are on integers: their order moves a slot, but changes no count.
#include <cmath>

#include "cuda/prepare.cuh"
#include "stamp.h"

namespace sild::cuda {

// The slot at which a key's probes start.
SILD_INLINE uint32_t home_slot(uint64_t key, uint32_t slots) {
  return uint32_t((scatter_bits(key) >> 32) * slots >> 32);
}

SILD_INLINE uint32_t next_slot(uint32_t slot, uint32_t slots) {
  return slot + 1 == slots ? 0 : slot + 1;
}

// Puts `value` in a free slot, and returns what was there. A slot never changes once it is taken,
// so a plain read saves most atomics, and one that is stale only costs an atomic.
SILD_INLINE int32_t claim(int32_t* slot, int32_t value) {
  const int32_t seen = *slot;
  return seen ? seen : atomicCAS(slot, 0, value);
}

// Reading first keeps millions of writes away from one address.
SILD_INLINE void raise_flag(int32_t& flag) {
  if (!flag) flag = 1;
}

template <class Time>
SILD_INLINE bool within(const CheckedTimes& times, int64_t i) {
  const Time time = from_bits<Time>(times.bits[i]);
  return from_bits<Time>(times.low) <= time && time <= from_bits<Time>(times.high);
}

SILD_INLINE bool allowed(const CheckedTimes& times, int64_t i) {
  return i >= times.count ||
         (times.is_float ? within<double>(times, i) : within<int64_t>(times, i));
}

// One plus the index of whichever equal time came to the table first.
SILD_INLINE int32_t encode(const StampSurvey& args, int64_t i) {
  const uint64_t key = time_key(args.time[i], args.float_time);
  const uint32_t slots = uint32_t(2 * args.num_codes);
  for (uint32_t slot = home_slot(key, slots);; slot = next_slot(slot, slots)) {
    const int32_t holder = claim(args.table + slot, int32_t(i + 1));
    if (holder == 0) {
      atomicAdd(&args.report->distinct, 1);
      return int32_t(i + 1);
    }
    if (time_key(args.time[holder - 1], args.float_time) == key) return holder;
  }
}

// Reading the edge list limits it.
static __global__ void __launch_bounds__(kThreads) survey_kernel(StampSurvey args) {
  const int64_t i = own_index();
  const EdgeKeys& keys = args.keys;
  bool sound = allowed(args.given, i) && allowed(args.given_target, i);
  if (i < keys.num_edges) {
    const int64_t row = keys.row[i];
    sound &= uint64_t(row) < uint64_t(keys.plan.num_rows);
    sound &= uint64_t(args.source[i]) < uint64_t(args.num_sources);
    if (i > 0 && keys.row[i - 1] > row) raise_flag(args.report->unsorted);
  }
  if (!sound) raise_flag(args.report->faulty);
  write_key(keys, i);
  if (i < args.num_codes) args.codes[i] = encode(args, i);
}

// A row's own stretch of the buckets, at most four fifths full, so neighbouring edges share lines.
struct RowBuckets {
  Bucket* first;
  uint32_t slots;

  SILD_INLINE RowBuckets(const StampBalance& args, int32_t row) {
    const uint32_t begin = args.ptr[row], end = args.ptr[row + 1];
    first = args.buckets + (begin + begin / 4);
    slots = end + end / 4 - (begin + begin / 4);
  }

  // The bucket of a code. If it is the first to ask, it calls `opened()`.
  template <class Opened>
  SILD_INLINE Bucket& find(int32_t code, Opened opened) const {
    for (uint32_t slot = home_slot(code, slots);; slot = next_slot(slot, slots)) {
      const int32_t holder = claim(&first[slot].code, code);
      if (holder == 0) opened();
      if (holder == 0 || holder == code) return first[slot];
    }
  }
};

// The edge's code for STAMP, or its share for STAMP-mag.
SILD_INLINE int32_t kind_of(const StampBalance& args, int64_t edge, int32_t row) {
  const int64_t at = !args.per_edge ? args.col[edge] : args.order ? args.order[edge] : edge;
  if (args.codes) return args.codes[at];
  const int64_t own = args.target_time[row];
  return args.float_time ? MagTarget<double>(own, args.time_range).share(args.time[at])
                         : MagTarget<int64_t>(own, args.time_range).share(args.time[at]);
}

// The atomics limit it. Those of a hub would queue at a few addresses, so there one lane of a warp
// counts for all that agree with it.
static __global__ void __launch_bounds__(kThreads) count_kernel(StampBalance args) {
  const int64_t edge = own_index();
  const bool exists = edge < args.num_edges;
  const int32_t row = exists ? args.row[edge] : 0;
  const unsigned in_hubs =
      __ballot_sync(kAllLanes, exists && args.ptr[row + 1] - args.ptr[row] > kPiece);
  if (!exists) return;
  const int32_t kind = args.kinds[edge] = kind_of(args, edge, row);
  const unsigned lane = 1u << threadIdx.x % kWarp;
  const auto both = static_cast<unsigned long long>(row) << 32 | kind;
  const unsigned alike = in_hubs & lane ? __match_any_sync(in_hubs, both) : lane;
  if (alike & (lane - 1)) return;
  const int count = __popc(alike);
  if (args.codes) {
    const auto opened = [&] { atomicAdd(args.totals + row, 1u); };
    atomicAdd(&RowBuckets(args, row).find(kind, opened).size, count);
  } else {
    atomicAdd(args.totals + row, unsigned(count * kind));
  }
}

// Memory limits it.
template <class A>
static __global__ void __launch_bounds__(kThreads) weigh_kernel(StampBalance args) {
  const int64_t edge = own_index();
  if (edge >= args.num_edges) return;
  const int32_t row = args.row[edge], kind = args.kinds[edge];
  const uint32_t total = args.totals[row];
  const A weight = args.codes
                       ? 1 / stamp_divisor<A>(RowBuckets(args, row).find(kind, [] {}).size, total)
                       : kind * (1 / A(total));
  static_cast<A*>(args.weight)[edge] = args.report->faulty ? A(NAN) : weight;
}

template <>
void run(const StampSurvey& args, Dtype, uintptr_t stream) {
  const auto lengths = {args.keys.num_edges, plan_length(args.keys.plan), args.given.count,
                        args.given_target.count, args.num_codes};
  launch_over(survey_kernel, lengths, stream, args);
}

template <>
void run(const StampBalance& args, Dtype dtype, uintptr_t stream) {
  launch_over(count_kernel, {args.num_edges}, stream, args);
  const auto weigh = dtype == Dtype::kFloat64 ? weigh_kernel<double> : weigh_kernel<float>;
  launch_over(weigh, {args.num_edges}, stream, args);
}

}  // namespace sild::cuda
