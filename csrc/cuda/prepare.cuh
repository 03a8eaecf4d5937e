// What the kernels that prepare a graph share. A thread owns one index of each array in its pass.
#pragma once

#include "cuda/common.cuh"
#include "cuda/prepare.h"

namespace sild::cuda {

SILD_INLINE int64_t own_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// Launches a thread for each index of the longest array.
template <class Args>
void launch_over(void (*kernel)(Args), std::initializer_list<int64_t> lengths, uintptr_t stream,
                 const Args& args) {
  const int64_t blocks = ceil_div(std::max(lengths), kThreads);
  if (blocks > 0) launch(kernel, dim3(unsigned(blocks)), dim3(kThreads), stream, args);
}

SILD_INLINE int32_t clamp_id(int64_t id, int64_t count) {
  return int32_t(id < 0 ? 0 : id < count ? id : count - 1);
}

inline int64_t plan_length(const PlanHubs& plan) { return plan.num_pieces + int64_t(1); }

SILD_INLINE void pad_plan(const PlanHubs& plan, int64_t i) {
  if (i == 0) *plan.counter = 0;
  if (i <= plan.num_hubs) plan.hubs[i] = -1, plan.hubs[plan.num_hubs + 1 + i] = 0;
  if (i < plan.num_pieces) plan.pieces[i] = plan.num_hubs;
}

SILD_INLINE void write_key(const EdgeKeys& args, int64_t i) {
  pad_plan(args.plan, i);
  if (i < args.num_edges) args.keys[i] = clamp_id(args.row[i], args.plan.num_rows);
}

}  // namespace sild::cuda
