// The mask's MLP after its first matrix, on a tile, and the sums of the weight gradients.
#pragma once

#include "cpu/functions.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"
#include "filter.h"

namespace sild::SILD_LEVEL {

template <class A>
struct MaskNet {
  using V = Vec<A>;
  int64_t hidden, bins;
  const A *w1, *b1, *w2, *gate;
  A b2, sharpness;
  Vectors<A> units;             // [hidden][bins]: before the bias, then active, then their gradient
  Vectors<A> mask, complement;  // [bins]
  Vectors<A> open, shut;        // [bins]: those two before the gate
  Vectors<A> grad_mask;         // [bins]
  Vectors<A> sums;              // of the gradients of b1, w2, b2 and the gate, lane by lane

  MaskNet(const GatedMlp& mlp, int64_t bins)
      : hidden(mlp.hidden),
        bins(bins),
        w1(static_cast<const A*>(mlp.w1)),
        b1(static_cast<const A*>(mlp.b1)),
        w2(static_cast<const A*>(mlp.w2)),
        gate(static_cast<const A*>(mlp.gate)),
        b2(*static_cast<const A*>(mlp.b2)),
        sharpness(1 / mlp.tau),
        units(hidden * bins),
        mask(bins),
        complement(bins),
        open(bins),
        shut(bins),
        grad_mask(bins),
        sums(2 * hidden + 1 + (gate ? bins : 0)) {}

  Matrix<V> by_unit() { return {units.data(), bins, 1}; }

  // From `units` to `mask` and `complement`.
  void forward() {
    for (int64_t k = 0; k < bins; k += kBlockCols) {
      with_constant<kBlockCols>(bins - k, [&](auto count) SILD_LAMBDA {
        constexpr int kCount = decltype(count)::value;
        V logit[kCount] = {};
        V* unit = units.data() + k;
        for (int64_t j = 0, step = bins, end = hidden; j < end; ++j, unit += step) {
          const A bias = b1[j], weight = w2[j];
          unroll<kCount>([&](auto i) SILD_LAMBDA {
            unit[i] = max(V{}, unit[i] + bias);
            logit[i] += weight * unit[i];
          });
        }
        unroll<kCount>([&](auto i) SILD_LAMBDA {
          V yes, no;
          sigmoids<A>((logit[i] + b2) * sharpness, yes, no);
          const A factor = gate ? gate[k + i] : 1;
          open[k + i] = yes, shut[k + i] = no;
          mask[k + i] = factor * yes, complement[k + i] = factor * no + (1 - factor);
        });
      });
    }
  }

  // From `grad_mask` to the gradient of `units`.
  void backward() {
    V* __restrict grad = grad_mask.data();
    for (int64_t k = 0; k < bins; ++k) {
      if (gate) sums[2 * hidden + 1 + k] += grad[k] * open[k];
      grad[k] *= mask[k] * shut[k] * sharpness;
      sums[2 * hidden] += grad[k];
    }
    for (int64_t j = 0, count = bins; j < hidden; ++j) {
      V* __restrict unit = units.data() + j * count;
      const A weight = w2[j];
      V grad_bias{}, grad_weight{};
      for (int64_t k = 0; k < count; ++k) {
        grad_weight += grad[k] * unit[k];
        unit[k] = unit[k] > 0 ? grad[k] * weight : V{};
        grad_bias += unit[k];
      }
      sums[j] += grad_bias, sums[hidden + j] += grad_weight;
    }
  }

  // Moves the sums to `out`, and starts them again.
  void flush(A* out) {
    for (V& sum : sums) *out++ = sum_lanes<A>(std::exchange(sum, V{}))[0];
  }
};

// The sum of left[row][step] * right[step][col] over steps and nodes: the gradient of w1.
// `right` is turned back so that its lanes are columns, which makes this one more `multiply`.
template <class A>
struct OuterSum {
  using V = Vec<A>;
  int64_t rows, steps, cols, vectors;
  Vectors<A> turned, sums;

  OuterSum(int64_t rows, int64_t steps, int64_t cols)
      : rows(rows),
        steps(steps),
        cols(cols),
        vectors(ceil_div(cols, kLanes<A>)),
        turned(steps * kLanes<A> * vectors),
        sums(rows * vectors) {}

  // The steps of each row of `left` are contiguous.
  void add(const V* left, int64_t left_stride, const V* right) {
    for (int64_t step = 0; step < steps; ++step) {
      A* to = reinterpret_cast<A*>(turned.data() + step * kLanes<A> * vectors);
      store_tile(to, right + step * cols, kLanes<A>, cols, vectors * kLanes<A>);
    }
    const Matrix<const A> scalars{reinterpret_cast<const A*>(left), left_stride * kLanes<A>, 1};
    multiply_large<A>({sums.data(), vectors, 1}, scalars, {turned.data(), vectors, 1}, rows,
                      steps * kLanes<A>, vectors, true);
  }

  // Calls `put(row, its sums)`, and starts the sums again.
  template <class Put>
  void flush(Put put) {
    for (int64_t row = 0; row < rows; ++row) {
      put(row, reinterpret_cast<const A*>(sums.data() + row * vectors));
    }
    std::fill(sums.begin(), sums.end(), V{});
  }
};

}  // namespace sild::SILD_LEVEL
