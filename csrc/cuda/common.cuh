// What the CUDA kernels share: the launch, wide loads, teams of lanes and the pass over hubs.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <initializer_list>
#include <stdexcept>

#include "cuda/tuning.h"
#include "hubs.h"

namespace sild::cuda {

constexpr int kThreads = kTuning.threads, kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int64_t kMostBlocksInY = 65535;

#ifndef SILD_EMULATED
template <class... Args>
void launch(void (*kernel)(Args...), dim3 grid, dim3 block, uintptr_t stream, Args... args) {
  kernel<<<grid, block, 0, reinterpret_cast<cudaStream_t>(stream)>>>(args...);
  if (const cudaError_t error = cudaGetLastError()) {
    throw std::runtime_error(std::string("a CUDA launch failed: ") + cudaGetErrorString(error));
  }
}
#endif

// The size of the current device's L2 cache.
int64_t cache_bytes();

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The smallest power of two that covers `count`, up to a warp.
__host__ __device__ inline int team_size(int64_t count) {
  int size = 1;
  while (size < count && size < kWarp) size *= 2;
  return size;
}

// kCount neighbouring values that move in one instruction.
template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T values[kCount];
};

// The same values in the accumulator's type.
template <class A, int kCount>
struct Values {
  A at[kCount] = {};

  template <class T>
  static SILD_INLINE Pack<T, kCount> fetch(const T* from) {
    return *reinterpret_cast<const Pack<T, kCount>*>(from);
  }

  template <class T>
  SILD_INLINE void add(A weight, const Pack<T, kCount>& pack) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) at[i] += weight * A(pack.values[i]);
  }

  template <class T>
  static SILD_INLINE A dot(const Pack<T, kCount>& a, const Pack<T, kCount>& b) {
    A sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum += A(a.values[i]) * A(b.values[i]);
    return sum;
  }

  template <class T>
  SILD_INLINE void write(T* to, A scale = 1) const {
    Pack<T, kCount> pack;
#pragma unroll
    for (int i = 0; i < kCount; ++i) pack.values[i] = T(at[i] * scale);
    *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
  }

  // For a piece's partial sums, which are few and need not be aligned.
  SILD_INLINE void write_each(A* to) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) to[i] = at[i];
  }
};

// Rows a stride apart. With the stride in bytes and no sign, finding one takes two instructions.
template <class T>
struct Rows {
  const char* first;
  uint64_t stride;

  SILD_INLINE Rows(const T* first, int64_t stride)
      : first(reinterpret_cast<const char*>(first)), stride(stride * sizeof(T)) {}

  SILD_INLINE const T* operator[](uint32_t row) const {
    return reinterpret_cast<const T*>(first + row * stride);
  }
};

// Calls `body(T{}, count)` with the widest pack, up to 16 bytes, that the operands are aligned to.
template <class T, int kCount = 16 / sizeof(T), class Body>
void with_pack(int64_t width, std::initializer_list<Strided> operands, Body body) {
  if constexpr (kCount > 1) {
    uint64_t offsets = width * sizeof(T);
    for (const Strided& each : operands) {
      offsets |= reinterpret_cast<uintptr_t>(each.data) |
                 (each.block_stride | each.row_stride) * sizeof(T);
    }
    if (offsets % (kCount * sizeof(T))) return with_pack<T, kCount / 2>(width, operands, body);
  }
  body(T{}, std::integral_constant<int, kCount>{});
}

template <class Body>
void with_pack(Dtype dtype, int64_t width, std::initializer_list<Strided> operands, Body body) {
  with_dtype<__half, __nv_bfloat16>(
      dtype, [&](auto type) { with_pack<decltype(type)>(width, operands, body); });
}

// `size` neighbouring lanes, a power of two. blockDim.x must be a multiple of it.
struct Team {
  int size, rank;
  unsigned mask;

  SILD_INLINE explicit Team(int size) : size(size), rank(threadIdx.x & (size - 1)) {
    const int lane = (threadIdx.y * blockDim.x + threadIdx.x) % kWarp;
    mask = kAllLanes >> (kWarp - size) << (lane - rank);
  }

  template <class A>
  SILD_INLINE A sum(A value) const {
    for (int step = size / 2; step > 0; step /= 2) value += __shfl_xor_sync(mask, value, step);
    return value;
  }

  template <class A>
  SILD_INLINE A max(A value) const {
    for (int step = size / 2; step > 0; step /= 2) {
      const A other = __shfl_xor_sync(mask, value, step);
      value = other > value ? other : value;
    }
    return value;
  }
};

// A block is blockDim.y tasks of blockDim.x threads each, so narrow tasks share a warp. Whatever of
// a task is wider than a block is cut into `panels` along the grid's y.
struct Shape {
  dim3 grid, block;

  Shape(int64_t tasks, int64_t lanes, int64_t panels)
      : grid(unsigned(ceil_div(tasks, kThreads / lanes)),
             unsigned(std::min(panels, kMostBlocksInY))),
        block(unsigned(lanes), unsigned(kThreads / lanes)) {}
};

SILD_INLINE int64_t own_task() { return int64_t(blockIdx.x) * blockDim.y + threadIdx.y; }

inline int64_t tasks_of(const Csr& csr) { return int64_t(csr.num_pieces) + csr.num_rows; }

// The pieces come first: they are the longest tasks, so they must not be the last to start.
SILD_INLINE bool own_span(const Csr& csr, Span& span) {
  const int64_t row = own_task() - csr.num_pieces;
  if (row < 0) return piece_span(csr, int32_t(own_task()), span);
  return row < csr.num_rows && row_span(csr, int32_t(row), span);
}

// Calls `use(edge, fetch(edge, column))` in order, with kInFlight fetches issued before a use.
template <int kInFlight, class Fetch, class Use>
SILD_INLINE void for_edges(const Csr& csr, const Span& span, Fetch fetch, Use use) {
  const int count = span.end - span.begin;
  for (int done = 0; done < count; done += kInFlight) {
    const int32_t first = span.begin + done;
    // Left uninitialised, these would stay alive across rounds, and the loads would wait in turn.
    int32_t columns[kInFlight] = {};
    decltype(fetch(0, 0)) fetched[kInFlight] = {};
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i < count) columns[i] = csr.col[first + i];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i < count) fetched[i] = fetch(first + i, columns[i]);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (done + i < count) use(first + i, fetched[i]);
    }
  }
}

// A warp owns some items of one hub at a time, and a team of its lanes one item. It is bound by the
// latency of the hub's chain of pieces, so the longer that is, the larger the team.
template <class Merge>
static __global__ void __launch_bounds__(kThreads)
    merge_kernel(Csr csr, int64_t items, Merge merge) {
  constexpr int kPiecesInALane = 4;
  for (int64_t task = own_task(); task < csr.num_hubs; task += gridDim.x * blockDim.y) {
    const Hub hub(csr, task);
    if (hub.row < 0) return;  // The rest is padding too.
    const Team team(team_size((hub.last - hub.first) / kPiecesInALane));
    const int teams = kWarp / team.size;
    for (int64_t item = blockIdx.y * teams + threadIdx.x / team.size; item < items;
         item += gridDim.y * teams) {
      merge(hub, item, team);
    }
  }
}

template <class Merge>
void merge_hubs(const Csr& csr, int64_t items, uintptr_t stream, Merge merge) {
  if (csr.num_hubs == 0) return;
  Shape shape(csr.num_hubs, kWarp, std::min<int64_t>(items, kWarp));
  shape.grid.x = std::min(shape.grid.x, kTuning.merge_blocks / shape.grid.y);
  launch(merge_kernel<Merge>, shape.grid, shape.block, stream, csr, items, merge);
}

}  // namespace sild::cuda
