// A layer's projections of many narrow rows, in one pass each way.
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

  template <class T>
  void read(const T* from, int64_t rows) {
    for_vectors(rows, [&](V& v, int64_t i, auto lanes) SILD_LAMBDA { v = load(from + i, lanes); });
  }

  template <class T>
  void write(T* to, int64_t rows) {
    for_vectors(rows,
                [&](V& v, int64_t i, auto lanes) SILD_LAMBDA { store_few(to + i, v, lanes); });
  }

  void rectify(int64_t rows) {
    for_vectors(rows, [](V& v, int64_t, auto) SILD_LAMBDA { v = v < 0 ? V{} : v; });
  }

  // Reads a ReLU's gradient, given its output.
  template <class T>
  void read_through(const T* grad, const T* rectified, int64_t rows) {
    for_vectors(rows, [&](V& v, int64_t i, auto lanes) SILD_LAMBDA {
      v = load(rectified + i, lanes) <= 0 ? V{} : load(grad + i, lanes);
    });
  }

  Matrix<const float> values() { return {&at(0, 0), vectors * kWidth, 1}; }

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

// A batch of a [rows, cols] array, which may be null. The batch after it is prefetched.
template <class T, class Data>
auto batch_at(Data* data, int64_t row, int64_t cols) {
  auto* from = static_cast<std::conditional_t<std::is_const_v<Data>, const T, T>*>(data);
  if (!from) return from;
  Lookahead::own().expect(from + (row + kBatch) * cols, kBatch * cols);
  return from + row * cols;
}

// One batch at a time of a [rows, cols] array, as floats.
template <class T>
struct Batches {
  const T* data;
  int64_t cols;
  Vectors<float> wide = Vectors<float>(sizeof(T) == 2 ? ceil_div(kBatch * cols, kWidth) : 0);

  Batches(const void* data, int64_t cols) : data(static_cast<const T*>(data)), cols(cols) {}

  Matrix<const float> at(int64_t row, int64_t rows) {
    const T* from = batch_at<T>(data, row, cols);
    if constexpr (sizeof(T) == 2) {
      for (int64_t i = 0, count = rows * cols; i < count; i += kWidth) {
        wide[i / kWidth] = load(from + i, First<float>(int(std::min(kWidth, count - i))));
      }
      return {reinterpret_cast<const float*>(wide.data()), cols, 1};
    } else {
      return {from, cols, 1};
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
        body(part, row, std::min(kBatch, end - row));
        Lookahead::own().finish();
      }
    };
  });
}

template <class T>
void project(const Project& args, int threads) {
  const Projection& p = args.projection;
  const int64_t sizes[] = {p.first, p.second};
  void* const outputs[] = {args.out_first, args.out_second};
  Padded weights[] = {{p.width, p.first}, {p.width, p.second}}, bias(1, p.first);
  if (args.bias) bias.read(args.bias, 1);
  for (int side : {0, 1}) {
    prefer_huge_pages(outputs[side], p.rows * sizes[side] * sizeof(T));
    const float* weight = p.weight + side * p.first * p.width;
    for (int64_t i = 0; i < sizes[side] * p.width; ++i) {
      weights[side].at(i % p.width, i / p.width) = weight[i];
    }
  }
  for_batches(p, threads, [&] {
    return [&, inputs = Batches<T>(p.x, p.width), first = Padded(kBatch, p.first),
            second = Padded(kBatch, p.second)](int64_t, int64_t row, int64_t rows) mutable {
      const Matrix<const float> x = inputs.at(row, rows);
      for (int64_t j = 0; args.bias && j < bias.vectors; ++j) {
        for (int64_t i = 0; i < rows; ++i) first.matrix()(i, j) = bias.data[j];
      }
      if (args.base) first.read(batch_at<T>(args.base, row, p.first), rows);
      for (int side : {0, 1}) {
        Padded& out = side ? second : first;
        T* to = batch_at<T>(outputs[side], row, sizes[side]);
        multiply<float>(out.matrix(), x, weights[side].matrix(), rows, p.width, out.vectors,
                        side == 0 && (args.bias || args.base));
        if (side == 0 && args.relu) out.rectify(rows);
        out.write(to, rows);
      }
    };
  });
}

template <class T>
void project_backward(const ProjectBackward& args, int threads) {
  const Projection& p = args.projection;
  const int64_t sizes[] = {p.first, p.second}, outputs = p.first + p.second;
  Padded weight(outputs, p.width);
  weight.read(p.weight, outputs);
  if (args.grad_x) prefer_huge_pages(args.grad_x, p.rows * p.width * sizeof(T));
  if (args.grad_base) prefer_huge_pages(args.grad_base, p.rows * p.first * sizeof(T));
  for_batches(p, threads, [&] {
    return [&, first = Batches<T>(args.grad_first, p.first),
            second = Batches<T>(args.grad_second, p.second), x = Padded(kBatch, p.width),
            passed = Padded(kBatch, p.first), sums = Padded(outputs, p.width),
            bias = Padded(1, p.first)](int64_t part, int64_t row, int64_t rows) mutable {
      const bool goes_on = row > p.rows * part / p.parts;
      if (args.rectified) {
        passed.read_through(batch_at<T>(args.grad_first, row, p.first),
                            batch_at<T>(args.rectified, row, p.first), rows);
        if (args.grad_base) passed.write(batch_at<T>(args.grad_base, row, p.first), rows);
      }
      const Matrix<const float> grads[] = {args.rectified ? passed.values() : first.at(row, rows),
                                           second.at(row, rows)};
      x.read(batch_at<T>(p.x, row, p.width), rows);
      T* grad_x = batch_at<T>(args.grad_x, row, p.width);
      for (int side : {0, 1}) {
        multiply<float>(sums.matrix().from(side * p.first, 0), grads[side].transposed(), x.matrix(),
                        sizes[side], rows, x.vectors, goes_on);
      }
      for (int64_t j = 0; j < bias.vectors; ++j) {
        const First<float> lanes(int(std::min(kWidth, p.first - j * kWidth)));
        V sum{};
        for (int64_t i = 0; i < rows; ++i) sum += load(&grads[0](i, j * kWidth), lanes);
        bias.data[j] = goes_on ? bias.data[j] + sum : sum;
      }
      for (int side : {0, 1}) {  // `x` is done with, and takes its own gradient.
        if (sizes[side] == 0 || !grad_x) continue;
        multiply<float>(x.matrix(), grads[side], weight.matrix().from(side * p.first, 0), rows,
                        sizes[side], x.vectors, side);
      }
      if (grad_x) x.write(grad_x, rows);
      if (row + rows == p.rows * (part + 1) / p.parts) {
        float* partial = args.partial + part * (outputs * p.width + p.first);
        sums.write(partial, outputs);
        bias.write(partial + outputs * p.width, 1);
      }
    };
  });
}

}  // namespace

template <>
void run(const Project& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    if constexpr (sizeof type <= 4) project<decltype(type)>(args, threads);
  });
}

template <>
void run(const ProjectBackward& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    if constexpr (sizeof type <= 4) project_backward<decltype(type)>(args, threads);
  });
}

}  // namespace sild::SILD_LEVEL
