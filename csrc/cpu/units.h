// A unit is kUsed neighbouring values of a row, a power of two, that move with no mask.
//
// A row is covered by units of which the last is moved back to end with it. A masked access would
// be slow without AVX-512, and with it would bring in a cache line that nothing needs.
#pragma once

#include "cpu/simd.h"

namespace sild::SILD_LEVEL {

template <class T, int kUsed>
struct Unit {
  static constexpr int kVectors = 1;
  Vec<Acc<T>> value{};

  static SILD_INLINE Unit read(const T* from) { return {load<kUsed>(from)}; }
  SILD_INLINE void add(Acc<T> scale, const Unit& other) { value += scale * other.value; }

  template <class To>
  SILD_INLINE void write(To* to) const {
    store<kUsed>(to, value);
  }
};

// A whole vector of bfloat16 widens into its even and its odd values with no shuffle.
template <>
struct Unit<BFloat, 2 * kLanes<float>> {
  static constexpr int kVectors = 2;
  Vec<float> even{}, odd{};

  static SILD_INLINE Unit read(const BFloat* from) {
    Bits both = load_bytes<Bits, sizeof(Bits)>(from);
#ifdef __AVX2__
    asm("" : "+v"(both));  // Or the compiler loads it once for each half.
#endif
    return {bit_cast<Vec<float>>(both << 16), bit_cast<Vec<float>>(both & 0xffff0000)};
  }

  SILD_INLINE void add(float scale, const Unit& other) {
    even += scale * other.even, odd += scale * other.odd;
  }

  SILD_INLINE void write(BFloat* to) const {
    const Bits both = BFloat::round(even) >> 16 | (BFloat::round(odd) & 0xffff0000);
    std::memcpy(static_cast<void*>(to), &both, sizeof both);
  }

  SILD_INLINE void write(float* to) const {
    const Index<float> lane = lane_numbers<float>();
    unroll<2>([&](auto half) SILD_LAMBDA {
      const Index<float> from = (lane + half * kLanes<float>) >> 1;
      store(to + half * kLanes<float>, lane & 1 ? permute(odd, from) : permute(even, from));
    });
  }
};

template <class T>
constexpr int kWidestUnit = kLanes<Acc<T>> * (std::is_same_v<T, BFloat> ? 2 : 1);

// Calls `body` with the widest unit that `size` values fill, as a constant.
template <int kWidest, class Body>
SILD_INLINE auto with_unit(int64_t size, Body body) {
  if constexpr (kWidest > 1) {
    if (size < kWidest) return with_unit<kWidest / 2>(size, body);
  }
  return body(std::integral_constant<int, kWidest>{});
}

}  // namespace sild::SILD_LEVEL
