// The real Fourier transform of a tile, as products with the basis.
#pragma once

#include "cpu/tiles.h"

namespace sild::SILD_LEVEL {

// A signal is [length][width] and a spectrum [bins][width][2]. Cosines see only the even part of a
// signal and sines only the odd part, so folding it first halves the work.
template <class A>
struct Fourier {
  using V = Vec<A>;
  int64_t length, width, bins, pairs;
  Matrix<const A> cosine, sine;  // [bins, length]

  Fourier(const Signal& signal, int64_t length)
      : length(length),
        width(signal.width),
        bins(length / 2 + 1),
        pairs((length - 1) / 2),
        cosine{static_cast<const A*>(signal.basis), length, 1},
        sine(cosine.from(bins, 0)) {}

  // How many frequencies of the full spectrum a bin stands for.
  A multiplicity(int64_t bin) const { return bin == 0 || bin > pairs ? 1 : 2; }

  // The weights of a bin's real and imaginary parts in the last sample of irfft.
  std::pair<A, A> in_last_sample(int64_t bin) const {
    const A times = multiplicity(bin);
    return {times * cosine(bin, length - 1), times * sine(bin, length - 1)};
  }

  // rfft. Overwrites the signal.
  void analyse(V* signal, V* spectrum) const {
    fold(signal);
    multiply_large<A>(real(spectrum), cosine, even(signal), bins, bins, width);
    for (int64_t bin : {int64_t(0), bins - 1}) {
      for (int64_t d = 0; d < width; ++d) real(spectrum + 1)(bin, d) = V{};
    }
    multiply_large<A>(imaginary(spectrum), sine.from(1, 1), odd(signal), pairs, pairs, width);
  }

  // The adjoint of `analyse`. It is irfft once each bin is scaled by its multiplicity.
  void synthesise(V* spectrum, V* signal) const {
    multiply_large<A>(even(signal), cosine, real(spectrum), bins, bins, width);
    multiply_large<A>(odd(signal), sine.from(1, 1), imaginary(spectrum), pairs, pairs, width);
    fold(signal);
  }

 private:
  Matrix<V> even(V* signal) const { return {signal, width, 1}; }
  Matrix<V> odd(V* signal) const { return {signal + (length - 1) * width, -width, 1}; }
  Matrix<V> real(V* spectrum) const { return {spectrum, 2 * width, 2}; }
  Matrix<V> imaginary(V* spectrum) const { return real(spectrum + 1).from(1, 0); }

  void fold(V* signal) const {
    for (int64_t t = 1; t <= pairs; ++t) {
      V *early = signal + t * width, *late = signal + (length - t) * width;
      for (int64_t d = 0; d < width; ++d) {
        const V a = early[d], b = late[d];
        early[d] = a + b, late[d] = a - b;
      }
    }
  }
};

}  // namespace sild::SILD_LEVEL
