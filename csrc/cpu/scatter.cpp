// The weighted sum over unsorted edges, for rows so narrow that a sort would cost more than it.
//
// A thread owns a range of rows. It reads all edges, and adds its own in their order, so the bits
// do not depend on the threads. It is bound by the scattered reads and writes of those rows.
#include <unordered_map>

#include "cpu/parallel.h"
#include "cpu/units.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int kBatch = 2048;  // edges sifted at a time, which stay in L1
constexpr int kAhead = 24;    // edges between a prefetch and its use

// The pieces that have been taken out of the hubs' running sums, added up in double.
template <class A>
struct HubTotals {
  int64_t width;
  std::unordered_map<A*, std::vector<double>> totals;

  __attribute__((noinline)) void take(A* sums) {
    std::vector<double>& total = totals.try_emplace(sums, width).first->second;
    for (int64_t f = 0; f < width; ++f) total[f] += std::exchange(sums[f], 0);
  }

  void give_back() {
    for (const auto& [sums, total] : totals) {
      for (int64_t f = 0; f < width; ++f) sums[f] = A(sums[f] + total[f]);
    }
  }
};

// Lists the edges of [begin, end) whose rows are in [first, first + rows). It has no branch.
template <class Id>
int sift(const Id* row, int64_t begin, int64_t end, int64_t first, int64_t rows, int32_t* own) {
  int count = 0;
  for (int64_t e = begin; e < end; ++e) {
    own[count] = int32_t(e);
    count += uint64_t(row[e]) - first < uint64_t(rows);
  }
  return count;
}

// kOneUnit promises that the width is kUsed.
template <class T, int kUsed, bool kOneUnit, class Id>
void scatter_rows(const Scatter args, int64_t first, int64_t rows) {
  using A = Acc<T>;
  const Id* row = static_cast<const Id*>(args.row.data);
  const Id* col = static_cast<const Id*>(args.col.data);
  const A* weight = static_cast<const A*>(args.weight);
  const int64_t width = kOneUnit ? kUsed : args.width, last = width - kUsed;
  A* out = static_cast<A*>(args.out);
  std::fill_n(out + first * width, rows * width, A(0));
  std::vector<uint8_t> tallies(rows);
  uint8_t* tally = tallies.data();
  HubTotals<A> hubs{width, {}};
  int32_t own[kBatch + kAhead];
  for (int64_t begin = 0; begin < args.num_edges; begin += kBatch) {
    const int count = sift(row, begin, std::min(begin + kBatch, args.num_edges), first, rows, own);
    std::fill_n(own + count, kAhead, int32_t(begin));
    for (int i = 0; i < count; ++i) {
      // A prefetch never faults, so these ids need no check.
      const int64_t coming = own[i + kAhead], e = own[i], target = row[e];
      prefetch_row<1>(out + int32_t(row[coming]) * width, width, kOneUnit);
      prefetch_row<1>(args.x.at<T>(0, int32_t(col[coming])), width, kOneUnit);
      if (uint64_t(col[e]) >= uint64_t(args.source_rows)) continue;
      const T* x = args.x.at<T>(0, col[e]);
      const A scale = weight[e];
      A* sums = out + target * width;
      // The last unit overlaps the one before, so it is read before that one is written.
      const Vec<A> tail = load<kUsed>(sums + last) + scale * load<kUsed>(x + last);
      for (int64_t f = 0; f < last; f += kUsed) {
        store<kUsed>(sums + f, load<kUsed>(sums + f) + scale * load<kUsed>(x + f));
      }
      store<kUsed>(sums + last, tail);
      if (++tally[target - first] % kPiece == 0) hubs.take(sums);
    }
  }
  hubs.give_back();
}

template <class T, class Id>
void scatter(const Scatter& args, int threads) {
  prefer_huge_pages(args.out, args.num_rows * args.width * sizeof(Acc<T>));
  const int64_t work =
      args.num_edges * std::max<int64_t>(args.width, 16) + args.num_rows * args.width;
  const int64_t parts = std::clamp<int64_t>(work / (2 * kGrain), 1, threads);
  with_unit<kLanes<Acc<T>>>(args.width, [&](auto unit) {
    constexpr int kUsed = decltype(unit)::value;
    const auto kernel =
        args.width == kUsed ? scatter_rows<T, kUsed, true, Id> : scatter_rows<T, kUsed, false, Id>;
    parallel_for(parts, threads, [&](int64_t part) {
      const int64_t first = args.num_rows * part / parts;
      kernel(args, first, args.num_rows * (part + 1) / parts - first);
    });
  });
}

}  // namespace

template <>
void run(const Scatter& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    (args.row.wide ? scatter<T, int64_t> : scatter<T, int32_t>)(args, threads);
  });
}

}  // namespace sild::SILD_LEVEL
