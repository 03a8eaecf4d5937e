// A layer's projections of many narrow float32 rows, in one pass each way.
//
// BLAS takes a pass over the rows for each product and each sum, at a fraction of its usual speed.
// Here a thread owns a batch of rows that stays in L1, and lanes are columns. Memory bounds it.
#include "cpu/parallel.h"
#include "cpu/tiles.h"

namespace sild::SILD_LEVEL {
namespace {

using V = Vec<float>;
constexpr int64_t kBatch = 48, kWidth = kLanes<float>;

// Rows of floats, padded to whole vectors.
struct Padded {
  int64_t cols, vectors = ceil_div(cols, kWidth);
  Vectors<float> data;

  Padded(int64_t rows, int64_t cols) : cols(cols), data(rows * vectors) {}

  Matrix<V> matrix() { return {data.data(), vectors, 1}; }
  float& at(int64_t row, int64_t col) { return reinterpret_cast<float*>(&matrix()(row, 0))[col]; }

  void read(const float* from, int64_t rows) {
    for_vectors(rows, [&](V& v, int64_t i, auto lanes) SILD_LAMBDA { v = load(from + i, lanes); });
  }

  void write(float* to, int64_t rows) {
    for_vectors(rows,
                [&](V& v, int64_t i, auto lanes) SILD_LAMBDA { store_few(to + i, v, lanes); });
  }

 private:
  template <class Body>
  SILD_INLINE void for_vectors(int64_t rows, Body body) {
    for (int64_t j = 0, step = vectors, size = cols; j < step; ++j) {
      const First<float> lanes(int(std::min(kWidth, size - j * kWidth)));
      V* v = data.data() + j;
      for (int64_t row = 0; row < rows; ++row) body(v[row * step], row * size + j * kWidth, lanes);
    }
  }
};

// Each thread calls `start()`, then its result with (part, first row, rows) for each batch.
template <class Start>
void for_batches(const Projection& p, int threads, Start start) {
  parallel_workers(p.parts, threads, [&] {
    return [&, body = start()](int64_t part) mutable {
      const int64_t end = p.rows * (part + 1) / p.parts;
      for (int64_t row = p.rows * part / p.parts; row < end; row += kBatch) {
        prefetch(p.x + (row + kBatch) * p.width, kBatch * p.width);
        body(part, row, std::min(kBatch, end - row));
      }
    };
  });
}

}  // namespace

template <>
void run(const Project& args, Dtype, int threads) {
  const Projection& p = args.projection;
  const int64_t sizes[] = {p.first, p.second};
  float* const outputs[] = {args.out_first, args.out_second};
  Padded weights[] = {{p.width, p.first}, {p.width, p.second}}, bias(1, p.first);
  if (args.bias) bias.read(args.bias, 1);
  for (int side : {0, 1}) {
    prefer_huge_pages(outputs[side], p.rows * sizes[side] * sizeof(float));
    const float* weight = p.weight + side * p.first * p.width;
    for (int64_t i = 0; i < sizes[side] * p.width; ++i) {
      weights[side].at(i % p.width, i / p.width) = weight[i];
    }
  }
  for_batches(p, threads, [&] {
    return [&, first = Padded(kBatch, p.first), second = Padded(kBatch, p.second)](
               int64_t, int64_t row, int64_t rows) mutable {
      for (int64_t i = 0; i < rows; ++i) {
        for (int64_t j = 0; j < bias.vectors; ++j) first.matrix()(i, j) = bias.data[j];
      }
      for (int side : {0, 1}) {
        Padded& out = side ? second : first;
        multiply<float>(out.matrix(), {p.x + row * p.width, p.width, 1}, weights[side].matrix(),
                        rows, p.width, out.vectors, side == 0);
        out.write(outputs[side] + row * sizes[side], rows);
      }
    };
  });
}

template <>
void run(const ProjectBackward& args, Dtype, int threads) {
  const Projection& p = args.projection;
  const int64_t sizes[] = {p.first, p.second}, outputs = p.first + p.second;
  const float* const grads[] = {args.grad_first, args.grad_second};
  Padded weight(outputs, p.width);
  weight.read(p.weight, outputs);
  prefer_huge_pages(args.grad_x, p.rows * p.width * sizeof(float));
  for_batches(p, threads, [&] {
    return [&, x = Padded(kBatch, p.width), sums = Padded(outputs, p.width)](
               int64_t part, int64_t row, int64_t rows) mutable {
      const bool goes_on = row > p.rows * part / p.parts;
      prefetch(grads[0] + (row + kBatch) * p.first, kBatch * p.first);
      x.read(p.x + row * p.width, rows);
      for (int side : {0, 1}) {
        const Matrix<const float> grad{grads[side] + row * sizes[side], sizes[side], 1};
        multiply<float>(sums.matrix().from(side * p.first, 0), grad.transposed(), x.matrix(),
                        sizes[side], rows, x.vectors, goes_on);
      }
      for (int side : {0, 1}) {  // `x` is done with, and takes its own gradient.
        multiply<float>(x.matrix(), {grads[side] + row * sizes[side], sizes[side], 1},
                        weight.matrix().from(side * p.first, 0), rows, sizes[side], x.vectors,
                        side);
      }
      x.write(args.grad_x + row * p.width, rows);
      if (row + rows == p.rows * (part + 1) / p.parts) {
        sums.write(args.partial + part * outputs * p.width, outputs);
      }
    };
  });
}

}  // namespace sild::SILD_LEVEL
