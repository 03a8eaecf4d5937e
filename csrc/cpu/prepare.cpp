// Preparing a graph: a stable sort of its edges by row, the list of its hubs, and its communities.
//
// The sort is linear in the edges and bound by scattered memory accesses.
#include <cstring>
#include <utility>

#include "cpu/parallel.h"
#include "vote.h"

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

}  // namespace

template <>
void run(const SortEdges& args, Dtype, int threads) {
  const int64_t bytes = args.value_bytes;
  (bytes == 0 ? sort_edges<0> : bytes == 4 ? sort_edges<4> : sort_edges<8>)(args, threads);
}

template <>
void run(const PlanHubs& shared, Dtype, int) {
  const PlanHubs args = shared;
  int32_t *row = args.hubs, *first = args.hubs + args.num_hubs + 1, hub = 0, piece = 0;
  for (int32_t i = 0; args.num_hubs > 0 && i < args.num_rows; ++i) {
    const int32_t edges = args.ptr[i + 1] - args.ptr[i];
    if (edges <= kPiece) continue;
    row[hub] = i, first[hub] = piece;
    piece = int32_t(std::fill_n(args.pieces + piece, ceil_div(edges, kPiece), hub++) - args.pieces);
  }
  std::fill(row + hub, first, -1);
  std::fill(first + hub, first + args.num_hubs + 1, piece);
  std::fill(args.pieces + piece, args.pieces + args.num_pieces, args.num_hubs);
}

template <>
void run(const Vote& args, Dtype, int threads) {
  parallel_ranges(args.csr.num_rows, kBallots * kBallots, threads, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) args.out[row] = commonest_label(args, row);
  });
}

}  // namespace sild::scalar
