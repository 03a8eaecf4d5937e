// The weighted gather and the per-pair dot product.
//
// A thread owns a stretch of rows and keeps a strip of one row's sum in registers. Both kernels are
// bound by fetching source rows from memory, so they prefetch those of the edges ahead.
#include <limits>
#include <memory>

#include "cpu/spans.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int kWidestStrip = kRegisters / 2;  // vectors
constexpr int kShortSum = 8;                  // edges
// An output this large would only push the sources out of the last-level cache.
constexpr int64_t kStreamedBytes = 32 << 20;
constexpr int64_t kCachedBytes = 1 << 20;  // Sources this small stay in L2, and need no prefetch.

// Sums `size` features from `offset` on. If they fill a vector, the last one is moved back to end
// with them: a masked load would reach into a cache line that nothing needs.
template <class T, int kCount, bool kNarrow>
__attribute__((noinline)) void gather_strip(const Gather& shared, const Stretch& stretch,
                                            int64_t offset, int64_t size) {
  using A = Acc<T>;
  const Gather args = shared;  // A copy, which the stores below cannot alias.
  const A* weight = static_cast<const A*>(args.weight);
  const int64_t stride = args.x.row_stride, distance = edges_ahead(size * sizeof(T));
  const First<A> last(int(size - (kCount - 1) * kLanes<A>));
  const bool aligned = is_aligned<T>(args.x, offset);
  const int64_t sources = args.csr.num_rows / args.block_rows * args.source_rows;
  const bool far = sources * args.width * int64_t(sizeof(T)) > kCachedBytes;
  const bool streamed = args.csr.num_rows * args.width * int64_t(sizeof(T)) > kStreamedBytes &&
                        size == args.width && is_aligned<T>({args.out, 0, args.width}, 0);
  auto place = [&](int i) SILD_LAMBDA { return i + 1 < kCount ? i * kLanes<A> : size - kLanes<A>; };
  stretch.each(args.csr, args.block_rows, [&](const Span& span, int64_t block) SILD_LAMBDA {
    const T* x = args.x.at<T>(block) + offset;
    const int32_t* ahead = columns_ahead(args.csr, span, distance);
    Vec<A> sums[kCount] = {};
    auto add = [&](Vec<A>* to, int64_t e) SILD_LAMBDA {
      if (far) Strip<A, kCount>::prefetch(x + ahead[e] * stride, last, aligned);
      const T* row = x + args.csr.col[e] * stride;
      const A scale = weight ? weight[e] : 1;
      unroll<kCount>([&](auto i) SILD_LAMBDA {
        to[i] += scale * (kNarrow ? load_few(row, last) : load(row + place(i)));
      });
    };
    int64_t e = span.begin;
    // One vector's running sum would wait on each addition, so a long row goes in short sums.
    const bool is_long = kCount == 1 && span.end - span.begin >= (far ? kPiece / 2 : 2 * kShortSum);
    for (; is_long && e + kShortSum <= span.end; e += kShortSum) {
      Vec<A> part[kCount] = {};
      unroll<kShortSum>([&](auto i) SILD_LAMBDA { add(part, e + i); });
      sums[0] += part[0];
    }
    for (; e < span.end; ++e) add(sums, e);
    auto write = [&](auto* to) SILD_LAMBDA {
      unroll<kCount>([&](auto i) SILD_LAMBDA {
        kNarrow ? store_few(to, sums[i], last) : store(to + place(i), sums[i]);
      });
    };
    if (span.is_piece()) {
      write(static_cast<A*>(args.partial) + span.piece * args.width + offset);
    } else if (streamed) {
      T* to = static_cast<T*>(args.out) + span.row * args.width + offset;
      unroll<kCount>([&](auto i) SILD_LAMBDA { stream(to + i * kLanes<A>, sums[i]); });
    } else {
      write(static_cast<T*>(args.out) + span.row * args.width + offset);
    }
  });
  if (streamed) finish_streaming();
}

template <class T>
void gather(Gather args, int threads) {
  // A tensor for these would cost a small graph as much as its sums do.
  const std::unique_ptr<Acc<T>[]> partial(new Acc<T>[args.csr.num_pieces * args.width]);
  args.partial = partial.get();
  constexpr int64_t kVector = kLanes<Acc<T>>;
  prefer_huge_pages(args.out, args.csr.num_rows * args.width * sizeof(T));
  // Strips of equal width, so that no pass over the edges is left with a sliver.
  const int64_t vectors = ceil_div(args.width, kVector), strips = ceil_div(vectors, kWidestStrip);
  for (int64_t strip = 0; strip < strips; ++strip) {
    const int64_t offset = vectors * strip / strips * kVector;
    const int64_t size = std::min(vectors * (strip + 1) / strips * kVector, args.width) - offset;
    auto kernel = gather_strip<T, 1, true>;
    if (size >= kVector) {
      with_constant<kWidestStrip>(ceil_div(size, kVector), [&](auto count) {
        kernel = gather_strip<T, decltype(count)::value, false>;
      });
    }
    for_stretches(args.csr, args.block_rows, size, threads,
                  [&](const Stretch& stretch) { kernel(args, stretch, offset, size); });
  }
  merge_hubs(args.csr, vectors, threads, [&](const Hub& hub, int64_t vector, Alone) {
    using A = Acc<T>;
    const int64_t offset = vector * kVector;
    const First<A> lanes(int(std::min(kVector, args.width - offset)));
    Vec<A, double> total{};
    for (int64_t piece = hub.first; piece < hub.last; ++piece) {
      const A* part = static_cast<const A*>(args.partial) + piece * args.width + offset;
      total += __builtin_convertvector(load(part, lanes), Vec<A, double>);
    }
    T* to = static_cast<T*>(args.out) + hub.row * args.width + offset;
    store(to, __builtin_convertvector(total, Vec<A>), lanes);
  });
}

template <class T>
void edge_dot(const EdgeDot& shared, int threads) {
  using A = Acc<T>;
  const int64_t cost = std::max<int64_t>(2 * shared.width, 16);
  parallel_ranges(shared.num_pairs, cost, threads, [&](int64_t begin, int64_t end) {
    const EdgeDot args = shared;
    const int64_t whole = std::max<int64_t>(args.width - 1, 0) / kLanes<A> * kLanes<A>;
    const int64_t fetched = std::min<int64_t>(args.width, kWidestStrip * kLanes<A>);
    const int64_t distance = edges_ahead(2 * fetched * sizeof(T));
    const First<A> last(int(args.width - whole));
    A* out = static_cast<A*>(args.out);
    for (int64_t p = begin; p < end; ++p) {
      // A prefetch never faults, so these ids need no check.
      const int64_t ahead = std::min(p + distance, args.num_pairs - 1);
      prefetch(args.a.at<T>(0, int32_t(args.a_ids[ahead])), fetched);
      prefetch(args.b.at<T>(0, int32_t(args.b_ids[ahead])), fetched);
      const int64_t i = args.a_ids[p], j = args.b_ids[p];
      if (uint64_t(i) >= uint64_t(args.a_rows) || uint64_t(j) >= uint64_t(args.b_rows)) {
        out[p] = std::numeric_limits<A>::quiet_NaN();
        continue;
      }
      const T *a = args.a.at<T>(0, i), *b = args.b.at<T>(0, j);
      Vec<A> sum = load(a + whole, last) * load(b + whole, last);
      for (int64_t start = 0; start < whole; start += kPiece * kLanes<A>) {
        Vec<A> part{};
        const int64_t stop = std::min<int64_t>(whole, start + kPiece * kLanes<A>);
        for (int64_t f = start; f < stop; f += kLanes<A>) part += load(a + f) * load(b + f);
        sum += part;
      }
      out[p] = sum_lanes<A>(sum)[0];
    }
  });
}

}  // namespace

template <>
void run(const Gather& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) { gather<decltype(type)>(args, threads); });
}

template <>
void run(const EdgeDot& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) { edge_dot<decltype(type)>(args, threads); });
}

}  // namespace sild::SILD_LEVEL
