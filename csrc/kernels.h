// The arguments of every kernel. Python has checked them and allocated every output.
//
// T is the storage type that the dtype tag names, and A its accumulator: double for double, else
// float. Arrays are contiguous unless they are `Strided`.
#pragma once

#include <cstdint>
#include <string>
#include <type_traits>

#ifdef __CUDACC__
#define SILD_INLINE __device__ __forceinline__
#else
#define SILD_INLINE inline __attribute__((always_inline))
#endif

// Lists a struct's fields for the binding, which fills them by name or in this order.
#define SILD_FIELDS(...)                             \
  static constexpr const char* names = #__VA_ARGS__; \
  template <class Visitor>                           \
  void visit(Visitor visitor) {                      \
    visitor(__VA_ARGS__);                            \
  }

namespace sild {

enum class Dtype { kFloat32, kFloat64, kFloat16, kBFloat16 };

template <class T>
using Acc = std::conditional_t<std::is_same_v<T, double>, double, float>;

// The most edges that one running sum takes. It keeps float32's worst error under 1e-5 and bounds
// the longest task, while the partial sums add under 2% to a hub's memory traffic.
constexpr int kPiece = 128;

// `_csr.Csr` describes the arrays.
struct Csr {
  const int32_t *ptr, *col, *hubs, *pieces;
  int32_t num_rows, num_edges, num_hubs, num_pieces;
  SILD_FIELDS(ptr, col, hubs, pieces, num_rows, num_edges, num_hubs, num_pieces)
};

// [blocks, rows, width] with contiguous rows. A block is a snapshot.
struct Strided {
  const void* data;
  int64_t block_stride, row_stride;
  SILD_FIELDS(data, block_stride, row_stride)

  template <class T>
  SILD_INLINE const T* at(int64_t block, int64_t row = 0) const {
    return static_cast<const T*>(data) + block * block_stride + row * row_stride;
  }
};

struct Ids {
  const void* data;
  bool wide;
  SILD_FIELDS(data, wide)

  SILD_INLINE int64_t operator[](int64_t i) const {
    return wide ? static_cast<const int64_t*>(data)[i] : static_cast<const int32_t*>(data)[i];
  }
};

struct SortEdges {
  Ids row, col;
  const void* value;
  int64_t value_bytes, num_edges, num_rows;
  void* scratch;  // num_edges * (8 + value_bytes) bytes
  int32_t *ptr, *sorted_col;
  void* sorted_value;
  SILD_FIELDS(row, col, value, value_bytes, num_edges, num_rows, scratch, ptr, sorted_col,
              sorted_value)
};

// Fills `Csr`'s `hubs` and `pieces`, and pads them to these sizes.
struct PlanHubs {
  int32_t *ptr, *hubs, *pieces;
  unsigned long long* counter;  // scratch for a GPU
  int32_t num_rows, num_hubs, num_pieces;
  SILD_FIELDS(ptr, hubs, pieces, counter, num_rows, num_hubs, num_pieces)
};

// The bits of STAMP-mag's first and last time: in memory if `ends` is given, else by value.
struct TimeRange {
  const int64_t* ends;
  int64_t low, high;
  SILD_FIELDS(ends, low, high)
};

struct StampWeights {
  const int32_t* ptr;
  int64_t num_rows;
  const int64_t* time;  // the bits of int64 or double [num_times]
  int64_t num_times;
  const int32_t* time_index;  // [E], where each edge's time is
  bool float_time;
  const int64_t* target_time;  // null for STAMP, given for STAMP-mag
  TimeRange time_range;
  int32_t* row;       // [E]
  void* weight;       // A [E]
  int64_t* distinct;  // how many times differ; only STAMP counts them
  SILD_FIELDS(ptr, num_rows, time, num_times, time_index, float_time, target_time, time_range, row,
              weight, distinct)
};

struct Vote {
  Csr csr;
  const int32_t* labels;  // of the columns
  int32_t* out;           // of the rows
  SILD_FIELDS(csr, labels, out)
};

struct Gather {
  Csr csr;
  const int32_t* order;  // each stored row's row of `out`, or null for its own; with one block
  const void* weight;    // A [E], or null for ones
  const void* bias;      // T [width], or null for zeros
  Strided x;
  int64_t source_rows, block_rows, width;  // rows of x and of out in one block
  void* out;                               // T [num_rows, width]
  void* partial;                           // A [num_pieces, width]; the CPU finds its own
  SILD_FIELDS(csr, order, weight, bias, x, source_rows, block_rows, width, out, partial)

  template <class T>
  SILD_INLINE T* out_row(int64_t row) const {
    return static_cast<T*>(out) + (order ? order[row] : row) * width;
  }
};

// The gather's sum for edges in any order. It skips those with an id out of range.
struct Scatter {
  Ids row, col;        // of one type
  const void* weight;  // A [num_edges]
  Strided x;
  int64_t num_edges, source_rows, num_rows, width;
  void* out;  // A [num_rows, width]
  SILD_FIELDS(row, col, weight, x, num_edges, source_rows, num_rows, width, out)
};

struct EdgeDot {
  Strided a, b;
  Ids a_ids, b_ids;  // of one type
  int64_t a_rows, b_rows, num_pairs, width;
  void* out;  // A [num_pairs]
  SILD_FIELDS(a, b, a_ids, b_ids, a_rows, b_rows, num_pairs, width, out)
};

struct AttentionProblem {
  Csr csr;
  Strided x, score_src, score_dst;  // T, A, A
  const void* score_edge;           // A [num_edges, heads] in the forward order, or null
  const int64_t* seed;              // null without dropout
  double dropout, slope;
  int64_t block_rows, heads, channels;
  void* partial;  // A [num_pieces, heads * (channels + 5)]
  SILD_FIELDS(csr, x, score_src, score_dst, score_edge, seed, dropout, slope, block_rows, heads,
              channels, partial)
};

struct Attention {
  AttentionProblem problem;
  void* out;  // T
  SILD_FIELDS(problem, out)
};

// The backward pass over each target's edges.
struct AttentionTargets {
  AttentionProblem problem;
  Strided grad;
  void *stats, *grad_dst;  // A [num_rows, kStats, heads] and [num_rows, heads]
  SILD_FIELDS(problem, grad, stats, grad_dst)
};

// The backward pass over each source's edges: the problem's `csr` is the transpose.
struct AttentionSources {
  AttentionProblem problem;
  Strided grad;
  const void* stats;
  const int32_t* position;  // each edge's place in the forward order, which keys its dropout
  void *grad_x, *grad_src;  // T and A
  SILD_FIELDS(problem, grad, stats, position, grad_x, grad_src)
};

// The backward pass for the edges' scores. With no `stats` it gives dropout's factors instead.
struct AttentionEdges {
  AttentionProblem problem;
  Strided grad;
  const void* stats;
  void* out;  // A [num_edges, heads]
  SILD_FIELDS(problem, grad, stats, out)
};

// Two linear maps of the same rows, which are not float64. Only the first adds terms or has a ReLU.
struct Projection {
  const void* x;        // T [rows, width]
  const float* weight;  // [first + second, width]
  int64_t rows, width, first, second, parts;
  SILD_FIELDS(x, weight, rows, width, first, second, parts)
};

struct Project {
  Projection projection;
  const float* bias;  // [first], or null
  const void* base;   // T [rows, first] in place of a bias, or null
  bool relu;
  void *out_first, *out_second;  // T
  SILD_FIELDS(projection, bias, base, relu, out_first, out_second)
};

struct ProjectBackward {
  Projection projection;
  const void *grad_first, *grad_second;  // T
  const void* rectified;                 // T, the first output if it passed a ReLU, else null
  void *grad_x, *grad_base;              // T, each null if it is not wanted
  float* partial;                        // [parts, the sizes of the weight and the bias together]
  SILD_FIELDS(projection, grad_first, grad_second, rectified, grad_x, grad_base, partial)
};

struct Signal {
  const void* h;      // T [length, nodes, width]
  const void* basis;  // A [2, K, window or length]
  int64_t length, nodes, width;
  SILD_FIELDS(h, basis, length, nodes, width)
};

struct SpectralMask {
  Signal signal;
  Strided mask;  // A [K, nodes, width or 1]
  bool per_channel;
  void* out;
  SILD_FIELDS(signal, mask, per_channel, out)
};

struct SpectralMaskGradient {
  Signal signal;
  const void* g;
  int64_t width;  // the signal's, or 1 for the sum over it
  void* out;      // A [K, nodes, width]
  SILD_FIELDS(signal, g, width, out)
};

struct LossProblem {
  const void* logits;              // T [rows] or [rows, classes]
  const void* target;              // A or int64 [rows]
  double* state;                   // [4 * samples * max(classes, 1) + 8], from forward to backward
  int64_t rows, classes, samples;  // no classes: the binary form
  SILD_FIELDS(logits, target, state, rows, classes, samples)
};

struct InvarianceLoss {
  LossProblem problem;
  const double* variant_logits;
  void* loss;  // A
  SILD_FIELDS(problem, variant_logits, loss)
};

struct InvarianceLossBackward {
  LossProblem problem;
  const void* grad_loss;  // A
  void* out;              // T, shaped as the logits
  SILD_FIELDS(problem, grad_loss, out)
};

// Each kernel is a specialisation of `run` in the namespace of the code that it is compiled to.
#define SILD_DECLARE_RUN(space, Launch) \
  namespace space {                     \
  template <class Args>                 \
  void run(const Args&, Dtype, Launch); \
  }
SILD_DECLARE_RUN(scalar, int /* threads */)
SILD_DECLARE_RUN(baseline, int)
SILD_DECLARE_RUN(avx2, int)
SILD_DECLARE_RUN(avx512, int)
SILD_DECLARE_RUN(cuda, uintptr_t /* stream */)

namespace cuda {
// Why the kernels cannot run on the current device, or an empty string.
std::string probe();
}  // namespace cuda

// Calls `body` with a value of the type that `dtype` names.
template <class Half, class BFloat, class Body>
void with_dtype(Dtype dtype, Body body) {
  switch (dtype) {
    case Dtype::kFloat32:
      return body(float{});
    case Dtype::kFloat64:
      return body(double{});
    case Dtype::kFloat16:
      return body(Half{});
    case Dtype::kBFloat16:
      return body(BFloat{});
  }
}

}  // namespace sild
