// The invariance loss: the variance over gates of a mean loss, and its gradient.
//
// Every gate's loss is summed as a difference from a reference gate's, through expm1 and log1p, so
// gates that are nearly equal lose no digits. Lanes are predictions. The exponentials bound it.
#include <cmath>
#include <numeric>

#include "cpu/functions.h"
#include "cpu/parallel.h"
#include "cpu/tiles.h"

namespace sild::SILD_LEVEL {
namespace {

constexpr int64_t kMostParts = 128;     // Fixed, so that the bits do not depend on the threads.
constexpr int64_t kTilesInOneSum = 16;  // Then the sums move from vectors to doubles.

template <class A>
constexpr A kInfinity = std::numeric_limits<A>::infinity();

double log_sigmoid(double x) { return std::min(x, 0.0) - std::log1p(std::exp(-std::abs(x))); }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// sigmoid(a) - sigmoid(b), with no cancellation.
double gate_difference(double a, double b) {
  if (a == b) return 0;
  return a < b ? -gate_difference(b, a) : -sigmoid(a) * sigmoid(-b) * std::expm1(b - a);
}

// The gates that the kernels evaluate, kept in the state for the backward pass.
struct Gates {
  int64_t width;       // classes, or 1
  double& count;       // of gates
  double& widened;     // 1 if both passes must run in double
  double* reference;   // [width]
  double* difference;  // [count, width], from the reference
  double* slope;       // [count], d variance / d (the gate's sum of losses)

  explicit Gates(const LossProblem& p)
      : width(std::max<int64_t>(p.classes, 1)),
        count(p.state[0]),
        widened(p.state[1]),
        reference(p.state + 2),
        difference(reference + width),
        slope(difference + p.samples * width) {}
};

// The binary loss is analytic in log(gate) within pi / 2 of the real axis, whatever the logits. So
// a few Chebyshev nodes stand for all the gates, with an error below the rounding of the sums.
struct Interpolation {
  static constexpr double kStrip = 1.4;
  std::vector<double> at, nodes;  // in log(gate) above the smallest; no nodes if none are saved

  Interpolation() = default;
  Interpolation(const double* logits, int64_t samples, double lowest, double error) : at(samples) {
    for (int64_t s = 0; s < samples; ++s) at[s] = log_sigmoid(logits[s]) - log_sigmoid(lowest);
    if (!std::isfinite(std::accumulate(at.begin(), at.end(), 0.0))) return;
    const double half = *std::max_element(at.begin(), at.end()) / 2;
    const double count = std::ceil(-std::log(error) / std::asinh(kStrip / half)) + 2;
    for (int j = 0; count < samples && j < count; ++j) {
      nodes.push_back(half * (1 - std::cos(M_PI * j / (count - 1))));
    }
  }

  // Calls `body(j, weight of node j)` for sample s, by the barycentric formula.
  template <class Body>
  void weights(int64_t s, Body body) const {
    if (nodes.empty()) return body(s, 1.0);
    const int64_t count = nodes.size();
    auto term = [&](int64_t j) {
      return (j % 2 ? -1 : 1) * (j == 0 || j == count - 1 ? 0.5 : 1) / (at[s] - nodes[j]);
    };
    double total = 0;
    for (int64_t j = 0; j < count; ++j) {
      if (std::isinf(term(j))) return body(j, 1.0);
      total += term(j);
    }
    for (int64_t j = 0; j < count; ++j) body(j, term(j) / total);
  }
};

template <class T>
struct BinaryTile {
  using A = Acc<T>;
  using V = Vec<A>;
  const LossProblem& p;
  const Gates& gates;
  First<A> rows;
  V z, size, linear, tail;  // With size = |z|, loss(g z) = g * linear + log1p(exp(-g * size)).
  V sign, gradient, wrong;  // `wrong` is [z > 0] - target.

  BinaryTile(const LossProblem& p, const Gates& gates) : p(p), gates(gates) {}

  void read(int64_t first, int count) {
    rows = First<A>(count);
    z = load(static_cast<const T*>(p.logits) + first, rows);
    sign = z > 0 ? splat<A>(1) : splat<A>(-1);
    wrong = (z > 0 ? splat<A>(1) : V{}) - load(static_cast<const A*>(p.target) + first, rows);
    // An infinite logit on the right side loses nothing, as the largest finite one does.
    const Index<A> infinite = abs(z) == kInfinity<A>, certain = infinite & (wrong == 0);
    z = certain ? sign * std::numeric_limits<A>::max() : z;
    size = abs(z), linear = wrong * z, gradient = V{};
    V unused;
    sigmoids<A>(size * A(*gates.reference), unused, tail);
  }

  // The reference is the smallest gate, so log1p's argument is between -1/2 and 0.
  SILD_INLINE V difference(int64_t j) const {
    const A step = gates.difference[j];
    return step * linear + log1p<A>(tail * expm1<A>(-step * size));
  }

  // d loss / dz = g * (wrong - sign * sigmoid(-g * size)), less its value at the reference.
  SILD_INLINE void add_gradient(int64_t j, A slope) {
    const A step = gates.difference[j], gate = *gates.reference + gates.difference[j];
    const V change = tail * expm1<A>(-step * size);
    const V tail_change = change * (1 - tail) / (1 + change);
    gradient += slope * (step * (wrong - sign * tail) - gate * sign * tail_change);
  }

  void write(T* out, int64_t first) const { store(out + first, gradient, rows); }
};

template <class T>
struct ClassTile {
  using A = Acc<T>;
  using V = Vec<A>;
  // The expm1 form holds while a probability that underflowed cannot have grown to matter, and
  // while log1p is not near its pole. Beyond that the losses differ by enough for the plain form.
  static constexpr A kLargestShift = 30, kLowestChange = -0.875;
  const LossProblem& p;
  const Gates& gates;
  int64_t classes;
  int rows = 0;
  V invalid;  // NaN in the lanes whose class is out of range, or masked
  Vectors<A> z, own, log_p, prob, error, change, gradient;  // [classes]; `own` is one-hot

  ClassTile(const LossProblem& p, const Gates& gates) : p(p), gates(gates), classes(p.classes) {
    for (auto* each : {&z, &own, &log_p, &prob, &error, &change, &gradient}) each->resize(classes);
  }

  void read(int64_t first, int count) {
    rows = count;
    load_tile(z.data(), static_cast<const T*>(p.logits) + first * classes, rows, classes, classes);
    for (int64_t c = 0; c < classes; ++c) {
      // A logit of -inf masks its class under every gate, so no gate may shift it.
      const Index<A> masked = z[c] == -kInfinity<A>;
      own[c] = gradient[c] = V{}, log_p[c] = masked ? z[c] : z[c] * A(gates.reference[c]);
      z[c] = masked ? V{} : z[c];
    }
    invalid = V{};
    for (int row = 0; row < rows; ++row) {
      const int64_t target = static_cast<const int64_t*>(p.target)[first + row];
      if (uint64_t(target) < uint64_t(classes) && log_p[target][row] != -kInfinity<A>) {
        own[target][row] = 1;
      } else {
        invalid[row] = NAN;
      }
    }
    const V total = log_sum_exp(log_p.data());
    V others{};
    for (int64_t c = 0; c < classes; ++c) {
      log_p[c] -= total, prob[c] = exp<A>(log_p[c]) + invalid;
      others += prob[c] * (1 - own[c]);
    }
    for (int64_t c = 0; c < classes; ++c) error[c] = own[c] > 0 ? -others : prob[c];
  }

  V difference(int64_t j) {
    V total, plain;
    const Index<A> far = compare(j, total, plain);
    return far ? plain : log1p<A>(total);
  }

  void add_gradient(int64_t j, A slope) {
    V total, plain;
    const Index<A> far = compare(j, total, plain);
    const bool any_far = any(far);
    const double* step = gates.difference + j * classes;
    const V scale = 1 / (1 + total), base = any_far ? target_shift(step) + plain : V{};
    for (int64_t c = 0; c < classes; ++c) {
      V moved = (change[c] - prob[c] * total) * scale;  // the change of class c's probability
      if (any_far) moved = far ? exp<A>(log_p[c] + A(step[c]) * z[c] - base) - prob[c] : moved;
      gradient[c] +=
          A(slope * step[c]) * error[c] + A(slope * (gates.reference[c] + step[c])) * moved;
    }
  }

  void write(T* out, int64_t first) const {
    store_tile(out + first * classes, gradient.data(), rows, classes, classes);
  }

 private:
  static bool any(Index<A> mask) { return sum_lanes<A>(mask ? splat<A>(1) : V{})[0] > 0; }

  V log_sum_exp(const V* values) const {
    V top = values[0], sum{};
    for (int64_t c = 1; c < classes; ++c) top = max(values[c], top);
    for (int64_t c = 0; c < classes; ++c) sum += exp<A>(values[c] - top);
    return top + log1p<A>(sum - 1);
  }

  SILD_INLINE V target_shift(const double* step) const {
    V shift{};
    for (int64_t c = 0; c < classes; ++c) shift = own[c] > 0 ? A(step[c]) * z[c] : shift;
    return shift;
  }

  // Gate j's loss less the reference's is log1p(total), or `plain` in the lanes returned.
  SILD_INLINE Index<A> compare(int64_t j, V& total, V& plain) {
    const double* step = gates.difference + j * classes;
    const V base = target_shift(step);
    V largest{};
    total = plain = V{};
    for (int64_t c = 0; c < classes; ++c) {
      const V shift = own[c] > 0 ? V{} : A(step[c]) * z[c] - base;
      largest = max(shift, largest);
      total += change[c] = prob[c] * expm1<A>(shift);
    }
    const Index<A> far = (largest > kLargestShift) | (total < kLowestChange);
    if (any(far)) {
      for (int64_t c = 0; c < classes; ++c) shifted[c] = log_p[c] + (A(step[c]) * z[c] - base);
      plain = log_sum_exp(shifted.data()) + invalid;
    }
    return far;
  }

  Vectors<A> shifted = Vectors<A>(classes);
};

// Each thread calls `start()`, then its result with (tile, part, first row, whether a sum ends).
template <class Tile, class Start>
void for_tiles(const LossProblem& p, const Gates& gates, int64_t parts, int threads, Start start) {
  constexpr int kRows = kLanes<typename Tile::A>;
  const int64_t tiles = ceil_div(p.rows, kRows);
  if (p.rows * gates.width * gates.count < kGrain) threads = 1;
  parallel_workers(parts, threads, [&] {
    return [&, tile = Tile(p, gates), body = start()](int64_t part) mutable {
      const int64_t end = tiles * (part + 1) / parts;
      for (int64_t i = tiles * part / parts; i < end; ++i) {
        tile.read(i * kRows, int(std::min<int64_t>(p.rows - i * kRows, kRows)));
        body(tile, part, i * kRows, i + 1 == end || (i + 1) % kTilesInOneSum == 0);
      }
    };
  });
}

int64_t parts_of(const LossProblem& p) { return std::min(kMostParts, ceil_div(p.rows, 16)); }

// Each gate's sum of losses, less the reference's. Lanes past the last row add zeros.
template <class Tile>
std::vector<double> sum_differences(const LossProblem& p, const Gates& gates, int threads) {
  using A = typename Tile::A;
  const int64_t count = gates.count, parts = parts_of(p);
  std::vector<double> partial(parts * count), totals(count);
  for_tiles<Tile>(p, gates, parts, threads, [&] {
    return [&, sums = Vectors<A>(count)](Tile& tile, int64_t part, int64_t, bool flush) mutable {
      for (int64_t j = 0; j < count; ++j) sums[j] += tile.difference(j);
      for (int64_t j = 0; flush && j < count; ++j) {
        partial[part * count + j] += sum_lanes<A>(std::exchange(sums[j], Vec<A>{}))[0];
      }
    };
  });
  for (int64_t i = 0; i < parts * count; ++i) totals[i % count] += partial[i];
  return totals;
}

// Chooses the gates to evaluate: the samples themselves, or the nodes returned.
Interpolation choose_gates(const InvarianceLoss& args, const Gates& gates, double error) {
  const LossProblem& p = args.problem;
  const double* logits = args.variant_logits;
  const double* reference = p.classes ? logits : std::min_element(logits, logits + p.samples);
  std::transform(reference, reference + gates.width, gates.reference, sigmoid);
  const auto curve =
      p.classes ? Interpolation() : Interpolation(logits, p.samples, *reference, error);
  gates.count = curve.nodes.empty() ? p.samples : curve.nodes.size();
  for (int64_t i = 0; i < gates.count * gates.width; ++i) {
    gates.difference[i] =
        curve.nodes.empty()
            ? gate_difference(logits[i], reference[i % gates.width])
            : -std::exp(log_sigmoid(*reference) + curve.nodes[i]) * std::expm1(-curve.nodes[i]);
  }
  return curve;
}

template <class T>
double find_variance(const InvarianceLoss& args, double error, int threads) {
  const LossProblem& p = args.problem;
  const Gates gates(p);
  const Interpolation curve = choose_gates(args, gates, error);
  const std::vector<double> totals = p.classes ? sum_differences<ClassTile<T>>(p, gates, threads)
                                               : sum_differences<BinaryTile<T>>(p, gates, threads);
  std::vector<double> losses(p.samples);
  for (int64_t s = 0; s < p.samples; ++s) {
    curve.weights(s, [&](int64_t j, double weight) { losses[s] += weight * totals[j] / p.rows; });
  }
  const double mean = std::accumulate(losses.begin(), losses.end(), 0.0) / p.samples;
  double variance = 0;
  std::fill_n(gates.slope, totals.size(), 0.0);
  for (int64_t s = 0; s < p.samples; ++s) {
    const double share = (losses[s] - mean) / (p.samples - 1);
    variance += share * (losses[s] - mean);
    curve.weights(s,
                  [&](int64_t j, double weight) { gates.slope[j] += 2 * weight * share / p.rows; });
  }
  return variance;
}

// Calls `body(index, value, count)` with each vector of an array.
template <class T, class Body>
void for_vectors(const void* data, int64_t size, Body body) {
  for (int64_t i = 0; i < size; i += kLanes<Acc<T>>) {
    const First<Acc<T>> first(int(std::min<int64_t>(size - i, kLanes<Acc<T>>)));
    body(i, load(static_cast<const T*>(data) + i, first), first.count);
  }
}

template <class T>
std::vector<double> as_doubles(const void* data, int64_t size) {
  std::vector<double> copy(size);
  for_vectors<T>(data, size, [&](int64_t i, auto value, int count) {
    for (int lane = 0; lane < count; ++lane) copy[i + lane] = value[lane];
  });
  return copy;
}

// The same problem on copies of its inputs in double.
template <class T>
struct Widened {
  const std::vector<double> logits, target;
  LossProblem problem;

  explicit Widened(const LossProblem& p)
      : logits(as_doubles<T>(p.logits, p.rows * std::max<int64_t>(p.classes, 1))),
        target(as_doubles<Acc<T>>(p.target, p.classes ? 0 : p.rows)),
        problem(p) {
    problem.logits = logits.data();
    if (!p.classes) problem.target = target.data();
  }
};

// The mean and the largest size of the logits, leaving out infinite ones.
struct Sizes {
  double mean, largest = 0;
};

template <class T>
Sizes sizes_of(const LossProblem& p) {
  using A = Acc<T>;
  const int64_t count = p.rows * std::max<int64_t>(p.classes, 1);
  Vec<A> total{}, largest{};
  for_vectors<T>(p.logits, count, [&](int64_t, Vec<A> z, int) {
    const Vec<A> size = abs(z) == kInfinity<A> ? Vec<A>{} : abs(z);
    total += size, largest = max(size, largest);
  });
  Sizes sizes{double(sum_lanes<A>(total)[0]) / count};
  for (int i = 0; i < kLanes<A>; ++i) sizes.largest = std::max<double>(sizes.largest, largest[i]);
  return sizes;
}

// The predictions' changes can cancel in their mean, which float32's rounding would then swamp.
// Binary terms are rounded with a common bias; the errors of the class form average out.
bool is_swamped(const InvarianceLoss& args, double variance, double mean_size) {
  constexpr double kLeastShare = 0.02;  // of one prediction's change: it keeps five digits
  const LossProblem& p = args.problem;
  const int64_t width = std::max<int64_t>(p.classes, 1), count = p.samples * width;
  double squares = 0;  // of the differences between neighbouring samples: twice the variance
  for (int64_t i = width; i < count; ++i) {
    squares += std::pow(gate_difference(args.variant_logits[i], args.variant_logits[i - width]), 2);
  }
  const double least = kLeastShare * mean_size;
  return variance * (p.classes ? p.rows : 1) < least * least * squares / (2 * count);
}

template <class T>
double forward(InvarianceLoss args, int threads) {
  // Float32 rounds a smaller logit by up to 1e-6, and a probability takes four such roundings.
  constexpr double kLargestClassLogit = 32;
  const Gates gates(args.problem);
  gates.widened = false;
  if (std::is_same_v<T, double>) return find_variance<double>(args, 1e-16, threads);
  const Sizes sizes = sizes_of<T>(args.problem);
  gates.widened = args.problem.classes && sizes.largest > kLargestClassLogit;
  if (!gates.widened) {
    const double variance = find_variance<T>(args, 1e-9, threads);
    if (!is_swamped(args, variance, sizes.mean)) return variance;
  }
  const Widened<T> wide(args.problem);
  args.problem = wide.problem;
  return find_variance<double>(args, 1e-12, threads);
}

// The slopes sum to zero, so the reference's own gradient drops out.
template <class Tile, class T>
void find_gradient(const LossProblem& p, double upstream, T* out, int threads) {
  const Gates gates(p);
  for_tiles<Tile>(p, gates, parts_of(p), threads, [&] {
    return [&](Tile& tile, int64_t, int64_t first, bool) {
      for (int64_t j = 0, count = gates.count; j < count; ++j) {
        tile.add_gradient(j, upstream * gates.slope[j]);
      }
      tile.write(out, first);
    };
  });
}

template <class T>
void backward(const InvarianceLossBackward& args, int threads) {
  using A = Acc<T>;
  const LossProblem& p = args.problem;
  const double upstream = *static_cast<const A*>(args.grad_loss);
  T* out = static_cast<T*>(args.out);
  if (!p.classes) return find_gradient<BinaryTile<T>>(p, upstream, out, threads);
  if (!Gates(p).widened) return find_gradient<ClassTile<T>>(p, upstream, out, threads);
  std::vector<double> exact(p.rows * p.classes);
  find_gradient<ClassTile<double>>(Widened<T>(p).problem, upstream, exact.data(), threads);
  const std::vector<A> rounded(exact.begin(), exact.end());
  for_vectors<A>(rounded.data(), rounded.size(), [&](int64_t i, Vec<A> value, int count) {
    store(out + i, value, First<A>(count));
  });
}

}  // namespace

template <>
void run(const InvarianceLoss& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) {
    using T = decltype(type);
    *static_cast<Acc<T>*>(args.loss) = forward<T>(args, threads);
  });
}

template <>
void run(const InvarianceLossBackward& args, Dtype dtype, int threads) {
  with_dtype(dtype, [&](auto type) { backward<decltype(type)>(args, threads); });
}

}  // namespace sild::SILD_LEVEL
