// Threads and pages.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sild {
namespace {

// A few microseconds of work, counted in elements touched: less is not worth handing to another
// thread.
constexpr int64_t kGrain = 1 << 15;

inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Runs tasks [0, count). Each thread calls `start()` once, and its result with each task.
//
// A thread works through its own stretch before it helps with the others'. Two threads that
// write side by side would fault on the same fresh huge page, and both would zero one.
template <class Start>
void parallel_workers(int64_t count, int threads, Start start) {
  threads = int(std::min<int64_t>(threads, count));
  if (threads <= 1) {
    auto work = start();
    for (int64_t task = 0; task < count; ++task) work(task);
    return;
  }
  struct alignas(64) Cursor {
    std::atomic<int64_t> next;
  };
  std::vector<Cursor> cursors(threads);
  for (int i = 0; i < threads; ++i) cursors[i].next = count * i / threads;
  std::exception_ptr failure;
  std::atomic<int> arrivals{0};
#pragma omp parallel num_threads(threads)
  try {
    const int own = arrivals++;
    auto work = start();
    for (int i = 0; i < threads; ++i) {
      const int stretch = (own + i) % threads;
      const int64_t end = count * (stretch + 1) / threads;
      for (int64_t task; (task = cursors[stretch].next++) < end;) work(task);
    }
  } catch (...) {
#pragma omp critical
    failure = std::current_exception();
  }
  if (failure) std::rethrow_exception(failure);
}

template <class Body>
void parallel_for(int64_t count, int threads, Body body) {
  parallel_workers(count, threads, [&] { return body; });
}

// Calls `body(begin, end)` on stretches of [0, count), where one index costs `cost` elements.
template <class Body>
void parallel_ranges(int64_t count, int64_t cost, int threads, Body body) {
  const int64_t step = ceil_div(kGrain, std::max<int64_t>(cost, 1));
  parallel_for(ceil_div(count, step), threads,
               [&](int64_t task) { body(task * step, std::min(count, (task + 1) * step)); });
}

// Asks for huge pages under a fresh output. Small-page faults can cost more than the kernel.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 1 << 21;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t begin = (start + kPage - 1) & -kPage, end = (start + bytes) & -kPage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace
}  // namespace sild
