// The two forms of the spectral filter on one tile of nodes, and their derivatives.
//
// `signal()` and `grad()` are [length][width]. `forward` turns the signal into h_inv. `backward`
// turns grad, the gradient of h_inv, into that of the signal; it computes the mask again.
#pragma once

#include "cpu/fourier.h"
#include "cpu/mask_net.h"

namespace sild::SILD_LEVEL {

// In short sums, which overlap in the pipeline and round less than one long one.
template <class A>
SILD_INLINE Vec<A> dot(const Vec<A>* a, const Vec<A>* b, int64_t count) {
  constexpr int kShortSum = 8;
  Vec<A> total{};
  int64_t i = 0;
  for (; i + kShortSum <= count; i += kShortSum) {
    Vec<A> part{};
    unroll<kShortSum>([&](auto j) SILD_LAMBDA { part += a[i + j] * b[i + j]; });
    total += part;
  }
  for (; i < count; ++i) total += a[i] * b[i];
  return total;
}

template <class A>
struct WholeFilter {
  using V = Vec<A>;
  Fourier<A> fourier;
  MaskNet<A> net;
  int64_t bins, row;    // A spectrum's row is 2 * width vectors.
  std::vector<A> w1_t;  // [row][hidden], for the backward pass
  Vectors<A> samples, spectrum, grads, grad_spectrum;
  OuterSum<A> grad_w1;

  WholeFilter(const Signal& signal, const GatedMlp& mlp, int64_t, bool training)
      : fourier(signal, signal.length),
        net(mlp, fourier.bins),
        bins(fourier.bins),
        row(2 * signal.width),
        w1_t(training * row * mlp.hidden),
        samples(signal.length * signal.width),
        spectrum(bins * row),
        grads(training * samples.size()),
        grad_spectrum(training * spectrum.size()),
        grad_w1(training * mlp.hidden, training * bins, row) {
    if (!training) return;
    const int64_t width = signal.width, hidden = mlp.hidden;
    for (int64_t j = 0; j < hidden; j += kLanes<A>) {
      const First<A> units(int(std::min<int64_t>(hidden - j, kLanes<A>)));
      for (int half : {0, 1}) {
        load_tile(samples.data(), net.w1 + j * row + half * width, units.count, width, row);
        for (int64_t d = 0; d < width; ++d)
          store(&w1_t[(2 * d + half) * hidden + j], samples[d], units);
      }
    }
  }

  V* signal() { return samples.data(); }
  V* grad() { return grads.data(); }
  V* bin(Vectors<A>& of, int64_t k) { return of.data() + k * row; }

  void find_mask() {  // Eq. 2 and 4
    fourier.analyse(signal(), spectrum.data());
    const Matrix<const A> w1{net.w1, row, 1};
    const Matrix<V> by_bin{spectrum.data(), 2, row};
    multiply_large<A>(net.by_unit(), w1, by_bin, net.hidden, row / 2, bins);
    // Only the paired frequencies have imaginary parts.
    multiply_large<A>(net.by_unit().from(0, 1), w1.from(0, row / 2),
                      {spectrum.data() + row + 1, 2, row}, net.hidden, row / 2, fourier.pairs,
                      true);
    net.forward();
  }

  void forward() {
    find_mask();
    for (int64_t k = 0; k < bins; ++k)
      scale(bin(spectrum, k), net.mask[k] * fourier.multiplicity(k));
    fourier.synthesise(spectrum.data(), signal());  // Eq. 5 and 6
  }

  void backward() {
    find_mask();
    fourier.analyse(grad(), grad_spectrum.data());
    for (int64_t k = 0; k < bins; ++k) {
      const A times = fourier.multiplicity(k);
      net.grad_mask[k] = dot<A>(bin(grad_spectrum, k), bin(spectrum, k), row) * times;
      scale(bin(grad_spectrum, k), net.mask[k] * times);
    }
    finish_backward();
  }

  // `forward` for the last sample alone, which it leaves in the signal's first step.
  void forward_last() {
    find_mask();
    V* __restrict out = signal();
    std::fill_n(out, row / 2, V{});
    for (int64_t k = 0; k < bins; ++k) {
      const auto [real, imaginary] = fourier.in_last_sample(k);
      const V from_real = net.mask[k] * real, from_imaginary = net.mask[k] * imaginary;
      const V* __restrict z = bin(spectrum, k);
      for (int64_t d = 0, count = row / 2; d < count; ++d)
        out[d] += from_real * z[2 * d] + from_imaginary * z[2 * d + 1];
    }
  }

  // `backward` from the gradient of the last sample alone, given in grad's first step.
  void backward_last() {
    find_mask();
    const V* __restrict upstream = grad();
    for (int64_t k = 0; k < bins; ++k) {
      const auto [real, imaginary] = fourier.in_last_sample(k);
      const V to_real = net.mask[k] * real, to_imaginary = net.mask[k] * imaginary;
      const V* __restrict z = bin(spectrum, k);
      V* __restrict grad_z = bin(grad_spectrum, k);
      V along_real{}, along_imaginary{};
      for (int64_t d = 0, count = row / 2; d < count; ++d) {
        along_real += upstream[d] * z[2 * d], along_imaginary += upstream[d] * z[2 * d + 1];
        grad_z[2 * d] = to_real * upstream[d], grad_z[2 * d + 1] = to_imaginary * upstream[d];
      }
      net.grad_mask[k] = real * along_real + imaginary * along_imaginary;
    }
    finish_backward();
  }

  // Goes on from `net.grad_mask`, and from the direct part of the gradient in `grad_spectrum`.
  void finish_backward() {
    net.backward();
    grad_w1.add(net.units.data(), bins, spectrum.data());
    multiply_large<A>({grad_spectrum.data(), 1, row}, {w1_t.data(), net.hidden, 1}, net.by_unit(),
                      row, net.hidden, bins, true);
    fourier.synthesise(grad_spectrum.data(), grad());
  }

  void flush(A* out) {
    grad_w1.flush([&, width = row / 2](int64_t j, const A* sums) {
      A* to = out + j * row;
      for (int64_t d = 0; d < width; ++d) to[d] = sums[2 * d], to[width + d] = sums[2 * d + 1];
    });
    net.flush(out + net.hidden * row);
  }

 private:
  void scale(V* values, V factor) const {
    for (int64_t i = 0, count = row; i < count; ++i) values[i] *= factor;
  }
};

// The MLP's first matrix commutes with the transform, so it is applied once to each snapshot and
// not once to each window. The last sample of the inverse is a weighted sum of the window.
template <class A>
struct WindowFilter {
  using V = Vec<A>;
  int64_t length, width, window, padded, bins, hidden;
  MaskNet<A> net;
  std::vector<A> basis;  // [bins][2][window], cosines then sines
  std::vector<A> last;   // [bins][window], each bin's part in the last sample
  // Time is padded with window - 1 zeros in front. Projections are [hidden][2][padded].
  Vectors<A> samples, projected, taps, grads, grad_samples, grad_projected;
  OuterSum<A> grad_w1;

  WindowFilter(const Signal& signal, const GatedMlp& mlp, int64_t window, bool training)
      : length(signal.length),
        width(signal.width),
        window(window),
        padded(length + window - 1),
        bins(window / 2 + 1),
        hidden(mlp.hidden),
        net(mlp, bins),
        basis(bins * 2 * window),
        last(bins * window),
        samples(padded * width),
        projected(2 * hidden * padded),
        taps(window),
        grads(training * length * width),
        grad_samples(training * samples.size()),
        grad_projected(training * projected.size()),
        grad_w1(training * 2 * hidden, training * length, width) {
    const Fourier<A> fourier(signal, window);
    const Matrix<const A> cosine = fourier.cosine, sine = fourier.sine;
    for (int64_t k = 0; k < bins; ++k) {
      const auto [real, imaginary] = fourier.in_last_sample(k);
      for (int64_t j = 0; j < window; ++j) {
        basis[(2 * k) * window + j] = cosine(k, j), basis[(2 * k + 1) * window + j] = sine(k, j);
        last[k * window + j] = real * cosine(k, j) + imaginary * sine(k, j);
      }
    }
  }

  V* signal() { return samples.data() + (window - 1) * width; }
  V* grad() { return grads.data(); }

  void forward() {
    project();
    // Backwards in time, so that each output can take the place of its own input.
    for (int64_t t = length - 1; t >= 0; --t) {
      find_taps(t);
      V* first = samples.data() + t * width;
      for_columns([&](auto count, int64_t d) SILD_LAMBDA {
        V sums[decltype(count)::value] = {};
        for (int64_t j = 0; j < window; ++j) {
          unroll<decltype(count)::value>(
              [&](auto i) SILD_LAMBDA { sums[i] += taps[j] * first[j * width + d + i]; });
        }
        std::copy(std::begin(sums), std::end(sums), first + (window - 1) * width + d);
      });
    }
  }

  void backward() {
    project();
    std::fill(grad_samples.begin(), grad_samples.end(), V{});
    std::fill(grad_projected.begin(), grad_projected.end(), V{});
    for (int64_t t = 0; t < length; ++t) {
      find_taps(t);
      const V* __restrict upstream = grad() + t * width;
      for (int64_t j = 0, count = width; j < window; ++j) {
        V* __restrict to = grad_samples.data() + (t + j) * count;
        const V tap = std::exchange(taps[j], dot<A>(upstream, &samples[(t + j) * count], count));
        for (int64_t d = 0; d < count; ++d) to[d] += tap * upstream[d];
      }
      multiply<A>({net.grad_mask.data(), 1, 0}, {last.data(), window, 1}, {taps.data(), 1, 0}, bins,
                  window, 1);
      net.backward();
      for (int half : {0, 1}) {
        const int64_t first = half, count = half ? (window - 1) / 2 : bins;
        multiply<A>(window_of(grad_projected, t, half),
                    half_basis(half).from(first, 0).transposed(),
                    net.by_unit().transposed().from(first, 0), window, count, hidden, true);
      }
    }
    V* unpadded = grad_projected.data() + window - 1;
    grad_w1.add(unpadded, padded, signal());
    std::copy_n(grad_samples.data() + (window - 1) * width, length * width, grad());
    multiply_large<A>({grad(), 1, width}, {net.w1, 1, width}, {unpadded, padded, 1}, width,
                      2 * hidden, length, true);
  }

  void flush(A* out) {
    grad_w1.flush([&](int64_t row, const A* sums) { std::copy_n(sums, width, out + row * width); });
    net.flush(out + 2 * hidden * width);
  }

 private:
  template <class Body>
  SILD_INLINE void for_columns(Body body) const {
    for (int64_t d = 0; d < width; d += 8) {
      with_constant<8>(width - d, [&](auto count) SILD_LAMBDA { body(count, d); });
    }
  }

  Matrix<const A> half_basis(int half) const {
    return {basis.data() + half * window, 2 * window, 1};
  }

  // [window][hidden]: the projections for the real or the imaginary parts.
  Matrix<V> window_of(Vectors<A>& all, int64_t t, int half) const {
    return {all.data() + half * padded + t, 1, 2 * padded};
  }

  void project() {
    multiply_large<A>({projected.data() + window - 1, padded, 1}, {net.w1, width, 1},
                      {signal(), 1, width}, 2 * hidden, width, length);
  }

  void find_taps(int64_t t) {
    const Matrix<V> by_bin = net.by_unit().transposed();
    multiply<A>(by_bin, half_basis(0), window_of(projected, t, 0), bins, window, hidden);
    multiply<A>(by_bin.from(1, 0), half_basis(1).from(1, 0), window_of(projected, t, 1),
                (window - 1) / 2, window, hidden, true);
    net.forward();
    multiply<A>({taps.data(), 1, 0}, {last.data(), 1, window}, {net.mask.data(), 1, 0}, window,
                bins, 1);
  }
};

}  // namespace sild::SILD_LEVEL
