// The weighted gather and the per-pair dot product.
#include <cmath>

#include "cuda/common.cuh"

namespace sild::cuda {

// A thread owns one pack of one row or piece, and adds its edges in order. Neighbouring threads
// read one source row together. It is bound by those reads, so it keeps several in flight.
template <class T, int kCount>
static __global__ void __launch_bounds__(kThreads) gather_kernel(Gather args) {
  using A = Acc<T>;
  constexpr int kInFlight =
      sizeof(Pack<T, kCount>) == 16 ? 4 : 8;  // Wide packs take more registers.
  struct Edge {
    Pack<T, kCount> x;
    A weight;
  };
  Span span;
  if (!own_span(args.csr, span)) return;
  const A* weight = static_cast<const A*>(args.weight);
  const T* block = args.x.at<T>(span.row / int32_t(args.block_rows));
  for (int64_t f = (int64_t(blockIdx.y) * blockDim.x + threadIdx.x) * kCount; f < args.width;
       f += int64_t(gridDim.y) * blockDim.x * kCount) {
    Values<A, kCount> sum;
    for_edges<kInFlight>(
        args.csr, span,
        [&](int32_t e, int32_t u) {
          return Edge{sum.fetch(block + u * args.x.row_stride + f), weight ? weight[e] : A(1)};
        },
        [&](int32_t, const Edge& edge) { sum.add(edge.weight, edge.x); });
    if (span.is_piece()) {
      sum.write_each(static_cast<A*>(args.partial) + span.piece * args.width + f);
    } else {
      if (args.bias) sum.add(A(1), sum.fetch(static_cast<const T*>(args.bias) + f));
      sum.write(static_cast<T*>(args.out) + span.row * args.width + f);
    }
  }
}

template <class T>
struct MergeGather {
  Gather args;

  template <class Team>
  SILD_INLINE void operator()(const Hub& hub, int64_t feature, const Team& team) const {
    const auto* partial = static_cast<const Acc<T>*>(args.partial) + feature;
    double total = hub.sum(team, [&](int64_t piece) { return partial[piece * args.width]; });
    if (args.bias) total += Acc<T>(static_cast<const T*>(args.bias)[feature]);
    if (team.rank == 0)
      static_cast<T*>(args.out)[hub.row * args.width + feature] = T(Acc<T>(total));
  }
};

// How many packs of a row one pass over the graph takes. Where sources are read many times and
// do not fit in L2, a column panel that does fit is worth reading the edges again.
static int64_t panel_packs(const Gather& args, int64_t packs, int64_t pack_bytes) {
  constexpr int64_t kLine = 128, kLeastReuse = 4;
  int64_t most = kThreads;
  const int64_t blocks = args.csr.num_rows / args.block_rows;
  if (args.source_rows > 0 && args.csr.num_edges >= kLeastReuse * blocks * args.source_rows) {
    // Half of L2, because the edges and the output pass through it too.
    const int64_t lines = cache_bytes() / 2 / args.source_rows / kLine;
    if (lines > 0 && lines * kLine < packs * pack_bytes)
      return std::min(most, lines * kLine / pack_bytes);
  }
  return ceil_div(packs, ceil_div(packs, most));
}

template <>
void run(const Gather& args, Dtype dtype, uintptr_t stream) {
  with_pack(dtype, args.width, {args.x, {args.out, 0, 0}, {args.bias, 0, 0}},
            [&](auto type, auto count) {
              using T = decltype(type);
              constexpr int kCount = decltype(count)::value;
              const int64_t packs = args.width / kCount,
                            lanes = panel_packs(args, packs, kCount * sizeof(T));
              const Shape shape(tasks_of(args.csr), lanes, ceil_div(packs, lanes));
              launch(gather_kernel<T, kCount>, shape.grid, shape.block, stream, args);
              merge_hubs(args.csr, args.width, stream, MergeGather<T>{args});
            });
}

// A team owns one pair. It is bound by reading the two rows.
template <class T, int kCount>
static __global__ void __launch_bounds__(kThreads) edge_dot_kernel(EdgeDot args) {
  using A = Acc<T>;
  using Row = Values<A, kCount>;
  const int64_t pair = own_task();
  if (pair >= args.num_pairs) return;
  const Team team(blockDim.x);
  const int64_t i = args.a_ids[pair], j = args.b_ids[pair];
  A sum = NAN;
  if (uint64_t(i) < uint64_t(args.a_rows) && uint64_t(j) < uint64_t(args.b_rows)) {
    const T *a = args.a.at<T>(0, i), *b = args.b.at<T>(0, j);
    const int64_t step = team.size * kCount;
    sum = 0;
    for (int64_t start = team.rank * kCount; start < args.width; start += kPiece * step) {
      const int64_t stop = start + kPiece * step < args.width ? start + kPiece * step : args.width;
      A part = 0;
      for (int64_t f = start; f < stop; f += step)
        part += Row::dot(Row::fetch(a + f), Row::fetch(b + f));
      sum += part;
    }
    sum = team.sum(sum);
  }
  if (team.rank == 0) static_cast<A*>(args.out)[pair] = sum;
}

template <>
void run(const EdgeDot& args, Dtype dtype, uintptr_t stream) {
  with_pack(dtype, args.width, {args.a, args.b}, [&](auto type, auto count) {
    constexpr int kCount = decltype(count)::value;
    const Shape shape(args.num_pairs, team_size(args.width / kCount), 1);
    launch(edge_dot_kernel<decltype(type), kCount>, shape.grid, shape.block, stream, args);
  });
}

}  // namespace sild::cuda
