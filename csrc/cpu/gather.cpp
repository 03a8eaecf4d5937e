// The weighted gather.
//
// A thread owns a stretch of rows and keeps a strip of one row's sum in registers. It is bound by
// fetching source rows from memory, so it prefetches those of the edges ahead.
#include <memory>

#include "cpu/short_rows.h"
#include "cpu/units.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int kWidestStrip = kRegisters * 3 / 4;  // vectors
// Strips of more units than this come only in even counts, which keeps the library small.
constexpr int kExactUnits = 12;
// An output this large would only push the sources out of the last-level cache.
constexpr int64_t kStreamedBytes = 8 << 20;
constexpr int64_t kNearBytes = 768 << 10;  // Narrow sources this small need no prefetch from L2.

int64_t sources_of(const Gather& args) {
  return args.csr.num_rows / args.block_rows * args.source_rows;
}

// Sums `size` features from `offset` on, in kCount units.
template <class T, int kUsed, int kCount>
__attribute__((noinline)) void gather_strip(const Gather& shared, const Stretch stretch,
                                            int64_t offset, int64_t size) {
  using A = Acc<T>;
  using U = Unit<T, kUsed>;
  constexpr bool kOneLine = kCount * kUsed * sizeof(T) <= 64;
  constexpr int kShortSum = kCount * U::kVectors <= 2 ? 4 : 0;  // edges
  const Gather args = shared;   // A copy, which the stores below cannot alias.
  static constexpr A kOne = 1;  // With no weights, every edge reads this one.
  const A* weight = args.weight ? static_cast<const A*>(args.weight) : &kOne;
  const int64_t weight_mask = args.weight ? -1 : 0;
  const int64_t stride = args.x.row_stride, row_bytes = args.width * sizeof(T);
  // A single unit seldom straddles two lines, so it is not worth a second prefetch.
  const bool aligned = (kOneLine && kCount == 1) || is_aligned<T>(args.x, offset);
  const bool streamed =
      args.csr.num_rows * row_bytes > kStreamedBytes && is_aligned<T>({args.out, 0, args.width}, 0);
  auto place = [&](int i) SILD_LAMBDA {
    const int moved = kCount > kExactUnits ? 2 : kCount > 1;
    return i < kCount - moved ? i * kUsed : std::min<int64_t>(i * kUsed, size - kUsed);
  };
  auto sum_span = [&](auto far, const Span& span, int64_t block, int64_t distance) SILD_LAMBDA {
    const T* x = args.x.at<T>(block) + offset;
    const int32_t* ahead = columns_ahead(args.csr, span, distance);
    auto add = [&](U* to, int64_t e) SILD_LAMBDA {
      if (far) prefetch_row<kCount * kUsed>(x + ahead[e] * stride, size, aligned);
      const T* row = x + args.csr.col[e] * stride;
      const A scale = weight[e & weight_mask];
      unroll<kCount>([&](auto i) SILD_LAMBDA { to[i].add(scale, U::read(row + place(i))); });
    };
    U sums[kCount];
    auto write = [&](auto* to) SILD_LAMBDA {
      unroll<kCount>([&](auto i) SILD_LAMBDA { sums[i].write(to + place(i)); });
    };
    T* to = args.out_row<T>(span.row) + offset;
    // Zeros that are known here need no rounding.
    if (sizeof(T) == 2 && !kOneLine && span.begin == span.end && !args.bias) return write(to);
    int64_t e = span.begin;
    int left = span.end - span.begin;
    // Few running sums would wait on each addition, so a long row goes in short sums.
    if (kShortSum && left >= (far ? kPiece / 2 : kShortSum)) {
      for (; left >= kShortSum; left -= kShortSum, e += kShortSum) {
        U part[kCount];
        unroll<kShortSum>([&](auto i) SILD_LAMBDA { add(part, e + i); });
        unroll<kCount>([&](auto i) SILD_LAMBDA { sums[i].add(1, part[i]); });
      }
    }
    for (; left > 0; --left) add(sums, e++);
    if (span.is_piece()) {
      return write(static_cast<A*>(args.partial) + span.piece * args.width + offset);
    }
    if (args.bias) {
      const T* bias = static_cast<const T*>(args.bias) + offset;
      unroll<kCount>([&](auto i) SILD_LAMBDA { sums[i].add(1, U::read(bias + place(i))); });
    }
    if constexpr (sizeof(T) > 2 && kUsed == kLanes<A>) {
      if (streamed) {
        return unroll<kCount>([&](auto i) SILD_LAMBDA { stream(to + place(i), sums[i].value); });
      }
    }
    write(to);
  };
  auto sum_stretch = [&](auto far) SILD_LAMBDA {
    if constexpr (kOneLine) {
      if (!stretch.pieces && has_short_rows(args.csr)) {
        return each_by_length(args.csr, stretch, [&](const Span& span, int64_t turn) SILD_LAMBDA {
          sum_span(far, span, stretch.block, turn + kTileEdges - span.begin);
        });
      }
    }
    // By community most reads hit the cache, so as many misses take more edges.
    const int64_t distance = edges_ahead(row_bytes, sources_of(args)) * (args.order ? 2 : 1);
    stretch.each(args.csr, args.block_rows, [&](const Span& span, int64_t block) SILD_LAMBDA {
      sum_span(far, span, block, distance);
    });
  };
  if constexpr (kOneLine) {
    sources_of(args) * row_bytes > kNearBytes ? sum_stretch(std::true_type{})
                                              : sum_stretch(std::false_type{});
  } else {
    sum_stretch(std::true_type{});
  }
  if (streamed) finish_streaming();
}

template <class T>
auto strip_kernel(int64_t size) {
  return with_unit<kWidestUnit<T>>(size, [&](auto unit) {
    constexpr int kUsed = decltype(unit)::value;
    constexpr int kMost = kUsed < kWidestUnit<T> ? 2 : kWidestStrip / Unit<T, kUsed>::kVectors;
    auto kernel = gather_strip<T, kUsed, 1>;
    with_constant<kMost>(ceil_div(size, kUsed), [&](auto count) {
      constexpr int kCount = decltype(count)::value;
      kernel = gather_strip<T, kUsed, (kCount > kExactUnits ? kCount + kCount % 2 : kCount)>;
    });
    return kernel;
  });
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
  for_stretches(args.csr, args.block_rows, args.width, threads, [&](const Stretch& stretch) {
    for (int64_t strip = 0; strip < strips; ++strip) {
      const int64_t offset = vectors * strip / strips * kVector;
      const int64_t size = std::min(vectors * (strip + 1) / strips * kVector, args.width) - offset;
      strip_kernel<T>(size)(args, stretch, offset, size);
    }
  });
  merge_hubs(args.csr, vectors, threads, [&](const Hub& hub, int64_t vector, Alone) {
    using A = Acc<T>;
    const int64_t offset = vector * kVector;
    const First<A> lanes(int(std::min(kVector, args.width - offset)));
    const Vec<A> bias =
        args.bias ? load(static_cast<const T*>(args.bias) + offset, lanes) : Vec<A>{};
    auto total = __builtin_convertvector(bias, Vec<A, double>);
    for (int64_t piece = hub.first; piece < hub.last; ++piece) {
      const A* part = static_cast<const A*>(args.partial) + piece * args.width + offset;
      total += __builtin_convertvector(load(part, lanes), Vec<A, double>);
    }
    store(args.out_row<T>(hub.row) + offset, __builtin_convertvector(total, Vec<A>), lanes);
  });
}

}  // namespace

template <>
void run(const Gather& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) { gather<decltype(type)>(args, threads); });
}

}  // namespace sild::SILD_LEVEL
