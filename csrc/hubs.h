// Rows and pieces of hubs as tasks, and the second pass that adds a hub's pieces in a fixed order.
//
// A merge handles one item (a feature or a head) of one hub. The members of a `team` share its
// pieces: one thread on the CPU, some lanes of a warp on the GPU.
#pragma once

#include "kernels.h"

namespace sild {

// The edges [begin, end) of one row: all of them, or those of piece number `piece`.
struct Span {
  int32_t row, begin, end, piece;

  SILD_INLINE bool is_piece() const { return piece >= 0; }
};

// These two return false if there is nothing to do: for a hub's row, or for padding.
SILD_INLINE bool row_span(const Csr& csr, int32_t row, Span& span) {
  span = {row, csr.ptr[row], csr.ptr[row + 1], -1};
  return span.end - span.begin <= kPiece;
}

SILD_INLINE bool piece_span(const Csr& csr, int32_t piece, Span& span) {
  const int32_t hub = csr.pieces[piece], row = csr.hubs[hub];
  if (row < 0) return false;
  const int32_t begin = csr.ptr[row] + (piece - csr.hubs[csr.num_hubs + 1 + hub]) * kPiece;
  const int32_t left = csr.ptr[row + 1] - begin;
  span = {row, begin, begin + (left < kPiece ? left : kPiece), piece};
  return true;
}

struct Hub {
  int64_t row, first, last;  // the row is negative for padding

  SILD_INLINE Hub(const Csr& csr, int64_t hub)
      : row(csr.hubs[hub]),
        first(csr.hubs[csr.num_hubs + 1 + hub]),
        last(csr.hubs[csr.num_hubs + 2 + hub]) {}

  // The sum of `term(piece)`, in double so that it holds for any number of pieces.
  template <class Team, class Term>
  SILD_INLINE double sum(const Team& team, Term term) const {
    double total = 0;
    for (int64_t piece = first + team.rank; piece < last; piece += team.size) total += term(piece);
    return team.sum(total);
  }
};

}  // namespace sild
