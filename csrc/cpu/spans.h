// Hands a graph's rows and hub pieces to the threads.
#pragma once

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "hubs.h"

namespace sild::SILD_LEVEL {

// Edges between a prefetch and its use, enough to cover the latency of memory.
constexpr int kAhead = 16;

// A stretch of rows inside one block, or of pieces. It costs about `kGrain`.
struct Stretch {
  int32_t first, last, block;
  bool pieces;

  // Calls `body(span, block)`.
  template <class Body>
  SILD_INLINE void each(const Csr& csr, int64_t block_rows, Body body) const {
    Span span;
    for (int32_t i = first; i < last; ++i) {
      if (!(pieces ? piece_span(csr, i, span) : row_span(csr, i, span))) continue;
      body(span, pieces ? span.row / int32_t(block_rows) : block);
    }
  }
};

// Calls `body(stretch)` until every row and piece is covered. An edge costs `cost` elements.
template <class Body>
void for_stretches(const Csr& csr, int64_t block_rows, int64_t cost, int threads, Body body) {
  cost = std::max<int64_t>(cost, 16);
  const int64_t row_step = ceil_div(kGrain, cost * (csr.num_edges / csr.num_rows + 1));
  const int64_t piece_step = ceil_div(kGrain, cost * kPiece);
  const int64_t per_block = ceil_div(block_rows, row_step);
  const int64_t row_tasks = per_block * (csr.num_rows / block_rows);
  if ((int64_t(csr.num_edges) + csr.num_rows) * cost < 2 * kGrain) threads = 1;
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

// The column of the edge to prefetch while working on `edge`.
SILD_INLINE int64_t column_ahead(const Csr& csr, int64_t edge) {
  return csr.col[std::min<int64_t>(edge + kAhead, csr.num_edges - 1)];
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
    for (int64_t i = begin; i < end; ++i) merge(Hub(csr, i / items), i % items, Alone{});
  });
}

}  // namespace sild::SILD_LEVEL
