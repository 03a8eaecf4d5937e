// Hands a graph's rows and hub pieces to the threads.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "hubs.h"

namespace sild::SILD_LEVEL {

// How many edges ahead to prefetch. It takes about this many cache lines on their way to cover the
// latency of memory, however many rows they are. From the caches, more would only crowd L1.
inline int64_t edges_ahead(int64_t row_bytes, int64_t rows) {
  constexpr int64_t kCachedBytes = 8 << 20;
  const int64_t lines = rows * row_bytes > kCachedBytes ? 192 : 64;
  return std::max<int64_t>(lines / ceil_div(std::max<int64_t>(row_bytes, 1), 64), 4);
}

// A stretch of rows inside one block, or of pieces.
struct Stretch {
  int32_t first, last, block;
  bool pieces;

  // Calls `body(span, block)` for the rows or pieces that `numbers(use)` passes to `use`.
  template <class Numbers, class Body>
  SILD_INLINE void each(const Csr& csr, int64_t block_rows, Numbers numbers, Body body) const {
    Span span;
    // Two loops, so that the one over rows is compiled with its block fixed and no pieces.
    if (pieces) {
      numbers([&](int32_t i) SILD_LAMBDA {
        if (piece_span(csr, i, span)) body(span, span.row / int32_t(block_rows));
      });
    } else {
      numbers([&](int32_t i) SILD_LAMBDA {
        if (row_span(csr, i, span)) body(span, block);
      });
    }
  }

  // The same for all of them.
  template <class Body>
  SILD_INLINE void each(const Csr& csr, int64_t block_rows, Body body) const {
    auto all = [&](auto use) SILD_LAMBDA {
      for (int32_t i = first; i < last; ++i) use(i);
    };
    each(csr, block_rows, all, body);
  }
};

// Calls `body(stretch)` until every row and piece is covered. An edge costs `cost` elements.
template <class Body>
void for_stretches(const Csr& csr, int64_t block_rows, int64_t cost, int threads, Body body) {
  cost = std::max<int64_t>(cost, 16);
  const int64_t work = (int64_t(csr.num_edges) + csr.num_rows) * cost;
  if (work < 3 * kGrain) threads = 1;
  // As long as they can be while the threads still finish together and a stretch stays in L2.
  const int64_t grain = std::clamp(work / (threads > 1 ? 16 * threads : 1), kGrain, 4 * kGrain);
  const int64_t row_step = ceil_div(grain, cost * (csr.num_edges / csr.num_rows + 1));
  const int64_t piece_step = ceil_div(grain, cost * kPiece);
  const int64_t per_block = ceil_div(block_rows, row_step);
  const int64_t row_tasks = per_block * (csr.num_rows / block_rows);
  parallel_for(row_tasks + ceil_div(csr.num_pieces, piece_step), threads, [&](int64_t task) {
    const bool pieces = task >= row_tasks;
    const int64_t block = task / per_block;
    const int64_t first =
        pieces ? (task - row_tasks) * piece_step : block * block_rows + task % per_block * row_step;
    const int64_t last = pieces ? std::min<int64_t>(first + piece_step, csr.num_pieces)
                                : std::min(first + row_step, (block + 1) * block_rows);
    body(Stretch{int32_t(first), int32_t(last), int32_t(block), pieces});
  });
}

// `csr.col`, moved on by `distance` edges or as far as the span's edges can be.
SILD_INLINE const int32_t* columns_ahead(const Csr& csr, const Span& span, int64_t distance) {
  return csr.col + std::min<int64_t>(distance, csr.num_edges - span.end);
}

struct Alone {
  static constexpr int rank = 0, size = 1;
  double sum(double value) const { return value; }
  template <class A>
  A max(A value) const {
    return value;
  }
};

template <class Merge>
void merge_hubs(const Csr& csr, int64_t items, int threads, const Merge& merge) {
  int64_t hubs = 0;
  while (hubs < csr.num_hubs && csr.hubs[hubs] >= 0) ++hubs;
  if (hubs == 0) return;
  const int64_t cost = 4 * Hub(csr, hubs - 1).last / hubs;
  parallel_ranges(hubs * items, cost, threads, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin / items; number * items < end; ++number) {
      const Hub hub(csr, number);
      const int64_t last = std::min(end - number * items, items);
      for (int64_t i = std::max<int64_t>(begin - number * items, 0); i < last; ++i) {
        merge(hub, i, Alone{});
      }
    }
  });
}

}  // namespace sild::SILD_LEVEL
