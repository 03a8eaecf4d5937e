// The arguments of the spectral filter's kernels, in the terms of `kernels.h`.
#pragma once

#include "kernels.h"

namespace sild {

struct GatedMlp {
  const void *w1, *b1, *w2, *b2;  // A
  const void* gate;               // A [K], or null
  int64_t hidden;
  double tau;
  SILD_FIELDS(w1, b1, w2, b2, gate, hidden, tau)
};

struct DenseFilter {
  Signal signal;
  GatedMlp mlp;
  int64_t window;  // 0 for the whole sequence
  bool split;      // the outputs are A [K, nodes, width, 2], not T [length, nodes, width]
  void *out_inv, *out_var;
  SILD_FIELDS(signal, mlp, window, split, out_inv, out_var)
};

struct DenseFilterBackward {
  Signal signal;
  GatedMlp mlp;
  int64_t window;
  bool split;
  const void *grad_inv, *grad_var;  // one may be null
  void* grad_h;
  void* partial;  // A [parts, the sizes of w1, b1, w2, b2 and the gate together]
  int64_t parts;
  SILD_FIELDS(signal, mlp, window, split, grad_inv, grad_var, grad_h, partial, parts)
};

// The signal's `h` is a table [rows, width], and each of its `nodes` is a window of `length` rows.
struct IndexedFilter {
  Signal signal;
  GatedMlp mlp;
  Ids index;  // [length, nodes]; a negative one reads zeros, and one past the rows NaN
  int64_t rows;
  void *out_inv, *out_var;  // T [nodes, width]
  SILD_FIELDS(signal, mlp, index, rows, out_inv, out_var)
};

struct IndexedFilterBackward {
  Signal signal;
  GatedMlp mlp;
  Ids index;
  int64_t rows;
  const void *grad_inv, *grad_var;  // one may be null
  void* grad_h;                     // A [length, nodes, width], zero where the index names no row
  void* partial;
  int64_t parts;
  SILD_FIELDS(signal, mlp, index, rows, grad_inv, grad_var, grad_h, partial, parts)
};

}  // namespace sild
