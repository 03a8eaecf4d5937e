// Attention, forward and backward.
//
// A team owns one head of one row or piece, and each of its lanes a pack of the channels. Every
// lane works out the edge's weight itself, so lanes meet only once, after the last edge. The
// kernels are bound by reading a row and a score for each edge.
#include "attention.h"
#include "cuda/common.cuh"

namespace sild::cuda {

constexpr int kInFlight = kTuning.attention_in_flight;

// What a thread knows about its task.
template <class A, bool kUsual>
struct Task {
  Span span;
  int64_t block, node, head;
  Team team;
  Dropout dropout;
  Scoring<A, kUsual> scoring;

  // An edge's own score is fetched with its source's, and added only when both are used.
  SILD_INLINE A fetch_edge(const AttentionProblem& p, int64_t edge) const {
    return scoring.has_edges() ? scoring.of_edges[edge * p.heads + head] : A(0);
  }

  SILD_INLINE A with_edge(A score, A of_edge) const { return kUsual ? score : score + of_edge; }

  SILD_INLINE A drop(uint32_t edge, A weight) const {
    if (!dropout.active) return weight;
    return dropout.keeps(edge, uint32_t(head)) ? weight * A(dropout.scale) : A(0);
  }

  // Calls `body(feature)` for this lane's packs.
  template <int kCount, class Body>
  SILD_INLINE void for_packs(const AttentionProblem& p, Body body) const {
    for (int64_t c = team.rank * kCount; c < p.channels; c += team.size * kCount) {
      body(head * p.channels + c);
    }
  }
};

template <class T, int kCount>
struct Source {
  Pack<T, kCount> x;
  Acc<T> score, of_edge;
};

// Calls `use(edge, z, weight, x)` for the edges of a target.
template <class T, int kCount, bool kUsual, class Use>
SILD_INLINE void for_sources(const AttentionProblem& p, const Task<Acc<T>, kUsual>& task,
                             int64_t feature, Acc<T> own, Acc<T> top, Use use) {
  using A = Acc<T>;
  const T* x = p.x.at<T>(task.block) + feature;
  const A* scores = p.score_src.at<A>(task.block) + task.head;
  for_edges<kInFlight>(
      p.csr, task.span,
      [&](int32_t e, int32_t u) {
        return Source<T, kCount>{Values<A, kCount>::fetch(x + u * p.x.row_stride),
                                 scores[u * p.score_src.row_stride], task.fetch_edge(p, e)};
      },
      [&](int32_t e, const Source<T, kCount>& source) {
        const A z = task.with_edge(source.score, source.of_edge) + own;
        use(e, z, std::exp(task.scoring.leaky(z) - top), source.x);
      });
}

// The largest leaky(z) among the edges, which the team's lanes share out.
template <class A, bool kUsual>
SILD_INLINE A find_top(const AttentionProblem& p, const Task<A, kUsual>& task, A own) {
  const A* scores = p.score_src.at<A>(task.block) + task.head;
  A top = kLowest<A>;
#pragma unroll 4
  for (int i = task.team.rank; i < task.span.end - task.span.begin; i += task.team.size) {
    const int32_t e = task.span.begin + i;
    const A score =
        task.with_edge(scores[p.csr.col[e] * p.score_src.row_stride], task.fetch_edge(p, e));
    top = score > top ? score : top;
  }
  return task.scoring.leaky(task.team.max(top) + own);
}

template <class T, int kCount, bool kUsual>
SILD_INLINE void attend(const Attention& args, const Task<Acc<T>, kUsual>& task) {
  using A = Acc<T>;
  const AttentionProblem& p = args.problem;
  const Span& span = task.span;
  const A own = p.score_dst.at<A>(task.block, task.node)[task.head], top = find_top(p, task, own);
  task.template for_packs<kCount>(p, [&](int64_t feature) {
    Values<A, kCount> sum;
    A total = 0;
    for_sources<T, kCount>(p, task, feature, own, top, [&](int32_t e, A, A weight, const auto& x) {
      total += weight;
      sum.add(task.drop(e, weight), x);
    });
    if (!span.is_piece()) {
      sum.write(static_cast<T*>(args.out) + span.row * p.heads * p.channels + feature,
                inverse<A>(total));
      return;
    }
    sum.write_each(piece_channels<A>(p, span.piece) + feature);
    if (task.team.rank != 0) return;
    piece_heads<A>(p, span.piece, kPieceTop)[task.head] = top;
    piece_heads<A>(p, span.piece, kWeightUp)[task.head] = total;
  });
}

template <class T, int kCount, bool kUsual>
SILD_INLINE void attend(const AttentionTargets& args, const Task<Acc<T>, kUsual>& task) {
  using A = Acc<T>;
  using Row = Values<A, kCount>;
  const AttentionProblem& p = args.problem;
  const A own = p.score_dst.at<A>(task.block, task.node)[task.head], top = find_top(p, task, own);
  TargetSums<A, A> sums{};
  task.template for_packs<kCount>(p, [&](int64_t feature) {
    const auto grad = Row::fetch(args.grad.at<T>(task.block, task.node) + feature);
    sums.weight_up = sums.weight_down = 0;
    for_sources<T, kCount>(p, task, feature, own, top,
                           [&](int32_t e, A z, A weight, const auto& x) {
                             sums.add(z, weight, task.drop(e, weight) * Row::dot(grad, x));
                           });
  });
  sums.dot_up = task.team.sum(sums.dot_up), sums.dot_down = task.team.sum(sums.dot_down);
  if (task.team.rank != 0) return;
  sums.leave(args, task.span, own, top, task.scoring.bend,
             [&](A* to, A value) { to[task.head] = value; });
}

template <class T, int kCount, bool kUsual>
SILD_INLINE void attend(const AttentionSources& args, const Task<Acc<T>, kUsual>& task) {
  using A = Acc<T>;
  using Row = Values<A, kCount>;
  struct Target {
    Pack<T, kCount> grad;
    A stats[kStats];
    int32_t position;
    A of_edge;
  };
  const AttentionProblem& p = args.problem;
  const Span& span = task.span;
  const int64_t stats_size = kStats * p.heads;
  const A* stats =
      static_cast<const A*>(args.stats) + task.block * p.block_rows * stats_size + task.head;
  const A own = p.score_src.at<A>(task.block, task.node)[task.head];
  A pull = 0, push = 0;
  task.template for_packs<kCount>(p, [&](int64_t feature) {
    const auto x = Row::fetch(p.x.at<T>(task.block, task.node) + feature);
    const T* grad = args.grad.at<T>(task.block) + feature;
    Row sum;
    push = 0;
    for_edges<kInFlight / 2>(  // Each edge here takes twice the registers.
        p.csr, span,
        [&](int32_t e, int32_t v) {
          const A* at = stats + v * stats_size;
          const int32_t position =
              task.dropout.active || task.scoring.has_edges() ? args.position[e] : 0;
          return Target{Row::fetch(grad + v * args.grad.row_stride),
                        {at[0], at[p.heads], at[2 * p.heads], at[3 * p.heads]},
                        position,
                        task.fetch_edge(p, position)};
        },
        [&](int32_t, const Target& target) {
          const A z = task.with_edge(own, target.of_edge) + target.stats[kScore];
          const A weight =
              std::exp(task.scoring.leaky(z) - target.stats[kTop]) * target.stats[kInverseSum];
          const A kept = task.drop(target.position, weight);
          sum.add(kept, target.grad);
          pull += task.scoring.sloped(z, kept) * Row::dot(x, target.grad);
          push += task.scoring.sloped(z, weight) * target.stats[kGradDotOut];
        });
    if (span.is_piece()) {
      sum.write_each(piece_channels<A>(p, span.piece) + feature);
    } else {
      sum.write(static_cast<T*>(args.grad_x) + span.row * p.heads * p.channels + feature);
    }
  });
  pull = task.team.sum(pull);
  if (task.team.rank == 0) source_result<A>(args, span)[task.head] = pull - push;
}

// Here the lanes meet after each edge, to add up its dot product.
template <class T, int kCount, bool kUsual>
SILD_INLINE void attend(const AttentionEdges& args, const Task<Acc<T>, kUsual>& task) {
  using A = Acc<T>;
  using Row = Values<A, kCount>;
  const AttentionProblem& p = args.problem;
  const Span& span = task.span;
  A* out = static_cast<A*>(args.out) + task.head;
  if (!args.stats) {
    for (int64_t e = int64_t(span.begin) + task.team.rank; e < span.end; e += task.team.size) {
      out[e * p.heads] = task.drop(e, A(1));
    }
    return;
  }
  const A* stats = static_cast<const A*>(args.stats) + span.row * p.heads * kStats + task.head;
  const A own = stats[kScore * p.heads], top = stats[kTop * p.heads];
  const A scale = stats[kInverseSum * p.heads], mean = stats[kGradDotOut * p.heads];
  const T* grad = args.grad.at<T>(task.block, task.node);
  for (int32_t e = span.begin; e < span.end; ++e) {
    const int32_t u = p.csr.col[e];
    const A z =
        task.with_edge(p.score_src.at<A>(task.block, u)[task.head], task.fetch_edge(p, e)) + own;
    const T* x = p.x.at<T>(task.block, u);
    A dot = 0;
    task.template for_packs<kCount>(p, [&](int64_t feature) {
      dot += Row::dot(Row::fetch(grad + feature), Row::fetch(x + feature));
    });
    const A change = task.drop(e, task.team.sum(dot)) - mean;
    if (task.team.rank != 0) continue;
    out[e * p.heads] =
        task.scoring.sloped(z, std::exp(task.scoring.leaky(z) - top) * scale * change);
  }
}

template <class T, int kCount, bool kUsual, class Args>
static __global__ void __launch_bounds__(kThreads) attention_kernel(Args args, int size) {
  const AttentionProblem& p = args.problem;
  Span span;
  if (!own_span(p.csr, span)) return;
  const int32_t block = span.row / int32_t(p.block_rows), teams = blockDim.x / size;
  Task<Acc<T>, kUsual> task{span,       block,      span.row - block * p.block_rows, 0,
                            Team(size), Dropout(p), Scoring<Acc<T>, kUsual>(p)};
  for (task.head = blockIdx.y * teams + threadIdx.x / size; task.head < p.heads;
       task.head += gridDim.y * teams) {
    attend<T, kCount>(args, task);
  }
}

// `finish(T{})` follows the launch.
template <class Args, class Finish>
static void attend_all(const Args& args, Dtype dtype, std::initializer_list<Strided> operands,
                       uintptr_t stream, Finish finish) {
  const AttentionProblem& p = args.problem;
  with_pack(dtype, p.channels, operands, [&](auto type, auto count) {
    using T = decltype(type);
    constexpr int kCount = decltype(count)::value;
    const int size = team_size(p.channels / kCount);
    const int64_t teams = std::min<int64_t>(p.heads, kThreads / size);
    const Shape shape(tasks_of(p.csr), teams * size, ceil_div(p.heads, teams));
    constexpr bool kHasUsualForm = !std::is_same_v<Args, AttentionEdges>;
    const auto kernel = has_usual_scores(p) ? attention_kernel<T, kCount, kHasUsualForm, Args>
                                            : attention_kernel<T, kCount, false, Args>;
    launch(kernel, shape.grid, shape.block, stream, args, size);
    finish(type);
  });
}

// `Merge<T>` then adds the pieces of the hubs, over `items`.
template <template <class> class Merge, class Args>
static void attend_all(const Args& args, Dtype dtype, std::initializer_list<Strided> operands,
                       int64_t items, uintptr_t stream) {
  attend_all(args, dtype, operands, stream, [&](auto type) {
    merge_hubs(args.problem.csr, items, stream, Merge<decltype(type)>{args});
  });
}

template <>
void run(const Attention& args, Dtype dtype, uintptr_t stream) {
  const AttentionProblem& p = args.problem;
  attend_all<MergeAttention>(args, dtype, {p.x, {args.out, 0, 0}}, p.heads * p.channels, stream);
}

template <>
void run(const AttentionTargets& args, Dtype dtype, uintptr_t stream) {
  attend_all<MergeTargets>(args, dtype, {args.problem.x, args.grad}, args.problem.heads, stream);
}

template <>
void run(const AttentionSources& args, Dtype dtype, uintptr_t stream) {
  const AttentionProblem& p = args.problem;
  attend_all<MergeSources>(args, dtype, {p.x, args.grad, {args.grad_x, 0, 0}},
                           p.heads * (p.channels + 1), stream);
}

template <>
void run(const AttentionEdges& args, Dtype dtype, uintptr_t stream) {
  attend_all(args, dtype, {args.problem.x, args.grad}, stream, [](auto) {});
}

}  // namespace sild::cuda
