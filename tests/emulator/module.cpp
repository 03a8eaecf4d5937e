// The extension's binding and CUDA kernels as one host module.
#define SILD_MODULE _sild_emulator
#define SILD_GPU_ONLY

#include "fibers.h"
//
#include "cuda/attention.cu"
#include "cuda/gather.cu"
#include "cuda/prepare.cu"
#include "cuda/stamp_weights.cu"
// Last, since a kernel must be specialised before the binding names it.
#include "binding.cpp"

// Small enough for test graphs to be gathered in column panels.
int64_t sild::cuda::cache_bytes() { return 32 << 10; }
