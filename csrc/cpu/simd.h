// Vectors of the width that this file is being compiled for, and their loads and stores.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define SILD_LAMBDA __attribute__((always_inline))

namespace sild::SILD_LEVEL {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32, kRegisters = 16;
#else
constexpr int kVectorBytes = 16, kRegisters = 16;
#endif

template <class E, int kCount>
struct VectorOf {
  typedef E type __attribute__((vector_size(kCount * sizeof(E))));
};
template <class A>
constexpr int kLanes = kVectorBytes / sizeof(A);
// As many values of type E as a vector of A has lanes.
template <class A, class E = A>
using Vec = typename VectorOf<E, kLanes<A>>::type;
template <class A>
using Int = std::conditional_t<sizeof(A) == 8, int64_t, int32_t>;
template <class A>
using Index = Vec<A, Int<A>>;

template <class To, class From>
SILD_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <class A>
SILD_INLINE Vec<A> splat(A value) {
  return value - Vec<A>{};
}

// Calls `body` with the constants 0 to kCount - 1, so that arrays indexed by them stay in
// registers.
template <class Body, int... kIndex>
SILD_INLINE void unroll(Body body, std::integer_sequence<int, kIndex...>) {
  (body(std::integral_constant<int, kIndex>{}), ...);
}
template <int kCount, class Body>
SILD_INLINE void unroll(Body body) {
  unroll(body, std::make_integer_sequence<int, kCount>{});
}

// Calls `body` with `count`, which is from 1 to kMost, as a constant.
template <int kMost, class Body>
SILD_INLINE void with_constant(int64_t count, Body body) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_constant<kMost - 1>(count, body);
  }
  body(std::integral_constant<int, kMost>{});
}

// The conversions of the 16-bit floats, all rounding to the nearest even.
using Bits = Vec<float, uint32_t>;
using HalfBits = Vec<float, uint16_t>;

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(float value) : bits(narrow(splat(value))[0]) {}

  static SILD_INLINE Vec<float> widen(HalfBits half) {
#if defined(__AVX512F__)
    return _mm512_maskz_cvtph_ps(0xffff, bit_cast<__m256i>(half));
#elif defined(__AVX2__)
    return _mm256_cvtph_ps(bit_cast<__m128i>(half));
#else
    const Bits all = __builtin_convertvector(half, Bits), size = (all & 0x7fff) << 13;
    const Bits scaled = bit_cast<Bits>(bit_cast<Vec<float>>(size) * 0x1p112f);
    return bit_cast<Vec<float>>((size >= 0xf800000 ? size | 0x7f800000 : scaled) | all >> 15 << 31);
#endif
  }

  static SILD_INLINE HalfBits narrow(Vec<float> value) {
#if defined(__AVX512F__)
    return bit_cast<HalfBits>(_mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__AVX2__)
    return bit_cast<HalfBits>(_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#else
    const Bits all = bit_cast<Bits>(value), size = all & 0x7fffffff;
    const Bits subnormal = bit_cast<Bits>(bit_cast<Vec<float>>(size) + 0.5f) - 0x3f000000;
    const Bits normal = (size - 0x38000000 + 0xfff + (size >> 13 & 1)) >> 13;
    const Bits beyond = size > 0x7f800000 ? Bits{} + 0x7e00 : Bits{} + 0x7c00;
    const Bits half = size < 0x38800000 ? subnormal : size < 0x47800000 ? normal : beyond;
    return __builtin_convertvector(half | all >> 31 << 15, HalfBits);
#endif
  }
};

struct BFloat {
  uint16_t bits;

  BFloat() = default;
  explicit BFloat(float value) : bits(narrow(splat(value))[0]) {}

  static SILD_INLINE Vec<float> widen(HalfBits half) {
#if defined(__AVX512F__)
    const auto wide = bit_cast<Bits>(_mm512_maskz_cvtepu16_epi32(0xffff, bit_cast<__m256i>(half)));
#elif defined(__AVX2__)
    const auto wide = bit_cast<Bits>(_mm256_cvtepu16_epi32(bit_cast<__m128i>(half)));
#else
    const auto wide = __builtin_convertvector(half, Bits);
#endif
    return bit_cast<Vec<float>>(wide << 16);
  }

  // The result is in the upper half of each lane.
  static SILD_INLINE Bits round(Vec<float> value) {
    const Bits all = bit_cast<Bits>(value);
    return value == value ? all + 0x7fff + (all >> 16 & 1) : Bits{} + 0x7fc00000;
  }

  static SILD_INLINE HalfBits narrow(Vec<float> value) {
    return __builtin_convertvector(round(value) >> 16, HalfBits);
  }
};

template <class Body>
void with_dtype(Dtype dtype, Body body) {
  sild::with_dtype<Half, BFloat>(dtype, body);
}

template <class A>
SILD_INLINE Index<A> lane_numbers() {
  Index<A> numbers{};
  unroll<kLanes<A>>([&](auto lane) SILD_LAMBDA { numbers[int(lane)] = lane; });
  return numbers;
}

// The first `count` lanes of a vector. The others load as zero, and their memory is not touched.
template <class A>
struct First {
  int count;
#if defined(__AVX512F__)
  __mmask16 mask;
  SILD_INLINE explicit First(int count = 0) : count(count), mask((1u << count) - 1) {}
#else
  Index<A> mask;
  SILD_INLINE explicit First(int count = 0) : count(count), mask(lane_numbers<A>() < count) {}
#endif
};

// A vector whose first kBytes come from memory, in one plain load. The rest are zero.
template <class V, int kBytes>
SILD_INLINE V load_bytes(const void* from) {
  if constexpr (kBytes <= 8) {
    using Word = std::conditional_t<kBytes == 2, uint16_t,
                                    std::conditional_t<kBytes == 4, uint32_t, uint64_t>>;
    Word word;
    std::memcpy(&word, from, kBytes);
    if constexpr (sizeof(V) <= 16) {
      return bit_cast<V>(typename VectorOf<Word, sizeof(V) / kBytes>::type{word});
    }
  }
#if defined(__AVX2__)
  if constexpr (kBytes <= 16 && sizeof(V) == 32) {
    return bit_cast<V>(_mm256_zextsi128_si256(load_bytes<__m128i, kBytes>(from)));
  }
#endif
#if defined(__AVX512F__)
  if constexpr (kBytes <= 16 && sizeof(V) == 64) {
    return bit_cast<V>(_mm512_zextsi128_si512(load_bytes<__m128i, kBytes>(from)));
  }
  if constexpr (kBytes == 32 && sizeof(V) == 64) {
    return bit_cast<V>(_mm512_maskz_broadcast_i64x4(0xf, load_bytes<__m256i, 32>(from)));
  }
#endif
  V value{};
  std::memcpy(&value, from, kBytes);
  return value;
}

// These two move the first kCount lanes, a power of two, or by default all of them.
template <int kCount = 0, class T>
SILD_INLINE Vec<Acc<T>> load(const T* from) {
  using Raw = std::conditional_t<sizeof(T) == 2, HalfBits, Vec<Acc<T>>>;
  const Raw raw = load_bytes<Raw, kCount ? kCount * sizeof(T) : sizeof(Raw)>(from);
  if constexpr (sizeof(T) == 2) {
    return T::widen(raw);
  } else {
    return raw;
  }
}

template <int kCount = 0, class T>
SILD_INLINE void store(T* to, Vec<Acc<T>> value) {
  constexpr size_t kBytes = (kCount ? kCount : kLanes<Acc<T>>)*sizeof(T);
  if constexpr (sizeof(T) == 2) {
    const HalfBits raw = T::narrow(value);
    std::memcpy(static_cast<void*>(to), &raw, kBytes);
  } else {
    std::memcpy(to, &value, kBytes);
  }
}

template <class T>
SILD_INLINE Vec<Acc<T>> load(const T* from, const First<Acc<T>>& first) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 8) return _mm512_maskz_loadu_pd(first.mask, from);
  if constexpr (sizeof(T) == 4) return _mm512_maskz_loadu_ps(first.mask, from);
  if constexpr (sizeof(T) == 2) {
    return T::widen(bit_cast<HalfBits>(_mm256_maskz_loadu_epi16(first.mask, from)));
  }
#else
#if defined(__AVX2__)
  if constexpr (sizeof(T) == 8) return _mm256_maskload_pd(from, bit_cast<__m256i>(first.mask));
  if constexpr (sizeof(T) == 4) return _mm256_maskload_ps(from, bit_cast<__m256i>(first.mask));
#endif
  if (first.count == kLanes<Acc<T>>) return load(from);
  T lanes[kLanes<Acc<T>>] = {};
  std::copy_n(from, first.count, lanes);
  return load(lanes);
#endif
}

template <class T>
SILD_INLINE void store(T* to, Vec<Acc<T>> value, const First<Acc<T>>& first) {
#if defined(__AVX512F__)
  if constexpr (sizeof(T) == 8) _mm512_mask_storeu_pd(to, first.mask, value);
  if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, first.mask, value);
  if constexpr (sizeof(T) == 2) {
    _mm256_mask_storeu_epi16(to, first.mask, bit_cast<__m256i>(T::narrow(value)));
  }
#else
  // AVX2 has masked stores, but on AMD's cores they are slower than this.
  if (first.count == kLanes<Acc<T>>) return store(to, value);
  T lanes[kLanes<Acc<T>>];
  store(lanes, value);
  unroll<kLanes<Acc<T>> - 1>([&](auto lane) SILD_LAMBDA {
    if (lane < first.count) to[lane] = lanes[lane];
  });
#endif
}

// A store past the caches, to an aligned address. `finish_streaming` orders it with what follows.
template <class A>
SILD_INLINE void stream(A* to, Vec<A> value) {
#if defined(__AVX512F__)
  _mm512_stream_si512(reinterpret_cast<__m512i*>(to), bit_cast<__m512i>(value));
#elif defined(__AVX2__)
  _mm256_stream_si256(reinterpret_cast<__m256i*>(to), bit_cast<__m256i>(value));
#else
  store(to, value);
#endif
}

SILD_INLINE void finish_streaming() {
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

// `load` and `store` for values scattered in memory. A masked access brings in every cache line
// under the whole vector, so these use the shortest one that holds the values.
template <class T>
SILD_INLINE Vec<Acc<T>> load_few(const T* from, const First<Acc<T>>& first) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    if (first.count <= 4) return _mm512_zextps128_ps512(_mm_maskz_loadu_ps(first.mask, from));
    if (first.count <= 8)
      return _mm512_maskz_broadcast_f32x8(0xff, _mm256_maskz_loadu_ps(first.mask, from));
  }
#endif
  return load(from, first);
}

template <class T>
SILD_INLINE void store_few(T* to, Vec<Acc<T>> value, const First<Acc<T>>& first) {
#if defined(__AVX512F__)
  if constexpr (std::is_same_v<T, float>) {
    if (first.count <= 4)
      return _mm_mask_storeu_ps(to, first.mask, __m128{value[0], value[1], value[2], value[3]});
  }
#endif
  store(to, value, first);
}

// Lane i of the result is lane index[i] of `value`.
template <class V, class I>
SILD_INLINE V permute(V value, I index) {
#ifdef __clang__
  V result;
  for (size_t i = 0; i < sizeof value / sizeof value[0]; ++i) result[i] = value[index[i]];
  return result;
#else
  return __builtin_shuffle(value, index);
#endif
}

// The sum of each 2 * kStep lanes, by default all of them, in every one of those.
template <class A, int kStep = kLanes<A> / 2>
SILD_INLINE Vec<A> sum_lanes(Vec<A> value) {
  if constexpr (kStep == 0) {
    return value;
  } else {
    return sum_lanes<A, kStep / 2>(value + permute(value, lane_numbers<A>() ^ kStep));
  }
}

template <class V>
SILD_INLINE V max(V a, V b) {
  return a > b ? a : b;
}

// Prefetches a row of up to kMost values. One not `aligned` to lines may reach into one more.
template <int kMost, class T>
SILD_INLINE void prefetch_row(const T* from, int64_t count, bool aligned) {
  unroll<(kMost * sizeof(T) + 63) / 64>(
      [&](auto line) SILD_LAMBDA { __builtin_prefetch(from + line * (64 / sizeof(T))); });
  if (!aligned) __builtin_prefetch(from + count - 1);
}

// Where a strip's vectors lie: `step` values apart, with the lanes of `each` or of the `last`.
template <class A>
struct Layout {
  int step;
  First<A> each, last;
};

// kCount vectors of one row, held in registers.
template <class A, int kCount>
struct Strip {
  Vec<A> vectors[kCount] = {};

  SILD_INLINE Vec<A>& operator[](int i) { return vectors[i]; }
  SILD_INLINE const Vec<A>& operator[](int i) const { return vectors[i]; }

  template <class T>
  static SILD_INLINE Strip read(const T* from, const Layout<A>& layout) {
    Strip strip;
    unroll<kCount>([&](auto i) SILD_LAMBDA {
      strip[i] = load(from + i * layout.step, i + 1 < kCount ? layout.each : layout.last);
    });
    return strip;
  }

  template <class T>
  SILD_INLINE void write(T* to, const Layout<A>& layout) const {
    unroll<kCount>([&](auto i) SILD_LAMBDA {
      store(to + i * layout.step, vectors[i], i + 1 < kCount ? layout.each : layout.last);
    });
  }

  template <class T>
  static SILD_INLINE void prefetch(const T* from, const First<A>& last, bool aligned) {
    prefetch_row<kCount * kLanes<A>>(from, (kCount - 1) * kLanes<A> + last.count, aligned);
  }
};

template <class T>
bool is_aligned(const Strided& rows, int64_t offset) {
  const auto steps = (rows.block_stride | rows.row_stride | offset) * sizeof(T);
  return (reinterpret_cast<uintptr_t>(rows.data) | steps) % 64 == 0;
}

// Prefetches every cache line of `count` values.
template <class T>
SILD_INLINE void prefetch(const T* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(from + i);
  __builtin_prefetch(from + count - 1);
}

}  // namespace sild::SILD_LEVEL
