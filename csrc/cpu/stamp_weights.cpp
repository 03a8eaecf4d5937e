// The weights of STAMP and STAMP-mag, for edges that are sorted by row.
//
// A thread owns a range of rows. It is bound by looking up each edge's time.
#include <memory>
#include <utility>

#include "cpu/parallel.h"
#include "stamp.h"

namespace sild::scalar {
namespace {

constexpr int64_t kCachedCells = 8192;  // A table of this many counts stays in L1.

// An array over the nodes, or over the caller's edges, read by sorted edge.
template <class Value>
struct ByEdge {
  static constexpr int kAhead = 32;  // edges between a prefetch and its use
  const Value* values;
  const int32_t* index;
  int64_t last;

  ByEdge(const StampWeights& args, const Value* values)
      : values(values), index(args.time_index), last(args.ptr[args.num_rows] - 1) {}

  SILD_INLINE Value operator[](int64_t edge) const {
    __builtin_prefetch(values + index[std::min(edge + kAhead, last)]);
    return values[index[edge]];
  }
};

// Gives equal times equal codes, from 0 up, and returns how many there are.
int32_t encode(const int64_t* time, int64_t count, bool is_float, int32_t* code) {
  struct Slot {
    uint64_t time;
    int32_t code = -1;
  };
  int bits = 10;  // Mostly empty for years or days, which keeps the probing branch predictable.
  std::vector<Slot> table(1 << bits);
  auto find = [&](uint64_t key) -> Slot& {
    uint64_t at = scatter_bits(key) >> (64 - bits);
    while ((table[at].code >= 0) & (table[at].time != key)) at = (at + 1) & (table.size() - 1);
    return table[at];
  };
  int32_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t key = time_key(time[i], is_float);
    Slot& slot = find(key);
    if (slot.code < 0) slot = {key, distinct++};
    code[i] = slot.code;
    if (uint64_t(distinct) * 2 <= table.size()) continue;
    bits += 2;
    for (const Slot& old : std::exchange(table, std::vector<Slot>(uint64_t(1) << bits))) {
      if (old.code >= 0) find(old.time) = old;
    }
  }
  return distinct;
}

// Writes each edge's row. A loop for each row would end in a mispredicted branch.
void number_rows(const StampWeights& args, int64_t first, int64_t last) {
  const int64_t begin = args.ptr[first], end = args.ptr[last];
  int32_t* row = args.row;
  std::fill(row + begin, row + end, 0);
  for (int64_t i = first; i < last && args.ptr[i] < end; ++i) row[args.ptr[i]] = int32_t(i);
  for (int64_t e = begin, current = 0; e < end; ++e) {
    row[e] = int32_t(current = std::max<int64_t>(current, row[e]));
  }
}

// Counts the buckets of as many rows at a time as fit the table. It has a cell for each time, but
// only those that an edge touches are cleared, so the cost does not grow with rows x times.
template <class A>
struct Buckets {
  const StampWeights args;
  const ByEdge<int32_t> codes;
  const int64_t distinct, together = std::max<int64_t>(kCachedCells / distinct, 1);
  std::vector<int32_t> sizes = std::vector<int32_t>(together * distinct), filled{}, cells{};

  void weigh(int64_t first, int64_t last) {
    const int64_t begin = args.ptr[first], count = args.ptr[last] - begin, times = distinct;
    if (count == 0) return;
    filled.assign(last - first, 0);
    if (int64_t(cells.size()) < count) cells.resize(count);
    const int32_t* row = args.row + begin;
    A* weight = static_cast<A*>(args.weight) + begin;
    int32_t *cell = cells.data(), *size = sizes.data(), *buckets = filled.data();
    const ByEdge<int32_t> code = codes;
    for (int64_t e = 0; e < count; ++e)
      cell[e] = int32_t((row[e] - first) * times) + code[begin + e];
    for (int64_t e = 0; e < count; ++e) buckets[row[e] - first] += size[cell[e]]++ == 0;
    for (int64_t e = 0; e < count; ++e)
      weight[e] = stamp_divisor<A>(size[cell[e]], buckets[row[e] - first]);
    for (int64_t e = 0; e < count; ++e) weight[e] = 1 / weight[e];
    for (int64_t e = 0; e < count; ++e) size[cell[e]] = 0;
  }

  void operator()(int64_t first, int64_t last) {
    for (; first < last; first += together) weigh(first, std::min(first + together, last));
  }
};

template <class A, class Time>
void mag_rows(const StampWeights args, int64_t first, int64_t last) {
  const ByEdge<int64_t> times(args, args.time);
  A* weight = static_cast<A*>(args.weight);
  for (int64_t row = first; row < last; ++row) {
    const int64_t begin = args.ptr[row], end = args.ptr[row + 1];
    const MagTarget<Time> target(args.target_time[row], args.time_range);
    int64_t total = 0;
    for (int64_t e = begin; e < end; ++e) {
      const int share = target.share(times[e]);
      weight[e] = share, total += share;
    }
    const A scale = 1 / A(total);
    for (int64_t e = begin; e < end; ++e) weight[e] *= scale;
  }
}

// Each thread calls `start()`, then its result with ranges of rows.
template <class Start>
void for_rows(const StampWeights& args, int threads, Start start) {
  const int64_t rows = args.num_rows, step = ceil_div(kGrain / 4, args.ptr[rows] / rows + 1);
  parallel_workers(ceil_div(rows, step), threads, [&] {
    return [&, weigh = start()](int64_t task) mutable {
      const int64_t first = task * step, last = std::min(rows, first + step);
      number_rows(args, first, last);
      weigh(first, last);
    };
  });
}

template <class A>
void stamp_weights(const StampWeights& args, int threads) {
  const int64_t edges = args.ptr[args.num_rows];
  prefer_huge_pages(args.row, edges * 4);
  prefer_huge_pages(args.weight, edges * sizeof(A));
  *args.distinct = 0;
  if (edges == 0) return;
  if (args.target_time) {
    const auto rows = args.float_time ? mag_rows<A, double> : mag_rows<A, int64_t>;
    return for_rows(args, threads,
                    [&] { return [&](int64_t first, int64_t last) { rows(args, first, last); }; });
  }
  const std::unique_ptr<int32_t[]> codes(new int32_t[args.num_times]);
  prefer_huge_pages(codes.get(), args.num_times * 4);
  *args.distinct = encode(args.time, args.num_times, args.float_time, codes.get());
  for_rows(args, threads, [&] { return Buckets<A>{args, {args, codes.get()}, *args.distinct}; });
}

}  // namespace

template <>
void run(const StampWeights& args, Dtype dtype, int threads) {
  (dtype == Dtype::kFloat64 ? stamp_weights<double> : stamp_weights<float>)(args, threads);
}

}  // namespace sild::scalar
