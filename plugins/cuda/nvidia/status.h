// The status codes of CUDA and cuBLASLt as Treadle's errors.
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include <string>

#include "treadle/error.h"

namespace treadle::cuda {

inline std::string describe(cudaError_t status) {
  return std::string(cudaGetErrorString(status)) + " (" + cudaGetErrorName(status) + ")";
}

// `task` completes "cannot ...".
inline void require(cudaError_t status, const char* task) {
  if (status == cudaSuccess) return;
  // The runtime would report it again after the next launch.
  cudaGetLastError();
  const std::string message = std::string("cannot ") + task + ": " + describe(status);
  if (status == cudaErrorMemoryAllocation) throw LimitError(message);
  throw KernelError(message);
}

inline void require(cublasStatus_t status, const char* task) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw KernelError(std::string("cuBLASLt cannot ") + task + ": " + cublasLtGetStatusString(status));
}

}  // namespace treadle::cuda
