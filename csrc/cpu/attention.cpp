// Attention, forward and backward.
//
// A thread owns a stretch of rows. An edge's weights are one vector whose lanes are heads, and
// they are spread from there over the vectors of its features. Sparse rows are bound by memory,
// dense ones by the exponential.
#include "attention.h"

#include "cpu/functions.h"
#include "cpu/short_rows.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int kWidestStrip = kRegisters / 8;  // The backward passes hold three strips.
template <class A>
constexpr int64_t kStripWidth = kWidestStrip * kLanes<A>;

// The heads that one pass over the edges serves. One head, of any width: its weight fills a vector.
template <class A, int kCount>
struct OneHead {
  using V = Vec<A>;
  static constexpr int kSums = 1;  // vectors that a dot product is summed in
  int64_t first, width;
  First<A> last{int((width - 1) % kLanes<A> + 1)};
  Vec<A, uint32_t> number = Vec<A, uint32_t>{} + uint32_t(first);

  OneHead(int64_t first, int, int64_t channels) : first(first), width(channels) {}

  // From and to an array with one value for each head.
  SILD_INLINE V get(const A* from) const { return splat(from[first]); }
  SILD_INLINE void put(A* to, V value) const { to[first] = value[0]; }
  // From a value for each head to the features in vector i, and from their products back.
  SILD_INLINE V spread(V value, int) const { return value; }
  SILD_INLINE V collect(const V* sums) const { return sum_lanes<A>(*sums); }

  // Calls `body(a strip of zeros, its first feature, its layout)` for each strip.
  template <bool kOneStrip, class Body>
  SILD_INLINE void strips(Body body) const {
    const int64_t rest = kOneStrip ? 0 : (width - 1) / kStripWidth<A> * kStripWidth<A>;
    const First<A> full(kLanes<A>);
    for (int64_t at = 0; at < rest; at += kStripWidth<A>) {
      body(Strip<A, kWidestStrip>{}, first * width + at, Layout<A>{kLanes<A>, full, full});
    }
    body(Strip<A, kCount>{}, first * width + rest, Layout<A>{kLanes<A>, full, last});
  }
};

// Or several heads, each within one of kCount vectors.
template <class A, int kCount>
struct ManyHeads {
  using V = Vec<A>;
  static constexpr int kSums = kCount;
  int64_t first, channels, width, together;
  First<A> count;
  Layout<A> layout;
  Index<A> head_of_lane[kCount], channel_of_lane, lane_of_head, vector_of_head;
  Vec<A, uint32_t> number;

  ManyHeads(int64_t first, int size, int64_t channels)
      : first(first),
        channels(channels),
        width(size * channels),
        together(kLanes<A> / channels),
        count(size) {
    const int step = int(together * channels);
    layout = {step, First<A>(step), First<A>(int(width) - (kCount - 1) * step)};
    for (int lane = 0; lane < kLanes<A>; ++lane) {
      for (int i = 0; i < kCount; ++i) {
        head_of_lane[i][lane] = std::min<int>(i * together + lane / channels, size - 1);
      }
      channel_of_lane[lane] = lane % channels;
      lane_of_head[lane] = lane % together * channels, vector_of_head[lane] = lane / together;
      number[lane] = uint32_t(first + lane);
    }
  }

  SILD_INLINE V get(const A* from) const { return load_few(from + first, count); }
  SILD_INLINE void put(A* to, V value) const { store_few(to + first, value, count); }
  SILD_INLINE V spread(V value, int i) const { return permute(value, head_of_lane[i]); }

  SILD_INLINE V collect(const V* sums) const {
    V result{};
    unroll<kCount>([&](auto i) SILD_LAMBDA {
      V value = sums[i];
      for (int step = 1; step < channels; step *= 2) {
        const V next = permute(value, (lane_numbers<A>() + step) & (kLanes<A> - 1));
        value += channel_of_lane + step < Int<A>(channels) ? next : V{};
      }
      result = vector_of_head == int(i) ? permute(value, lane_of_head) : result;
    });
    return result;
  }

  template <bool, class Body>
  SILD_INLINE void strips(Body body) const {
    body(Strip<A, kCount>{}, first * channels, layout);
  }
};

// What a pass may assume. Each assumption leaves fewer values live in its loops.
enum class Form {
  kAny,
  kUsual,  // the usual scores
  kPlain,  // those, one strip and no dropout
};

// One pass over a stretch.
template <class T, class Heads, Form kForm>
struct Pass {
  using A = Acc<T>;
  using V = Vec<A>;
  static constexpr bool kPlain = kForm == Form::kPlain;
  const AttentionProblem p;
  const Heads heads;
  const Dropout dropout{p};
  const Scoring<A, kForm != Form::kAny> scoring{p};
  const int64_t distance = edges_ahead(heads.width * sizeof(T), p.csr.num_rows);
  const bool aligned = is_aligned<T>(p.x, heads.first* p.channels);

  template <class Body>
  SILD_INLINE void strips(Body body) const {
    heads.template strips<kPlain>(body);
  }

  SILD_INLINE V drop(uint32_t edge, V weight) const {
    if (kPlain || !dropout.active) return weight;
    const auto keep = __builtin_convertvector(dropout.keeps(edge, heads.number), Index<A>);
    return keep ? weight * A(dropout.scale) : V{};
  }

  // A source's score, and that of its edge in the forward order.
  SILD_INLINE V with_edge(V score, int64_t edge) const {
    return scoring.has_edges() ? score + heads.get(scoring.of_edges + edge * p.heads) : score;
  }

  SILD_INLINE V source_score(const A* scores, int64_t edge) const {
    return with_edge(heads.get(scores + p.csr.col[edge] * p.score_src.row_stride), edge);
  }

  // The weight of an edge, from its z and its target's statistics.
  template <class Stats>
  SILD_INLINE V weight_of(V z, Stats stat) const {
    const V scale = stat(kInverseSum);
    return scale <= 0 ? -scale : exp<A>(scoring.leaky(z) - stat(kTop)) * scale;
  }

  template <int kCount>
  SILD_INLINE void add(Strip<A, kCount>& sum, V weight, const Strip<A, kCount>& row) const {
    unroll<kCount>([&](auto i) SILD_LAMBDA { sum[i] += heads.spread(weight, i) * row[i]; });
  }

  template <int kCount>
  SILD_INLINE void add_products(V* sums, const Strip<A, kCount>& a,
                                const Strip<A, kCount>& b) const {
    unroll<kCount>([&](auto i) SILD_LAMBDA { sums[i % Heads::kSums] += a[i] * b[i]; });
  }

  // Calls `use(edge, z, weight, source's strip)` for a target's edges.
  template <class S, class Use>
  SILD_INLINE void for_sources(const Span& span, int64_t block, V own, V top, int64_t feature,
                               const Layout<A>& layout, Use use) const {
    const T* x = p.x.at<T>(block) + feature;
    const A* scores = p.score_src.at<A>(block);
    const int32_t* ahead = columns_ahead(p.csr, span, distance);
    for (int64_t e = span.begin; e < span.end; ++e) {
      S::prefetch(x + ahead[e] * p.x.row_stride, layout.last, aligned);
      __builtin_prefetch(scores + ahead[e] * p.score_src.row_stride);
      const int64_t u = p.csr.col[e];
      const V z = source_score(scores, e) + own;
      use(e, z, exp<A>(scoring.leaky(z) - top), S::read(x + u * p.x.row_stride, layout));
    }
  }

  // The largest leaky(z) among a target's edges.
  SILD_INLINE V find_top(const Span& span, int64_t block, V own) const {
    const A* scores = p.score_src.at<A>(block);
    V top = splat(kLowest<A>);
    for (int64_t e = span.begin; e < span.end; ++e) top = max(source_score(scores, e), top);
    return scoring.leaky(top + own);
  }

  // A target's only edge weighs 1 whatever its scores are, so they get no gradient from it. With
  // self loops, most rows of a sparse snapshot are such.
  static SILD_INLINE bool is_lone(const Span& span) {
    return span.end - span.begin == 1 && !span.is_piece();
  }

  SILD_INLINE void prefetch_strips(const T* row) const {
    strips([&](auto strip, int64_t feature, const Layout<A>& layout)
               SILD_LAMBDA { strip.prefetch(row + feature, layout.last, aligned); });
  }

  // That weight, or what the softmax gives for a score that is not finite: 0 or NaN.
  SILD_INLINE V lone_weight(const Span& span, int64_t block, V own) const {
    const int64_t ahead = columns_ahead(p.csr, span, distance)[span.begin];
    __builtin_prefetch(p.score_src.at<A>(block, ahead));
    prefetch_strips(p.x.at<T>(block, ahead));
    const V score = source_score(p.score_src.at<A>(block), span.begin);
    return max(V{}, (score + own) - (max(score, splat(kLowest<A>)) + own) + 1);
  }

  SILD_INLINE void operator()(const Attention& args, const Span& span, int64_t block) const {
    const V own = heads.get(p.score_dst.at<A>(block, span.row - block * p.block_rows));
    if (is_lone(span)) {
      const V weight = drop(span.begin, lone_weight(span, block, own));
      return strips([&](auto row, int64_t feature, const Layout<A>& layout) SILD_LAMBDA {
        add(row, weight, row.read(p.x.at<T>(block, p.csr.col[span.begin]) + feature, layout));
        row.write(static_cast<T*>(args.out) + span.row * p.heads * p.channels + feature, layout);
      });
    }
    const V top = find_top(span, block, own);
    strips([&](auto sum, int64_t feature, const Layout<A>& layout) SILD_LAMBDA {
      V total{};
      for_sources<decltype(sum)>(span, block, own, top, feature, layout,
                                 [&](int64_t e, V, V weight, const auto& x) SILD_LAMBDA {
                                   total += weight;
                                   add(sum, drop(e, weight), x);
                                 });
      if (span.is_piece()) {
        sum.write(piece_channels<A>(p, span.piece) + feature, layout);
        heads.put(piece_heads<A>(p, span.piece, kPieceTop), top);
        heads.put(piece_heads<A>(p, span.piece, kWeightUp), total);
      } else {
        decltype(sum) out;
        add(out, inverse<A>(total), sum);
        out.write(static_cast<T*>(args.out) + span.row * p.heads * p.channels + feature, layout);
      }
    });
  }

  SILD_INLINE void operator()(const AttentionTargets& args, const Span& span, int64_t block) const {
    const int64_t v = span.row - block * p.block_rows;
    const V own = heads.get(p.score_dst.at<A>(block, v));
    if (is_lone(span)) {  // A negative inverse sum marks it for the other passes.
      const V weight = lone_weight(span, block, own);
      prefetch_strips(args.grad.at<T>(block, v + distance));
      A* stats = static_cast<A*>(args.stats) + span.row * p.heads * kStats;
      for (Stat unused : {kScore, kTop, kGradDotOut}) heads.put(stats + unused * p.heads, V{});
      heads.put(stats + kInverseSum * p.heads, -weight);
      return heads.put(static_cast<A*>(args.grad_dst) + span.row * p.heads, weight - weight);
    }
    const V top = find_top(span, block, own);
    TargetSums<A, V> sums{};
    V dots_up[Heads::kSums] = {}, dots_down[Heads::kSums] = {};
    strips([&](auto up, int64_t feature, const Layout<A>& layout) SILD_LAMBDA {
      auto down = up;
      sums.weight_up = sums.weight_down = V{};
      for_sources<decltype(up)>(span, block, own, top, feature, layout,
                                [&](int64_t e, V z, V weight, const auto& x) SILD_LAMBDA {
                                  const V kept = drop(e, weight);
                                  sums.add(z, weight, V{});
                                  add(up, z > 0 ? kept : V{}, x);
                                  add(down, z > 0 ? V{} : kept, x);
                                });
      up.prefetch(args.grad.at<T>(block, v + distance) + feature, layout.last, true);
      const auto grad = up.read(args.grad.at<T>(block, v) + feature, layout);
      add_products(dots_up, up, grad);
      add_products(dots_down, down, grad);
    });
    sums.dot_up = heads.collect(dots_up), sums.dot_down = heads.collect(dots_down);
    sums.leave(args, span, own, top, scoring.bend,
               [&](A* to, V value) SILD_LAMBDA { heads.put(to, value); });
  }

  SILD_INLINE void operator()(const AttentionSources& args, const Span& span, int64_t block) const {
    const int64_t u = span.row - block * p.block_rows, stats_size = kStats * p.heads;
    const A* stats = static_cast<const A*>(args.stats) + block * p.block_rows * stats_size;
    const int32_t* ahead = columns_ahead(p.csr, span, distance);
    const V own = heads.get(p.score_src.at<A>(block, u));
    V pulls[Heads::kSums] = {}, push{};
    strips([&](auto sum, int64_t feature, const Layout<A>& layout) SILD_LAMBDA {
      const T* grads = args.grad.at<T>(block) + feature;
      auto pull = sum;
      push = V{};
      for (int64_t e = span.begin; e < span.end; ++e) {
        sum.prefetch(grads + ahead[e] * args.grad.row_stride, layout.last, aligned);
        const A* coming = stats + ahead[e] * stats_size + heads.first;
        __builtin_prefetch(coming);
        __builtin_prefetch(coming + kGradDotOut * p.heads);
        const int64_t v = p.csr.col[e];
        auto stat = [&](Stat which)
                        SILD_LAMBDA { return heads.get(stats + v * stats_size + which * p.heads); };
        const bool needs_place = !kPlain && (dropout.active || scoring.has_edges());
        const int32_t place = needs_place ? args.position[e] : 0;
        const V z = with_edge(own, place) + stat(kScore);
        const V scale = stat(kInverseSum);
        const V weight = weight_of(z, stat), kept = drop(place, weight);
        const auto grad = sum.read(grads + v * args.grad.row_stride, layout);
        add(sum, kept, grad);
        add(pull, scale <= 0 ? V{} : scoring.sloped(z, kept), grad);
        push += scoring.sloped(z, weight) * stat(kGradDotOut);
      }
      sum.prefetch(p.x.at<T>(block, u + distance) + feature, layout.last, true);
      add_products(pulls, pull, sum.read(p.x.at<T>(block, u) + feature, layout));
      if (span.is_piece()) {
        sum.write(piece_channels<A>(p, span.piece) + feature, layout);
      } else {
        sum.write(static_cast<T*>(args.grad_x) + span.row * p.heads * p.channels + feature, layout);
      }
    });
    heads.put(source_result<A>(args, span), heads.collect(pulls) - push);
  }

  SILD_INLINE void operator()(const AttentionEdges& args, const Span& span, int64_t block) const {
    A* out = static_cast<A*>(args.out);
    if (!args.stats) {
      for (int64_t e = span.begin; e < span.end; ++e) {
        heads.put(out + e * p.heads, drop(e, splat<A>(1)));
      }
      return;
    }
    const A* target = static_cast<const A*>(args.stats) + span.row * p.heads * kStats;
    auto stat = [&](Stat which) SILD_LAMBDA { return heads.get(target + which * p.heads); };
    const T* grad = args.grad.at<T>(block, span.row - block * p.block_rows);
    const int32_t* ahead = columns_ahead(p.csr, span, distance);
    for (int64_t e = span.begin; e < span.end; ++e) {
      prefetch_strips(p.x.at<T>(block, ahead[e]));
      const T* x = p.x.at<T>(block, p.csr.col[e]);
      V dots[Heads::kSums] = {};
      strips([&](auto strip, int64_t feature, const Layout<A>& layout) SILD_LAMBDA {
        add_products(dots, strip.read(grad + feature, layout), strip.read(x + feature, layout));
      });
      const V z = source_score(p.score_src.at<A>(block), e) + stat(kScore);
      const V weight = weight_of(z, stat);
      const V change = drop(e, heads.collect(dots)) - stat(kGradDotOut);
      heads.put(out + e * p.heads,
                scoring.sloped(z, is_lone(span) ? weight - weight : weight * change));
    }
  }
};

template <class P, class Args>
__attribute__((noinline)) void attend_stretch(const Args& shared, const Stretch& stretch,
                                              int64_t first, int count) {
  const Args args = shared;  // A copy, which the stores cannot alias.
  const AttentionProblem& p = args.problem;
  const P pass{p, {first, count, p.channels}};
  each_lone_first(p.csr, p.block_rows, stretch,
                  [&](const Span& span, int64_t block) SILD_LAMBDA { pass(args, span, block); });
}

template <class T, class Heads, class Args>
void attend_heads(const Args& args, const Stretch& stretch, int64_t first, int count) {
  const AttentionProblem& p = args.problem;
  if constexpr (!std::is_same_v<Args, AttentionEdges>) {
    if constexpr (std::is_same_v<T, float>) {
      if (has_usual_scores(p) && !p.seed && p.channels <= kStripWidth<T>) {
        return attend_stretch<Pass<T, Heads, Form::kPlain>>(args, stretch, first, count);
      }
    }
    if (has_usual_scores(p)) {
      return attend_stretch<Pass<T, Heads, Form::kUsual>>(args, stretch, first, count);
    }
  }
  attend_stretch<Pass<T, Heads, Form::kAny>>(args, stretch, first, count);
}

template <class T, class Args>
void attend_all(const Args& args, int threads) {
  using A = Acc<T>;
  const AttentionProblem& p = args.problem;
  const int64_t in_vector = kLanes<A> / p.channels;
  const int64_t in_pass = std::clamp<int64_t>(in_vector * kWidestStrip, 1, kLanes<A>);
  const int64_t last_strip = (p.channels - 1) % kStripWidth<A> / kLanes<A> + 1;
  for_stretches(p.csr, p.block_rows, p.heads * p.channels, threads, [&](const Stretch& stretch) {
    for (int64_t first = 0; first < p.heads; first += in_pass) {
      const int count = int(std::min(in_pass, p.heads - first));
      const int64_t vectors = count == 1 ? last_strip : ceil_div(count, in_vector);
      with_constant<kWidestStrip>(vectors, [&](auto size) {
        constexpr int kCount = decltype(size)::value;
        (count == 1 ? attend_heads<T, OneHead<A, kCount>, Args>
                    : attend_heads<T, ManyHeads<A, kCount>, Args>)(args, stretch, first, count);
      });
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

template <>
void run(const AttentionEdges& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) { attend_all<decltype(type)>(args, threads); });
}

}  // namespace sild::SILD_LEVEL
