// Tiles whose lanes are rows (nodes, or predictions) and whose vectors are their columns.
//
// In this layout no step of the filter or the loss adds across lanes, any width fills the vectors,
// and every linear map is one small matrix of scalars times a matrix of vectors.
#pragma once

#include <vector>

#include "cpu/lookahead.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace sild::SILD_LEVEL {

template <class A>
using Vectors = std::vector<Vec<A>>;

template <class E>
struct Matrix {
  E* data;
  int64_t row_stride, col_stride;

  SILD_INLINE E& operator()(int64_t row, int64_t col) const {
    return data[row * row_stride + col * col_stride];
  }
  SILD_INLINE Matrix from(int64_t row, int64_t col) const {
    return {&(*this)(row, col), row_stride, col_stride};
  }
  SILD_INLINE Matrix transposed() const { return {data, col_stride, row_stride}; }
};

// Exchanges the off-diagonal kStep x kStep blocks that two rows share.
template <int kStep, class V, int... kLane>
SILD_INLINE void exchange(V& a, V& b, std::integer_sequence<int, kLane...>) {
  constexpr int kCount = sizeof...(kLane);
#ifdef __clang__
#define SILD_SHUFFLE(...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SILD_SHUFFLE(...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif
  const V low = SILD_SHUFFLE((kLane & kStep ? kCount + kLane - kStep : kLane)...);
  b = SILD_SHUFFLE((kLane & kStep ? kCount + kLane : kLane + kStep)...);
  a = low;
#undef SILD_SHUFFLE
}

template <class A, int kStep = 1>
SILD_INLINE void transpose(Vec<A>* block) {
  unroll<kLanes<A>>([&](auto row) SILD_LAMBDA {
    if constexpr (!(row & kStep)) {
      exchange<kStep>(block[row], block[row + kStep], std::make_integer_sequence<int, kLanes<A>>{});
    }
  });
  if constexpr (2 * kStep < kLanes<A>) transpose<A, 2 * kStep>(block);
}

// Fills tile[0, width) from `rows` rows, whose pieces `read(row, column, first)` supplies.
template <class A, class Read>
SILD_INLINE void read_tile(Vec<A>* tile, int rows, int64_t width, Read read) {
  for (int64_t col = 0; col < width; col += kLanes<A>) {
    const First<A> first(int(std::min<int64_t>(width - col, kLanes<A>)));
    Vec<A> block[kLanes<A>];
    unroll<kLanes<A>>([&](auto row) SILD_LAMBDA {
      block[row] = row < rows ? read(int64_t(row), col, first) : Vec<A>{};
    });
    transpose<A>(block);
    unroll<kLanes<A>>([&](auto i) SILD_LAMBDA {
      if (i < first.count) tile[col + i] = block[i];
    });
  }
}

// The reverse: `write(row, column, value, first)` takes the pieces.
template <class A, class Write>
SILD_INLINE void write_tile(const Vec<A>* tile, int rows, int64_t width, Write write) {
  for (int64_t col = 0; col < width; col += kLanes<A>) {
    const First<A> first(int(std::min<int64_t>(width - col, kLanes<A>)));
    Vec<A> block[kLanes<A>];
    unroll<kLanes<A>>([&](auto i)
                          SILD_LAMBDA { block[i] = i < first.count ? tile[col + i] : Vec<A>{}; });
    transpose<A>(block);
    unroll<kLanes<A>>([&](auto row) SILD_LAMBDA {
      if (row < rows) write(int64_t(row), col, block[row], first);
    });
  }
}

template <class T>
void load_tile(Vec<Acc<T>>* tile, const T* from, int rows, int64_t width, int64_t stride) {
  read_tile<Acc<T>>(tile, rows, width, [&](int64_t row, int64_t col, auto first) SILD_LAMBDA {
    return load(from + row * stride + col, first);
  });
}

template <class T>
void store_tile(T* to, const Vec<Acc<T>>* tile, int rows, int64_t width, int64_t stride) {
  write_tile<Acc<T>>(tile, rows, width,
                     [&](int64_t row, int64_t col, auto value, auto first)
                         SILD_LAMBDA { store(to + row * stride + col, value, first); });
}

// The largest block of sums that leaves registers for its operands.
constexpr int kBlockRows = 4, kBlockCols = kRegisters == 32 ? 4 : 3;

template <class A, int kRows, int kCols>
SILD_INLINE void multiply_block(Matrix<Vec<A>> out, Matrix<const A> left, Matrix<Vec<A>> right,
                                int64_t inner, bool add) {
  Vec<A> sums[kRows][kCols] = {};
  for (int64_t k = 0; k < inner; ++k) {
    unroll<kRows>([&](auto i) SILD_LAMBDA {
      unroll<kCols>([&](auto j) SILD_LAMBDA { sums[i][j] += left(i, k) * right(k, j); });
    });
  }
  unroll<kRows>([&](auto i) SILD_LAMBDA {
    unroll<kCols>([&](auto j)
                      SILD_LAMBDA { out(i, j) = add ? out(i, j) + sums[i][j] : sums[i][j]; });
  });
}

// out[rows, cols] = left[rows, inner] * right[inner, cols], or out += that.
//
// The matrices come by reference. A copy's wide loads of fields that were just stored one by one
// would wait for every earlier store to reach the cache.
template <class A>
__attribute__((noinline)) void multiply(const Matrix<Vec<A>>& out, const Matrix<const A>& left,
                                        const Matrix<Vec<A>>& right, int64_t rows, int64_t inner,
                                        int64_t cols, bool add = false) {
  Lookahead& lookahead = Lookahead::own();
  for (int64_t j = 0; j < cols; j += kBlockCols) {
    with_constant<kBlockCols>(cols - j, [&](auto width) SILD_LAMBDA {
      for (int64_t i = 0; i < rows; i += kBlockRows) {
        with_constant<kBlockRows>(rows - i, [&](auto height) SILD_LAMBDA {
          lookahead.advance(height * width * inner);
          multiply_block<A, decltype(height)::value, decltype(width)::value>(
              out.from(i, j), left.from(i, 0), right.from(0, j), inner, add);
        });
      }
    });
  }
}

// It copies a panel of `right` at a time, whose strides could map it all to a few of L1's sets.
template <class A>
__attribute__((noinline)) void multiply_panels(Matrix<Vec<A>> out, Matrix<const A> left,
                                               Matrix<Vec<A>> right, int64_t rows, int64_t inner,
                                               int64_t cols, bool add) {
  constexpr int64_t kPanelDepth = 96;  // At most 24 KB, so it stays in a 32 KB L1 beside `left`.
  const int64_t panels = ceil_div(inner, kPanelDepth);
  Vec<A> vectors[kPanelDepth * kBlockCols];
  const Matrix<Vec<A>> panel{vectors, kBlockCols, 1};
  for (int64_t number = 0; number < panels; ++number) {
    const int64_t first = inner * number / panels, depth = inner * (number + 1) / panels - first;
    for (int64_t j = 0; j < cols; j += kBlockCols) {
      const int64_t width = std::min<int64_t>(cols - j, kBlockCols);
      for (int64_t k = 0; k < depth; ++k) {
        for (int64_t i = 0; i < width; ++i) panel(k, i) = right(first + k, j + i);
      }
      multiply<A>(out.from(0, j), left.from(0, first), panel, rows, depth, width, add || number);
    }
  }
}

// `multiply` for operands that may not fit in L1.
template <class A>
SILD_INLINE void multiply_large(const Matrix<Vec<A>>& out, const Matrix<const A>& left,
                                const Matrix<Vec<A>>& right, int64_t rows, int64_t inner,
                                int64_t cols, bool add = false) {
  constexpr int64_t kSmall = 40;  // rows or terms, too few to pay for a copy
  if (std::min(rows, inner) > kSmall)
    return multiply_panels<A>(out, left, right, rows, inner, cols, add);
  multiply<A>(out, left, right, rows, inner, cols, add);
}

}  // namespace sild::SILD_LEVEL
