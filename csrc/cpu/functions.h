// Elementary functions on vectors, to a few units in the last place. They all keep NaN.
#pragma once

#include <limits>

#include "cpu/simd.h"

namespace sild::SILD_LEVEL {

template <class A>
struct Format {
  static constexpr bool kDouble = sizeof(A) == 8;
  static constexpr int kMantissa = std::numeric_limits<A>::digits - 1;
  static constexpr int kBias = std::numeric_limits<A>::max_exponent - 1;
  static constexpr A kUnderflow = kDouble ? -708 : -87;  // exp() below this is not a normal number
  // Terms of the two series that reach the format's precision on their reduced ranges.
  static constexpr int kExpTerms = kDouble ? 13 : 6, kLogTerms = kDouble ? 11 : 5;
  // log(2) in two parts, of which the first multiplies exactly.
  static constexpr A kLog2High = 0.693145751953125, kLog2Low = 1.4286068203094173e-6;
};

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }

// exp(x) = power * (1 + rest), for x below overflow.
template <class A>
struct Exponential {
  Vec<A> power, rest;

  SILD_INLINE explicit Exponential(Vec<A> x) {
    using F = Format<A>;
    constexpr A kRound = A(3) * (Int<A>(1) << (F::kMantissa - 1)) + F::kBias;
    // The clamp lands on the exponent whose bits are zero, so that `power` underflows to 0.
    x = max(splat<A>(F::kUnderflow - 1), x);
    const Vec<A> shifted = x * A(1.4426950408889634) + kRound, n = shifted - kRound;
    const Vec<A> r = x - n * F::kLog2High - n * F::kLog2Low;
    Vec<A> series = splat<A>(inverse_factorial(F::kExpTerms));
    unroll<F::kExpTerms - 1>([&](auto i) SILD_LAMBDA {
      constexpr A kTerm = inverse_factorial(F::kExpTerms - 1 - i);
      series = series * r + kTerm;
    });
    rest = series * r;
    power = bit_cast<Vec<A>>(bit_cast<Index<A>>(shifted) << F::kMantissa);
  }
};

template <class A>
SILD_INLINE Vec<A> exp(Vec<A> x) {
  const Exponential<A> e(x);
  return e.power * e.rest + e.power;
}

template <class A>
SILD_INLINE Vec<A> expm1(Vec<A> x) {
  const Exponential<A> e(x);
  return e.power * e.rest + (e.power - 1);
}

// For finite x > -1.
template <class A>
SILD_INLINE Vec<A> log1p(Vec<A> x) {
  using F = Format<A>;
  // 1 + x = 2^n * (1 + f) with 1 + f between sqrt(1/2) and sqrt(2); log(1 + f) = 2 atanh(s).
  const Index<A> bits = bit_cast<Index<A>>(x + 1);
  const Index<A> n = (bits - bit_cast<Int<A>>(A(0.7071067811865476))) >> F::kMantissa;
  const Vec<A> f = n == 0 ? x : bit_cast<Vec<A>>(bits - (n << F::kMantissa)) - 1;
  const Vec<A> s = f / (f + 2), square = s * s;
  Vec<A> series = x * 0;
  unroll<F::kLogTerms>(
      [&](auto i) SILD_LAMBDA { series = series * square + A(2) / (2 * (F::kLogTerms - i) - 1); });
  return s * series + __builtin_convertvector(n, Vec<A>) * A(0.6931471805599453);
}

template <class V>
SILD_INLINE V abs(V x) {
  return max(-x, x);
}

// sigmoid(x) and sigmoid(-x), each to full relative precision.
template <class A>
SILD_INLINE void sigmoids(Vec<A> x, Vec<A>& of_x, Vec<A>& of_minus_x) {
  const Vec<A> e = exp<A>(-abs(x)), large = 1 / (1 + e), small = e * large;
  of_x = x > 0 ? large : small;
  of_minus_x = x > 0 ? small : large;
}

}  // namespace sild::SILD_LEVEL
