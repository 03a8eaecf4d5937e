// Attention, forward and backward.
//
// A thread owns a stretch of rows. Lanes are features, and each lane works out its own head's
// weight, so one exponential serves all the narrow heads that share a vector. Sparse rows are
// bound by memory, dense ones by that exponential.
#include "attention.h"

#include "cpu/functions.h"
#include "cpu/spans.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int kWidestStrip = kRegisters / 8;  // The backward passes hold two strips and a third.

// The heads that one pass over the edges serves: several narrow ones, or a single one.
template <class A, bool kSingle>
struct Heads {
  using V = Vec<A>;
  int64_t first, channels;
  First<A> count;
  Index<A> head_of_lane{}, channel_of_lane{}, lane_of_head{};
  Vec<A, uint32_t> number;  // of each lane's head

  Heads(int64_t first, int size, int64_t channels) : first(first), channels(channels), count(size) {
    for (int lane = 0; !kSingle && lane < kLanes<A>; ++lane) {
      head_of_lane[lane] = std::min<int>(lane / channels, size - 1);
      channel_of_lane[lane] = lane % channels;
      lane_of_head[lane] = lane * channels % kLanes<A>;
    }
    number = __builtin_convertvector(head_of_lane, Vec<A, uint32_t>) + uint32_t(first);
  }

  SILD_INLINE int64_t offset() const { return first * channels; }
  SILD_INLINE int64_t width() const { return count.count * channels; }

  // From an array with one value for each head, to the lanes of that head.
  SILD_INLINE V get(const A* from) const {
    if constexpr (kSingle) return splat(from[first]);
    return permute(load(from + first, count), head_of_lane);
  }

  // And back, from each head's first lane.
  SILD_INLINE void put(A* to, V value) const {
    if constexpr (kSingle) {
      to[first] = value[0];
    } else {
      store(to + first, permute(value, lane_of_head), count);
    }
  }

  // Each head's sum, in its first lane.
  SILD_INLINE V sum(V value) const {
    if constexpr (kSingle) return sum_lanes<A>(value);
    for (int step = 1; step < channels; step *= 2) {
      const V next = permute(value, (lane_numbers<A>() + step) & (kLanes<A> - 1));
      value += channel_of_lane + step < Int<A>(channels) ? next : V{};
    }
    return value;
  }

  SILD_INLINE V drop(const Dropout& dropout, uint32_t edge, V weight) const {
    if (!dropout.active) return weight;
    const auto keep = __builtin_convertvector(dropout.keeps(edge, number), Index<A>);
    return keep ? weight * A(dropout.scale) : V{};
  }

  template <class Body>
  SILD_INLINE void strips(Body body) const {
    if constexpr (kSingle) {
      for_strips<A, kWidestStrip>(channels, [&](auto size, int64_t at, auto last) SILD_LAMBDA {
        body(Strip<A, decltype(size)::value>{}, offset() + at, last);
      });
    } else {
      body(Strip<A, 1>{}, offset(), First<A>(int(width())));
    }
  }
};

// The largest leaky(z) among a span's edges. This first look at them also prefetches.
template <class T, class H>
SILD_INLINE Vec<Acc<T>> find_top(const AttentionProblem& p, const H& heads, const Span& span,
                                 int64_t block, Vec<Acc<T>> own) {
  using A = Acc<T>;
  Vec<A> top = splat(kLowest<A>);
  for (int64_t e = span.begin; e < span.end; ++e) {
    const int64_t ahead = column_ahead(p.csr, e);
    prefetch(p.x.at<T>(block, ahead) + heads.offset(), heads.width());
    __builtin_prefetch(p.score_src.at<A>(block, ahead));
    top = max(heads.get(p.score_src.at<A>(block, p.csr.col[e])), top);
  }
  return leaky<A>(top + own);
}

template <class T, class H>
SILD_INLINE void attend(const Attention& args, const H& heads, const Dropout& dropout,
                        const Span& span, int64_t block) {
  using A = Acc<T>;
  const AttentionProblem& p = args.problem;
  const Vec<A> own = heads.get(p.score_dst.at<A>(block, span.row - block * p.block_rows));
  const Vec<A> top = find_top<T>(p, heads, span, block, own);
  heads.strips([&](auto sum, int64_t offset, const First<A>& last) SILD_LAMBDA {
    Vec<A> total{};
    for (int64_t e = span.begin; e < span.end; ++e) {
      const int64_t u = p.csr.col[e];
      const Vec<A> weight = exp<A>(leaky<A>(heads.get(p.score_src.at<A>(block, u)) + own) - top);
      total += weight;
      sum.add(heads.drop(dropout, e, weight), sum.read(p.x.at<T>(block, u) + offset, last));
    }
    if (span.is_piece()) {
      sum.write(piece_channels<A>(p, span.piece) + offset, last);
      heads.put(piece_heads<A>(p, span.piece, kPieceTop), top);
      heads.put(piece_heads<A>(p, span.piece, kWeightUp), total);
    } else {
      sum.scale(inverse<A>(total));
      sum.write(static_cast<T*>(args.out) + span.row * p.heads * p.channels + offset, last);
    }
  });
}

template <class T, class H>
SILD_INLINE void attend(const AttentionTargets& args, const H& heads, const Dropout& dropout,
                        const Span& span, int64_t block) {
  using A = Acc<T>;
  using V = Vec<A>;
  const AttentionProblem& p = args.problem;
  const int64_t v = span.row - block * p.block_rows;
  const V own = heads.get(p.score_dst.at<A>(block, v));
  const V top = find_top<T>(p, heads, span, block, own);
  TargetSums<A, V> sums{};
  heads.strips([&](auto strip, int64_t offset, const First<A>& last) SILD_LAMBDA {
    const auto grad = strip.read(args.grad.at<T>(block, v) + offset, last);
    sums.weight_up = sums.weight_down = V{};
    for (int64_t e = span.begin; e < span.end; ++e) {
      const int64_t u = p.csr.col[e];
      const V z = heads.get(p.score_src.at<A>(block, u)) + own, weight = exp<A>(leaky<A>(z) - top);
      const V dot = grad.dot(strip.read(p.x.at<T>(block, u) + offset, last));
      sums.add(z, weight, heads.drop(dropout, e, weight) * dot);
    }
  });
  sums.dot_up = heads.sum(sums.dot_up), sums.dot_down = heads.sum(sums.dot_down);
  sums.leave(args, span, own, top, [&](A* to, V value) SILD_LAMBDA { heads.put(to, value); });
}

template <class T, class H>
SILD_INLINE void attend(const AttentionSources& args, const H& heads, const Dropout& dropout,
                        const Span& span, int64_t block) {
  using A = Acc<T>;
  using V = Vec<A>;
  const AttentionProblem& p = args.problem;
  const int64_t u = span.row - block * p.block_rows, stats_size = kStats * p.heads;
  const A* block_stats = static_cast<const A*>(args.stats) + block * p.block_rows * stats_size;
  const V own = heads.get(p.score_src.at<A>(block, u));
  V pull{}, push{};
  heads.strips([&](auto sum, int64_t offset, const First<A>& last) SILD_LAMBDA {
    const auto x = sum.read(p.x.at<T>(block, u) + offset, last);
    push = V{};
    for (int64_t e = span.begin; e < span.end; ++e) {
      const int64_t v = p.csr.col[e], ahead = column_ahead(p.csr, e);
      prefetch(args.grad.at<T>(block, ahead) + offset, sizeof sum / sizeof(A));
      __builtin_prefetch(block_stats + ahead * stats_size);
      auto stat = [&](Stat which) SILD_LAMBDA {
        return heads.get(block_stats + v * stats_size + which * p.heads);
      };
      const V z = own + stat(kScore), weight = exp<A>(leaky<A>(z) - stat(kTop)) * stat(kInverseSum);
      const V kept = heads.drop(dropout, dropout.active ? args.position[e] : 0, weight);
      const auto grad = sum.read(args.grad.at<T>(block, v) + offset, last);
      sum.add(kept, grad);
      pull += sloped<A>(z, kept) * x.dot(grad);
      push += sloped<A>(z, weight) * stat(kGradDotOut);
    }
    if (span.is_piece()) {
      sum.write(piece_channels<A>(p, span.piece) + offset, last);
    } else {
      sum.write(static_cast<T*>(args.grad_x) + span.row * p.heads * p.channels + offset, last);
    }
  });
  heads.put(source_result<A>(args, span), heads.sum(pull) - push);
}

template <class T, bool kSingle, class Args>
void attend_stretch(const Args& shared, const Stretch& stretch, int64_t first, int count) {
  const Args args = shared;  // A copy, which the stores cannot alias.
  const AttentionProblem& p = args.problem;
  const Heads<Acc<T>, kSingle> heads(first, count, p.channels);
  const Dropout dropout(p);
  stretch.each(p.csr, p.block_rows, [&](const Span& span, int64_t block) SILD_LAMBDA {
    attend<T>(args, heads, dropout, span, block);
  });
}

template <class T, class Args>
void attend_all(const Args& args, int threads) {
  const AttentionProblem& p = args.problem;
  const int64_t together = std::clamp<int64_t>(kLanes<Acc<T>> / p.channels, 1, p.heads);
  for_stretches(p.csr, p.block_rows, p.heads * p.channels, threads, [&](const Stretch& stretch) {
    for (int64_t first = 0; first < p.heads; first += together) {
      const int count = int(std::min(together, p.heads - first));
      (count == 1 ? attend_stretch<T, true, Args> : attend_stretch<T, false, Args>)(args, stretch,
                                                                                    first, count);
    }
  });
}

}  // namespace

template <>
void run(const Attention& args, Dtype dtype, int threads) {
  const AttentionProblem& p = args.problem;
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    prefer_huge_pages(args.out, p.csr.num_rows * p.heads * p.channels * sizeof(T));
    attend_all<T>(args, threads);
    merge_hubs(p.csr, p.heads * p.channels, threads, MergeAttention<T>{args});
  });
}

template <>
void run(const AttentionTargets& args, Dtype dtype, int threads) {
  const AttentionProblem& p = args.problem;
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    prefer_huge_pages(args.stats, p.csr.num_rows * p.heads * kStats * sizeof(Acc<T>));
    prefer_huge_pages(args.grad_dst, p.csr.num_rows * p.heads * sizeof(Acc<T>));
    attend_all<T>(args, threads);
    merge_hubs(p.csr, p.heads, threads, MergeTargets<T>{args});
  });
}

template <>
void run(const AttentionSources& args, Dtype dtype, int threads) {
  const AttentionProblem& p = args.problem;
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    prefer_huge_pages(args.grad_x, p.csr.num_rows * p.heads * p.channels * sizeof(T));
    prefer_huge_pages(args.grad_src, p.csr.num_rows * p.heads * sizeof(Acc<T>));
    attend_all<T>(args, threads);
    merge_hubs(p.csr, p.heads * (p.channels + 1), threads, MergeSources<T>{args});
  });
}

}  // namespace sild::SILD_LEVEL
