// Combining values across the threads of a warp or a block.
#pragma once

#include <cstdint>

namespace treadle::cuda {

inline constexpr int warp_size = 32;

// Every lane gets the result.
template <class T, class Combine>
__device__ __forceinline__ T reduce_warp(T value, const Combine& combine) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

// A block as the team of a row.
struct Block {
  // Shared memory with a place for each warp.
  int64_t* partials;

  __device__ int64_t member() const { return threadIdx.x; }
  __device__ int64_t size() const { return blockDim.x; }

  template <class T, class Combine>
  __device__ T reduce(T value, const Combine& combine) const {
    value = reduce_warp(value, combine);
    if (blockDim.x == warp_size) return value;
    T* places = reinterpret_cast<T*>(partials);
    if (threadIdx.x % warp_size == 0) places[threadIdx.x / warp_size] = value;
    __syncthreads();
    value = places[0];
    for (unsigned warp = 1; warp < blockDim.x / warp_size; ++warp) value = combine(value, places[warp]);
    __syncthreads();
    return value;
  }
};

}  // namespace treadle::cuda
