// The maths of attention, for scalars on the GPU and for vectors on the CPU.
//
// With z = score_src[u] + score_edge[e] + score_dst[v], an edge weighs w = exp(leaky(z) - top),
// where `top` is the row's largest leaky(z), and out = sum(w * keep * x) / sum(w). The forward pass
// stores nothing.
#pragma once

#include <cmath>

#include "hubs.h"

namespace sild {

constexpr double kUsualSlope = 0.2;
// Below any score but finite, so that a score of -inf weighs nothing and gives no NaN.
template <class A>
constexpr A kLowest = std::is_same_v<A, float> ? -3e38 : -1e308;

// What the pass over targets leaves for the other backward passes, for each row and head.
enum Stat { kScore, kTop, kInverseSum, kGradDotOut, kStats };
// What a piece leaves for each head, after its channels. The forward pass uses the first two, and
// the pass over sources the first.
enum Partial { kPieceTop, kWeightUp, kWeightDown, kDotUp, kDotDown, kPartials };

// Whether the problem has neither edge scores nor a slope of its own.
inline bool has_usual_scores(const AttentionProblem& p) {
  return !p.score_edge && p.slope == kUsualSlope;
}

// The leaky ReLU and the edges' scores. With kUsual they are constants, which take no registers.
template <class A, bool kUsual>
struct Scoring {
  A slope, bend;  // The slope rises by `bend` at zero.
  const A* of_edges;

  SILD_INLINE explicit Scoring(const AttentionProblem& p)
      : slope(kUsual ? kUsualSlope : p.slope),
        bend(1 - (kUsual ? kUsualSlope : p.slope)),
        of_edges(static_cast<const A*>(p.score_edge)) {}

  SILD_INLINE bool has_edges() const { return !kUsual && of_edges; }

  // `value` times the slope of leaky() at z.
  template <class V>
  SILD_INLINE V sloped(V z, V value) const {
    return z > A(0) ? value : value * (kUsual ? A(kUsualSlope) : slope);
  }

  template <class V>
  SILD_INLINE V leaky(V z) const {
    return sloped(z, z);
  }
};

// 1 / sum, or 0 for a row with no edges.
template <class A, class V>
SILD_INLINE V inverse(V sum) {
  return sum == A(0) ? sum : A(1) / sum;
}

// A counter-based generator: both backward passes draw an edge's mask again from its number.
struct Dropout {
  uint32_t edge_key = 0, head_key = 0, threshold = 0;
  double scale = 1;
  bool active;

  SILD_INLINE explicit Dropout(const AttentionProblem& p) : active(p.seed != nullptr) {
    if (!active) return;
    edge_key = uint32_t(*p.seed), head_key = uint32_t(*p.seed >> 32);
    threshold = uint32_t(p.dropout * 4294967295.0);
    scale = p.dropout < 1 ? 1 / (1 - p.dropout) : 0;
  }

  template <class U>
  static SILD_INLINE U scramble(U x) {  // MurmurHash3's finaliser
    x = (x ^ (x >> 16)) * 0x85ebca6bu;
    x = (x ^ (x >> 13)) * 0xc2b2ae35u;
    return x ^ (x >> 16);
  }

  template <class U>
  SILD_INLINE auto keeps(uint32_t edge, U head) const {
    return scramble(head * 0x9e3779b9u + (scramble(edge ^ edge_key) + head_key)) >= threshold;
  }
};

template <class A>
SILD_INLINE A* piece_channels(const AttentionProblem& p, int64_t piece) {
  return static_cast<A*>(p.partial) + piece * p.heads * (p.channels + kPartials);
}

template <class A>
SILD_INLINE A* piece_heads(const AttentionProblem& p, int64_t piece, Partial which) {
  return piece_channels<A>(p, piece) + p.heads * (p.channels + which);
}

// One row's sums of w and of w * keep * <grad, x>, apart for the edges with z > 0 and the rest.
// A softmax ignores a shift, so score_dst acts only through the difference between the two sides.
template <class A, class V>
struct TargetSums {
  V weight_up, weight_down, dot_up, dot_down;

  SILD_INLINE void add(V z, V weight, V dot) {
    weight_up = z > A(0) ? weight_up + weight : weight_up;
    weight_down = z > A(0) ? weight_down : weight_down + weight;
    dot_up = z > A(0) ? dot_up + dot : dot_up;
    dot_down = z > A(0) ? dot_down : dot_down + dot;
  }

  // Calls `put(array over heads, value)` for each result of a row, or of a piece.
  template <class Put>
  SILD_INLINE void leave(const AttentionTargets& args, const Span& span, V score, V top, A bend,
                         Put put) const {
    const AttentionProblem& p = args.problem;
    if (span.is_piece()) {
      put(piece_heads<A>(p, span.piece, kPieceTop), top);
      put(piece_heads<A>(p, span.piece, kWeightUp), weight_up);
      put(piece_heads<A>(p, span.piece, kWeightDown), weight_down);
      put(piece_heads<A>(p, span.piece, kDotUp), dot_up);
      put(piece_heads<A>(p, span.piece, kDotDown), dot_down);
      return;
    }
    const V scale = inverse<A>(weight_up + weight_down);
    A* stats = static_cast<A*>(args.stats) + span.row * p.heads * kStats;
    put(stats + kScore * p.heads, score);
    put(stats + kTop * p.heads, top);
    put(stats + kInverseSum * p.heads, scale);
    put(stats + kGradDotOut * p.heads, (dot_up + dot_down) * scale);
    put(static_cast<A*>(args.grad_dst) + span.row * p.heads,
        (dot_up * weight_down - dot_down * weight_up) * scale * scale * bend);
  }
};

// Where a span of the pass over sources leaves the gradient of score_src, over heads.
template <class A>
SILD_INLINE A* source_result(const AttentionSources& args, const Span& span) {
  return span.is_piece() ? piece_heads<A>(args.problem, span.piece, kPieceTop)
                         : static_cast<A*>(args.grad_src) + span.row * args.problem.heads;
}

// Adds up one head's partial sums, each scaled from its piece's top to the hub's.
template <class A, class Team>
struct Rescaled {
  const AttentionProblem& p;
  const Hub& hub;
  const Team& team;
  int64_t head;
  A top = kLowest<A>;

  SILD_INLINE Rescaled(const AttentionProblem& p, const Hub& hub, const Team& team, int64_t head)
      : p(p), hub(hub), team(team), head(head) {
    for (int64_t piece = hub.first + team.rank; piece < hub.last; piece += team.size) {
      const A own = piece_heads<A>(p, piece, kPieceTop)[head];
      top = own > top ? own : top;
    }
    top = team.max(top);
  }

  SILD_INLINE A at(int64_t offset) const {
    return hub.sum(team, [&](int64_t piece) {
      const A own = piece_heads<A>(p, piece, kPieceTop)[head];
      return std::exp(own - top) * piece_channels<A>(p, piece)[offset];
    });
  }

  SILD_INLINE A of(Partial which) const { return at(p.heads * (p.channels + which) + head); }
};

template <class T>
struct MergeAttention {  // over heads * channels items
  Attention args;

  template <class Team>
  SILD_INLINE void operator()(const Hub& hub, int64_t feature, const Team& team) const {
    using A = Acc<T>;
    const AttentionProblem& p = args.problem;
    const Rescaled<A, Team> sums(p, hub, team, feature / p.channels);
    const A value = sums.at(feature) * inverse<A>(sums.of(kWeightUp));
    if (team.rank == 0)
      static_cast<T*>(args.out)[hub.row * p.heads * p.channels + feature] = T(value);
  }
};

template <class T>
struct MergeTargets {  // over heads items
  using A = Acc<T>;
  AttentionTargets args;

  template <class Team>
  SILD_INLINE void operator()(const Hub& hub, int64_t head, const Team& team) const {
    const AttentionProblem& p = args.problem;
    const Rescaled<A, Team> sums(p, hub, team, head);
    const TargetSums<A, A> total{sums.of(kWeightUp), sums.of(kWeightDown), sums.of(kDotUp),
                                 sums.of(kDotDown)};
    if (team.rank != 0) return;
    const A score = p.score_dst.at<A>(hub.row / p.block_rows, hub.row % p.block_rows)[head];
    const Span whole{int32_t(hub.row), 0, 0, -1};
    total.leave(args, whole, score, sums.top, Scoring<A, false>(p).bend,
                [&](A* to, A value) { to[head] = value; });
  }
};

template <class T>
struct MergeSources {  // over heads * (channels + 1) items
  AttentionSources args;

  template <class Team>
  SILD_INLINE void operator()(const Hub& hub, int64_t item, const Team& team) const {
    using A = Acc<T>;
    const AttentionProblem& p = args.problem;
    const int64_t width = p.heads * p.channels;
    const A total = hub.sum(team, [&](int64_t piece) { return piece_channels<A>(p, piece)[item]; });
    if (team.rank != 0) return;
    if (item < width) {
      static_cast<T*>(args.grad_x)[hub.row * width + item] = T(total);
    } else {
      static_cast<A*>(args.grad_src)[hub.row * p.heads + item - width] = total;
    }
  }
};

}  // namespace sild
