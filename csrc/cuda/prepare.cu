// From an edge list to rows, around the sort; the list of the hubs; and the communities.
#include "cuda/prepare.cuh"
#include "vote.h"

namespace sild::cuda {

// One atomic hands out a hub's number and its pieces together. Their order differs between runs,
// which changes no sum: a hub adds only its own pieces.
SILD_INLINE void list_if_hub(const PlanHubs& plan, int32_t row, int32_t edges) {
  if (edges <= kPiece) return;
  const int32_t count = (edges - 1) / kPiece + 1;
  const auto taken = atomicAdd(plan.counter, static_cast<unsigned long long>(count) << 32 | 1);
  const int32_t hub = int32_t(taken), first = int32_t(taken >> 32);
  int32_t* firsts = plan.hubs + plan.num_hubs + 1;
  plan.hubs[hub] = row, firsts[hub] = first, firsts[hub + 1] = first + count;
  for (int32_t piece = first; piece < first + count; ++piece) plan.pieces[piece] = hub;
}

// The first of the keys [low, high) that is at least `row`.
SILD_INLINE int32_t row_start(const int32_t* keys, int32_t low, int32_t high, int32_t row) {
  while (low < high) {
    const int32_t middle = low + (high - low) / 2;
    if (keys[middle] < row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

static __global__ void __launch_bounds__(kThreads) keys_kernel(EdgeKeys args) {
  write_key(args, own_index());
}

// Reading the edges in the sort's order limits it. A row searches for its own start, because a
// thread that filled in the rows between two edges could meet millions of empty ones.
static __global__ void __launch_bounds__(kThreads) arrange_kernel(ArrangeEdges args) {
  const int64_t i = own_index();
  const int32_t edges = int32_t(args.num_edges);
  if (i < edges) {
    const int64_t from = args.order ? args.order[i] : i;
    args.sorted_col[i] = clamp_id(args.col[from], args.num_columns);
    const auto move = [&](auto word) {
      using Word = decltype(word);
      static_cast<Word*>(args.sorted_value)[i] = static_cast<const Word*>(args.value)[from];
    };
    if (args.value_bytes == 4) move(int32_t{});
    if (args.value_bytes == 8) move(int64_t{});
  }
  if (i > args.plan.num_rows) return;
  const int32_t row = int32_t(i), begin = row_start(args.keys, 0, edges, row);
  args.plan.ptr[row] = begin;
  if (edges - begin > kPiece && args.keys[begin + kPiece] == row) {
    list_if_hub(args.plan, row, row_start(args.keys, begin + kPiece, edges, row + 1) - begin);
  }
}

static __global__ void __launch_bounds__(kThreads) pad_kernel(PlanHubs plan) {
  pad_plan(plan, own_index());
}

static __global__ void __launch_bounds__(kThreads) hubs_kernel(PlanHubs plan) {
  const int64_t row = own_index();
  if (row < plan.num_rows) list_if_hub(plan, int32_t(row), plan.ptr[row + 1] - plan.ptr[row]);
}

// A thread owns a row, and is bound by its scattered reads of the labels.
static __global__ void __launch_bounds__(kThreads) vote_kernel(Vote args) {
  const int64_t row = own_index();
  if (row < args.csr.num_rows) args.out[row] = commonest_label(args, row);
}

template <>
void run(const Vote& args, Dtype, uintptr_t stream) {
  launch_over(vote_kernel, {args.csr.num_rows}, stream, args);
}

template <>
void run(const EdgeKeys& args, Dtype, uintptr_t stream) {
  launch_over(keys_kernel, {args.num_edges, plan_length(args.plan)}, stream, args);
}

template <>
void run(const ArrangeEdges& args, Dtype, uintptr_t stream) {
  launch_over(arrange_kernel, {args.num_edges, args.plan.num_rows + int64_t(1)}, stream, args);
}

template <>
void run(const PlanHubs& plan, Dtype, uintptr_t stream) {
  launch_over(pad_kernel, {plan_length(plan)}, stream, plan);
  launch_over(hubs_kernel, {plan.num_rows}, stream, plan);
}

}  // namespace sild::cuda
