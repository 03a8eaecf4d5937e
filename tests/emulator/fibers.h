// Runs a CUDA kernel's own source on the host. Each thread of a block is a fiber, which gives way
// to the others at a warp's exchange or an atomic. The kernels use no shared memory, so there is no
// other barrier.
#pragma once

#define SILD_EMULATED
#define __launch_bounds__(...)

#include <ucontext.h>
#include <vector_types.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <utility>
#include <vector>

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

namespace fibers {

struct Lane {
  uint64_t offered, received;
  unsigned waits_for = 0;  // the mask of the exchange that it is in
  bool finished = false;
};

struct Fiber {
  ucontext_t context;
  std::vector<char> stack = std::vector<char>(1 << 16);
  int thread;
};

inline std::vector<Lane> lanes;
inline std::vector<Fiber*> idle;
inline Fiber* current;
inline ucontext_t scheduler;
inline std::function<void()> body;
inline const char* fault;
inline int64_t progress, launches;

inline void yield() { swapcontext(&current->context, &scheduler); }

inline void fiber_main() {
  for (;; yield()) {
    body();
    lanes[current->thread].finished = true, ++progress;
  }
}

inline Fiber* take_fiber() {
  if (!idle.empty()) {
    Fiber* fiber = idle.back();
    idle.pop_back();
    return fiber;
  }
  Fiber* fiber = new Fiber;
  getcontext(&fiber->context);
  fiber->context.uc_stack = {fiber->stack.data(), 0, fiber->stack.size()};
  makecontext(&fiber->context, fiber_main, 0);
  return fiber;
}

inline void run_block(bool reversed) {
  const int count = blockDim.x * blockDim.y;
  lanes.assign(count, Lane{});
  std::vector<Fiber*> waiting;
  auto resume = [&](Fiber* fiber) {
    current = fiber;
    threadIdx = {fiber->thread % blockDim.x, fiber->thread / blockDim.x, 0};
    swapcontext(&scheduler, &fiber->context);
    (lanes[fiber->thread].finished ? idle : waiting).push_back(fiber);
  };
  for (int i = 0; i < count; ++i) {
    Fiber* fiber = take_fiber();
    fiber->thread = reversed ? count - 1 - i : i;
    resume(fiber);
  }
  while (!waiting.empty() && !fault) {
    const int64_t before = progress;
    std::vector<Fiber*> round;
    round.swap(waiting);
    for (Fiber* fiber : round) resume(fiber);
    if (progress == before) fault = "an exchange waits for a lane that never comes";
  }
  if (fault) throw std::runtime_error(fault);
}

// Waits for every lane of `mask` to offer a value with that same mask. Each then receives
// `resolve(warp, lane)`, which reads the offers of the warp's lanes.
template <class T, class Resolve>
uint64_t exchange(unsigned mask, T value, Resolve resolve) {
  const int own = current->thread % 32, first = current->thread - own;
  Lane* warp = &lanes[first];
  if (!(mask >> own & 1)) fault = "a lane is not in the mask";
  warp[own].offered = 0, warp[own].waits_for = mask, ++progress;
  std::memcpy(&warp[own].offered, &value, sizeof value);
  bool complete = true;
  for (unsigned rest = mask; rest && complete; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    complete = first + lane < int(lanes.size()) && warp[lane].waits_for == mask;
  }
  for (unsigned rest = complete ? mask : 0; rest; rest &= rest - 1) {
    const int lane = __builtin_ctz(rest);
    warp[lane].received = resolve(warp, lane), warp[lane].waits_for = 0;
  }
  while (warp[own].waits_for) yield();
  return warp[own].received;
}

// The lanes of `mask` that offered `value`.
inline unsigned offering(const Lane* warp, unsigned mask, uint64_t value) {
  unsigned found = 0;
  for (int lane = 0; lane < 32; ++lane) {
    if (mask >> lane & 1 && warp[lane].offered == value) found |= 1u << lane;
  }
  return found;
}

// The other threads get a turn first, so what this one has read may be out of date.
template <class T, class Update>
T atomic(T* address, Update update) {
  ++progress, yield(), ++progress;
  return std::exchange(*address, update(*address));
}

}  // namespace fibers

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  const uint64_t bits = fibers::exchange(mask, value, [=](const fibers::Lane* warp, int lane) {
    if (!(mask >> (lane ^ step) & 1)) fibers::fault = "a lane reads one outside the mask";
    return fibers::fault ? 0 : warp[lane ^ step].offered;
  });
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

inline unsigned __ballot_sync(unsigned mask, bool vote) {
  return fibers::exchange(mask, vote, [=](auto* warp, int) { return offering(warp, mask, 1); });
}

inline unsigned __match_any_sync(unsigned mask, unsigned long long value) {
  return fibers::exchange(
      mask, value, [=](auto* warp, int lane) { return offering(warp, mask, warp[lane].offered); });
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }

// On integers only: with floats, the order of the threads would show in the result.
template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
T atomicAdd(T* address, T value) {
  return fibers::atomic(address, [=](T old) { return old + value; });
}

inline int atomicCAS(int* address, int expected, int value) {
  return fibers::atomic(address, [=](int old) { return old == expected ? value : old; });
}

namespace sild::cuda {

// Half of the launches run their blocks and threads backwards, in a pattern with no period, so a
// kernel that depends on their order cannot keep giving the same bits.
template <class... Args>
void launch(void (*kernel)(Args...), dim3 grid, dim3 block, uintptr_t, Args... args) {
  const bool reversed = __builtin_parityll(++fibers::launches);
  const unsigned threads = block.x * block.y * block.z;
  if (!grid.x || !grid.y || grid.y > 65535 || !threads || threads > 256 || block.z * grid.z != 1) {
    throw std::runtime_error("invalid launch configuration");
  }
  gridDim = grid, blockDim = block, fibers::fault = nullptr;
  fibers::body = [&] { kernel(args...); };
  const uint64_t count = uint64_t(grid.x) * grid.y;
  for (uint64_t i = 0; i < count; ++i) {
    const uint64_t index = reversed ? count - 1 - i : i;
    blockIdx = {unsigned(index % grid.x), unsigned(index / grid.x), 0};
    fibers::run_block(reversed);
  }
}

}  // namespace sild::cuda
