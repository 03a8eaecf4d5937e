// Preparing a graph: a stable sort of its edges by row, and STAMP's weights.
//
// Both are linear in the edges and bound by scattered memory accesses.
#include <cmath>
#include <cstring>
#include <utility>

#include "cpu/parallel.h"
#include "kernels.h"

namespace sild::scalar {
namespace {

// The sort first deals the edges into buckets of neighbouring rows, then sorts each bucket inside
// the cache. More buckets than this would be too many streams for the first pass to write.
constexpr int64_t kMostBuckets = 1024, kBucketSize = 8192;

template <int kValueBytes>
void sort_edges(const SortEdges args, int threads) {
  struct Edge {
    int32_t words[2 + kValueBytes / 4];  // row, column, value
  };
  const int64_t edges = args.num_edges, rows = args.num_rows;
  const int64_t wanted = std::clamp<int64_t>((edges + rows) / kBucketSize, 1, kMostBuckets);
  int shift = 0;
  while (rows >> shift >= wanted) ++shift;
  const int64_t buckets = (rows >> shift) + 1;
  const int64_t parts = std::clamp<int64_t>(edges / kBucketSize, 1, threads);
  Edge* dealt = static_cast<Edge*>(args.scratch);
  prefer_huge_pages(dealt, edges * sizeof(Edge));
  prefer_huge_pages(args.ptr, rows * 4);
  prefer_huge_pages(args.sorted_col, edges * 4);
  prefer_huge_pages(args.sorted_value, edges * kValueBytes);

  std::vector<std::vector<int32_t>> next(parts, std::vector<int32_t>(buckets));
  auto for_edges = [&](auto body) {
    parallel_for(parts, threads, [&, body](int64_t part) {
      const Ids row = args.row;
      const int by = shift;
      int32_t* cursors = next[part].data();
      for (int64_t e = edges * part / parts, end = edges * (part + 1) / parts; e < end; ++e) {
        body(e, int32_t(row[e]), cursors[row[e] >> by]++);
      }
    });
  };
  for_edges([](int64_t, int32_t, int32_t) {});
  std::vector<int32_t> start(buckets + 1);
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    int32_t at = start[bucket];
    for (auto& counts : next) at += std::exchange(counts[bucket], at);
    start[bucket + 1] = at;
  }
  const char* value = static_cast<const char*>(args.value);
  for_edges([dealt, value, col = args.col](int64_t e, int32_t row, int32_t place) {
    Edge edge{{row, int32_t(col[e])}};
    if constexpr (kValueBytes > 0)
      std::memcpy(edge.words + 2, value + e * kValueBytes, kValueBytes);
    dealt[place] = edge;
  });

  // Each row's cursor is ptr[row + 1]: it counts the edges, then moves from their start to the end.
  args.ptr[0] = 0;
  parallel_for(buckets, threads, [&](int64_t bucket) {
    int32_t *cursor = args.ptr + 1, *sorted_col = args.sorted_col;
    char* sorted_value = static_cast<char*>(args.sorted_value);
    int32_t *first = cursor + (bucket << shift),
            *last = cursor + std::min(rows, (bucket + 1) << shift);
    const Edge *begin = dealt + start[bucket], *end = dealt + start[bucket + 1];
    std::fill(first, last, 0);
    for (const Edge* edge = begin; edge < end; ++edge) ++cursor[edge->words[0]];
    for (int32_t at = start[bucket]; first < last; ++first) at += std::exchange(*first, at);
    for (const Edge* edge = begin; edge < end; ++edge) {
      const int64_t place = cursor[edge->words[0]]++;
      sorted_col[place] = edge->words[1];
      if constexpr (kValueBytes > 0) {
        std::memcpy(sorted_value + place * kValueBytes, edge->words + 2, kValueBytes);
      }
    }
  });
}

template <class Time>
struct EdgeTimes {
  static constexpr int kAhead = 32;  // edges between a prefetch and its use
  const Time* time;
  const int32_t* index;
  int64_t last;

  explicit EdgeTimes(const StampWeights& args)
      : time(static_cast<const Time*>(args.time)),
        index(args.time_index),
        last(args.ptr[args.num_rows] - 1) {}

  SILD_INLINE Time operator[](int64_t edge) const {
    __builtin_prefetch(time + index[std::min(edge + kAhead, last)]);
    return time[index[edge]];
  }
};

// Counts each row's times in a hash table of its own size, whatever the number of distinct times.
template <class A>
void stamp_rows(const StampWeights args, int64_t first, int64_t last) {
  const EdgeTimes<uint64_t> times(args);  // Equal times have equal bits.
  A* weight = static_cast<A*>(args.weight);
  std::vector<uint64_t> keys;
  std::vector<uint32_t> counts;
  for (int64_t row = first; row < last; ++row) {
    const int64_t begin = args.ptr[row], end = args.ptr[row + 1];
    if (begin == end) continue;
    // A table that is mostly empty keeps the probing branch predictable.
    const int bits = std::clamp(65 - __builtin_clzll(end - begin), 8, 32);
    const uint64_t size = uint64_t(1) << bits;
    if (counts.size() < size) keys.resize(size), counts.resize(size);
    uint32_t* slots = reinterpret_cast<uint32_t*>(args.row);
    int64_t buckets = 0;
    for (int64_t e = begin; e < end; ++e) {
      const uint64_t time = times[e];
      uint64_t slot = (time ^ time >> 32) * 0x9e3779b97f4a7c15 >> (64 - bits);
      while ((counts[slot] != 0) & (keys[slot] != time)) slot = (slot + 1) & (size - 1);
      keys[slot] = time;
      buckets += counts[slot]++ == 0;
      slots[e] = uint32_t(slot);
    }
    for (int64_t e = begin; e < end; ++e) weight[e] = 1 / A(buckets * counts[slots[e]]);
    for (int64_t e = begin; e < end; ++e) counts[std::exchange(slots[e], uint32_t(row))] = 0;
  }
}

template <class A, class Time>
void mag_rows(const StampWeights args, int64_t first, int64_t last) {
  const EdgeTimes<Time> times(args);
  const Time* range = static_cast<const Time*>(args.time_range);
  A* weight = static_cast<A*>(args.weight);
  for (int64_t row = first; row < last; ++row) {
    const int64_t begin = args.ptr[row], end = args.ptr[row + 1];
    const Time own = static_cast<const Time*>(args.target_time)[row];
    const Time reach = std::min(range[1] - own, own - range[0]);
    int64_t total = 0;
    for (int64_t e = begin; e < end; ++e) {
      const Time gap = std::abs(times[e] - own);
      const int share = 2 - ((gap > 0) & (gap <= reach));
      weight[e] = share, total += share;
    }
    const A scale = 1 / A(total);
    for (int64_t e = begin; e < end; ++e) weight[e] *= scale, args.row[e] = int32_t(row);
  }
}

template <class A>
void stamp_weights(const StampWeights& args, int threads) {
  if (args.num_rows == 0) return;
  const int64_t edges = args.ptr[args.num_rows];
  prefer_huge_pages(args.row, edges * 4);
  prefer_huge_pages(args.weight, edges * sizeof(A));
  const auto rows = args.target_time == nullptr ? stamp_rows<A>
                    : args.float_time           ? mag_rows<A, double>
                                                : mag_rows<A, int64_t>;
  parallel_ranges(args.num_rows, 4 * (edges / args.num_rows + 1), threads,
                  [&](int64_t first, int64_t last) { rows(args, first, last); });
}

}  // namespace

template <>
void run(const SortEdges& args, Dtype, int threads) {
  const int64_t bytes = args.value_bytes;
  (bytes == 0 ? sort_edges<0> : bytes == 4 ? sort_edges<4> : sort_edges<8>)(args, threads);
}

template <>
void run(const StampWeights& args, Dtype dtype, int threads) {
  (dtype == Dtype::kFloat64 ? stamp_weights<double> : stamp_weights<float>)(args, threads);
}

}  // namespace sild::scalar
