// The weighted gather and the per-pair dot product.
#include <cmath>

#include "cuda/common.cuh"

namespace sild::cuda {

constexpr int kGatherInFlight = kTuning.gather_in_flight;

template <class T, class Sum>
SILD_INLINE void write_sum(const Gather& args, const Span& span, int64_t feature, Sum sum) {
  if (span.is_piece()) {
    sum.write_each(static_cast<Acc<T>*>(args.partial) + span.piece * args.width + feature);
  } else {
    if (args.bias) sum.add(Acc<T>(1), sum.fetch(static_cast<const T*>(args.bias) + feature));
    sum.write(args.out_row<T>(span.row) + feature);
  }
}

// How a row is dealt to lanes. Rows that are not aligned to 16 bytes have narrow packs, and there
// a lane takes kPacks of them, which share the work of reading an edge and finding its source.
template <class T, int kCount, int kPacks>
struct Dealing {
  // Neighbouring lanes read two whole sectors together, and a lane's packs lie that far apart.
  static constexpr int kApart = 64 / sizeof(T), kLanes = kApart / kCount;

  static SILD_INLINE int64_t first_feature(int64_t lane) {
    return kPacks == 1 ? lane * kCount : lane / kLanes * kApart * kPacks + lane % kLanes * kCount;
  }

  static int64_t lanes(int64_t width) {
    const int64_t rest = width % (kApart * kPacks) / kCount;
    return width / (kApart * kPacks) * kLanes + std::min<int64_t>(rest, kLanes);
  }
};

// A thread owns some packs of one row or piece, and adds its edges in order. Neighbouring threads
// read one source row together. It is bound by those reads, so it keeps several in flight.
template <class T, int kCount, int kPacks>
static __global__ void __launch_bounds__(kThreads) gather_kernel(Gather args) {
  using A = Acc<T>;
  using Sum = Values<A, kCount>;
  using Deal = Dealing<T, kCount, kPacks>;
  constexpr bool kSmall = kPacks == 1 && sizeof(Pack<T, kCount>) < 16;
  struct Edge {
    Pack<T, kCount> x[kPacks];
    A weight;
  };
  Span span;
  if (!own_span(args.csr, span)) return;
  const A* weight = static_cast<const A*>(args.weight);
  const T* block = args.x.at<T>(span.row / int32_t(args.block_rows));
  for (int64_t lane = blockIdx.y * blockDim.x + threadIdx.x;; lane += gridDim.y * blockDim.x) {
    const int64_t first = Deal::first_feature(lane), left = args.width - first;
    if (left <= 0) return;
    const int packs = left >= kPacks * Deal::kApart ? kPacks : (int(left) - 1) / Deal::kApart + 1;
    const Rows<T> sources(block + first, args.x.row_stride);
    Sum sums[kPacks];
    for_edges<(kSmall ? 2 : 1) * kGatherInFlight>(
        args.csr, span,
        [&](int32_t e, int32_t u) {
          Edge edge = {{}, weight ? weight[e] : A(1)};
#pragma unroll
          for (int i = 0; i < kPacks; ++i) {
            if (i == 0 || i < packs) edge.x[i] = Sum::fetch(sources[u] + i * Deal::kApart);
          }
          return edge;
        },
        [&](int32_t, const Edge& edge) {
#pragma unroll
          for (int i = 0; i < kPacks; ++i) sums[i].add(edge.weight, edge.x[i]);
        });
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (i == 0 || i < packs) write_sum<T>(args, span, first + i * Deal::kApart, sums[i]);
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
    if (team.rank == 0) args.out_row<T>(hub.row)[feature] = T(Acc<T>(total));
  }
};

// How many lanes, of `lane_bytes` each, one pass over the graph takes. Where sources are read many
// times and do not fit in L2, a column panel that does fit is worth reading the edges again.
static int64_t panel_lanes(const Gather& args, int64_t lanes, int64_t lane_bytes) {
  constexpr int64_t kLine = 128;
  const int64_t most = kThreads, sources = args.csr.num_rows / args.block_rows * args.source_rows;
  if (sources > 0 && args.csr.num_edges >= kTuning.panel_reuse * sources) {
    const int64_t lines = cache_bytes() * kTuning.panel_percent / 100 / args.source_rows / kLine;
    if (lines > 0 && lines * kLine < lanes * lane_bytes) {
      return std::min(most, lines * kLine / lane_bytes);
    }
  }
  return ceil_div(lanes, ceil_div(lanes, most));
}

template <class T, int kCount, int kPacks>
static void launch_gather(const Gather& args, uintptr_t stream) {
  const int64_t all = Dealing<T, kCount, kPacks>::lanes(args.width);
  const int64_t lanes = panel_lanes(args, all, sizeof(T) * kCount * kPacks);
  const Shape shape(tasks_of(args.csr), lanes, ceil_div(all, lanes));
  launch(gather_kernel<T, kCount, kPacks>, shape.grid, shape.block, stream, args);
  merge_hubs(args.csr, args.width, stream, MergeGather<T>{args});
}

template <>
void run(const Gather& args, Dtype dtype, uintptr_t stream) {
  const std::initializer_list<Strided> operands = {args.x, {args.out, 0, 0}, {args.bias, 0, 0}};
  with_pack(dtype, args.width, operands, [&](auto type, auto count) {
    using T = decltype(type);
    constexpr int kCount = decltype(count)::value;
    constexpr int kPacks = std::min<int>(16 / sizeof(Pack<T, kCount>), kTuning.narrow_packs);
    const bool wide = args.width >= 2 * Dealing<T, kCount, kPacks>::kApart;
    (wide ? launch_gather<T, kCount, kPacks> : launch_gather<T, kCount, 1>)(args, stream);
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
