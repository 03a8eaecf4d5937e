// The per-pair dot product.
//
// A thread owns a range of pairs. It is bound by fetching their rows, so it prefetches those ahead.
#include <limits>

#include "cpu/spans.h"
#include "cpu/units.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int64_t kPrefetchedBytes = 1024;  // of a row; the hardware follows it from there

// kOneUnit promises that the width is kUsed.
template <class T, int kUsed, bool kOneUnit, class Id>
void dot_pairs(const EdgeDot args, int64_t begin, int64_t end) {
  using A = Acc<T>;
  const Id* a_ids = static_cast<const Id*>(args.a_ids.data);
  const Id* b_ids = static_cast<const Id*>(args.b_ids.data);
  const int64_t last = kOneUnit ? 0 : args.width - kUsed, whole = ceil_div(last, kUsed) * kUsed;
  const int64_t fetched = std::min<int64_t>(args.width, kPrefetchedBytes / sizeof(T));
  const int64_t distance = edges_ahead(2 * std::max<int64_t>(fetched * sizeof(T), 64), args.a_rows);
  const auto is_new = lane_numbers<A>() >= Int<A>(whole - last);  // The last unit may overlap.
  A* out = static_cast<A*>(args.out);
  for (int64_t p = begin; p < end; ++p) {
    // A prefetch never faults, so these ids need no check.
    const int64_t ahead = std::min(p + distance, args.num_pairs - 1);
    for (const T* row :
         {args.a.at<T>(0, int32_t(a_ids[ahead])), args.b.at<T>(0, int32_t(b_ids[ahead]))}) {
      kOneUnit ? prefetch_row<kUsed>(row, kUsed, true) : prefetch(row, fetched);
    }
    const int64_t i = a_ids[p], j = b_ids[p];
    if (uint64_t(i) >= uint64_t(args.a_rows) || uint64_t(j) >= uint64_t(args.b_rows)) {
      out[p] = std::numeric_limits<A>::quiet_NaN();
      continue;
    }
    const T *a = args.a.at<T>(0, i), *b = args.b.at<T>(0, j);
    auto product = [&](int64_t f) SILD_LAMBDA { return load<kUsed>(a + f) * load<kUsed>(b + f); };
    Vec<A> sum = kOneUnit ? product(0) : is_new ? product(last) : Vec<A>{};
    for (int64_t start = 0; start < whole; start += kPiece * kUsed) {
      Vec<A> part{};
      const int64_t stop = std::min<int64_t>(whole, start + kPiece * kUsed);
      for (int64_t f = start; f < stop; f += kUsed) part += product(f);
      sum += part;
    }
    out[p] = sum_lanes<A, kUsed / 2>(sum)[0];
  }
}

template <class T, class Id>
void edge_dot(const EdgeDot& args, int threads) {
  prefer_huge_pages(args.out, args.num_pairs * sizeof(Acc<T>));
  const auto kernel = with_unit<kLanes<Acc<T>>>(args.width, [&](auto unit) {
    constexpr int kUsed = decltype(unit)::value;
    return args.width == kUsed ? dot_pairs<T, kUsed, true, Id> : dot_pairs<T, kUsed, false, Id>;
  });
  parallel_ranges(args.num_pairs, std::max<int64_t>(args.width, 8), threads,
                  [&](int64_t begin, int64_t end) { kernel(args, begin, end); });
}

}  // namespace

template <>
void run(const EdgeDot& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    (args.a_ids.wide ? edge_dot<T, int64_t> : edge_dot<T, int32_t>)(args, threads);
  });
}

}  // namespace sild::SILD_LEVEL
