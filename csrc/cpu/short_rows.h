// Visits the rows of a sparse graph grouped by length.
//
// A short row of few features costs less than the mispredicted branch that ends it. So the rows of
// a tile go in groups: one for each short length, and one for each remainder of the longer ones.
#pragma once

#include "cpu/spans.h"

namespace sild::SILD_LEVEL {

constexpr int kShortRow = 4, kGroups = 2 * kShortRow;
constexpr int kTileRows = 255;  // The groups' counts are bytes of one register.
// A tile ends at about this many edges, so that a prefetch this far ahead is past it.
constexpr int kTileEdges = 640;

// Past this mean length, grouping gains less than its scattered reads of the edges lose.
inline bool has_short_rows(const Csr& csr) { return csr.num_edges < 6 * int64_t(csr.num_rows); }

// Calls `body(span, turn)` for a stretch of rows, with a short span's length as a constant. The
// `turn` is where its edges would begin if they were stored in the order of the calls.
template <class Body>
SILD_INLINE void each_by_length(const Csr& csr, const Stretch& stretch, Body body) {
  for (int32_t first = stretch.first, rows; first < stretch.last; first += rows) {
    const int32_t* ptr = csr.ptr + first;
    rows = std::min(stretch.last - first, kTileRows);
    while (rows > kTileRows / 4 && ptr[rows] - ptr[0] > kTileEdges) rows -= rows / 4;
    uint8_t groups[kGroups][kTileRows + 1];
    uint64_t counts = 0;
    for (int i = 0; i < rows; ++i) {
      const uint32_t length = ptr[i + 1] - ptr[i];
      const uint32_t group = std::min(length, length % kShortRow + kShortRow);
      groups[group][uint8_t(counts >> 8 * group)] = uint8_t(i);
      counts += uint64_t(1) << 8 * group;
    }
    int32_t turn = ptr[0];
    auto visit = [&](int group, auto length_of) SILD_LAMBDA {
      for (int k = 0; k < uint8_t(counts >> 8 * group); ++k) {
        const int i = groups[group][k], length = length_of(i);
        if (length <= kPiece) body(Span{first + i, ptr[i], ptr[i] + length, -1}, turn);
        turn += length;
      }
    };
    unroll<kShortRow>([&](auto length) SILD_LAMBDA { visit(length, [=](int) { return length; }); });
    for (int group = kShortRow; group < kGroups; ++group) {
      visit(group, [=](int i) { return ptr[i + 1] - ptr[i]; });
    }
  }
}

// `stretch.each` for bodies too large to repeat for several lengths. Where most rows have one edge,
// those go first among each few rows, with that length as a constant.
template <class Body>
SILD_INLINE void each_lone_first(const Csr& csr, int64_t block_rows, const Stretch& stretch,
                                 Body body) {
  constexpr int kRows = 64;
  const bool mostly_lone = !stretch.pieces && csr.num_edges < 2 * int64_t(csr.num_rows);
  for (int32_t first = stretch.first, count; first < stretch.last; first += count) {
    count = std::min(stretch.last - first, kRows);
    const int32_t* ptr = csr.ptr + (mostly_lone ? first : 0);
    uint64_t lone = 0;
    for (int i = 0; mostly_lone && i < count; ++i) lone |= uint64_t(ptr[i + 1] - ptr[i] == 1) << i;
    uint64_t rest = ~lone & ~uint64_t(0) >> (kRows - count);
    for (; lone; lone &= lone - 1) {
      const int i = __builtin_ctzll(lone);
      body(Span{first + i, ptr[i], ptr[i] + 1, -1}, stretch.block);
    }
    auto each_of_rest = [&](auto use) SILD_LAMBDA {
      for (; rest; rest &= rest - 1) use(first + __builtin_ctzll(rest));
    };
    stretch.each(csr, block_rows, each_of_rest, body);
  }
}

}  // namespace sild::SILD_LEVEL
