// Questions about the current device.
#include "cuda/common.cuh"

namespace sild::cuda {

static __global__ void nothing() {}

std::string probe() {
  cudaFuncAttributes attributes;
  const cudaError_t error = cudaFuncGetAttributes(&attributes, nothing);
  cudaGetLastError();
  return error == cudaSuccess ? "" : cudaGetErrorString(error);
}

int64_t cache_bytes() {
  int device = 0, bytes = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&bytes, cudaDevAttrL2CacheSize, device);
  return bytes;
}

}  // namespace sild::cuda
