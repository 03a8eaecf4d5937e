// Runs a CUDA kernel's own source on the host. Each thread of a block is a fiber, which gives way
// to the others at a shuffle. The kernels use no shared memory, so there is no other barrier.
#pragma once

#define SILD_EMULATED
#define __launch_bounds__(...)

#include <ucontext.h>
#include <vector_types.h>

#include <cstdint>
#include <cstring>
#include <functional>
#include <stdexcept>
#include <vector>

inline uint3 threadIdx, blockIdx;
inline dim3 blockDim, gridDim;

namespace fibers {

// What a lane has offered to its shuffles. A partner can be at most one shuffle behind.
struct Lane {
  uint64_t values[2];
  unsigned masks[2];
  int64_t shuffles = 0;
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
inline int64_t progress;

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
    if (progress == before) fault = "a shuffle waits for a lane that never comes";
  }
  if (fault) throw std::runtime_error(fault);
}

}  // namespace fibers

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int step) {
  using namespace fibers;
  const int own = current->thread, warp = own / 32 * 32;
  const int64_t number = ++lanes[own].shuffles, slot = number % 2;
  std::memcpy(&lanes[own].values[slot], &value, sizeof value);
  lanes[own].masks[slot] = mask, ++progress;
  if (!(mask >> own % 32 & 1) || !(mask >> (own ^ step) % 32 & 1))
    fault = "a lane is not in the mask";
  for (int lane = warp; lane < warp + 32; ++lane) {
    if (!(mask >> lane % 32 & 1)) continue;
    while (lane >= int(lanes.size()) || lanes[lane].shuffles < number) yield();
    if (lanes[lane].masks[slot] != mask) fault = "lanes disagree about a shuffle's mask";
  }
  std::memcpy(&value, &lanes[own ^ step].values[slot], sizeof value);
  return value;
}

namespace sild::cuda {

// Every other launch runs its blocks and threads backwards, so a kernel that depends on their
// order cannot give the same bits twice.
template <class... Args>
void launch(void (*kernel)(Args...), dim3 grid, dim3 block, uintptr_t, Args... args) {
  static bool reversed = false;
  reversed = !reversed;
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
