// What tests can see of the emulator, and make it do. tests/python/cuda/emulator_controls.py repeats the fields.
#pragma once

#include <atomic>
#include <cstdint>

namespace treadle::cuda::emulator {

struct Controls {
  using Number = std::atomic<int64_t>;
  using Work = std::atomic<void (*)()>;

  // How cuBLASLt says that it has no algorithm. With the last, it has one, but only for the shape that it was asked
  // about.
  enum Refusal : int64_t {
    none,
    empty_list,
    heuristic_not_supported,
    matmul_not_supported,
    result_not_supported,
    check_not_supported,
    workspace_too_small,
    other_shape_not_supported,
  };

  // Kernels and GEMMs that were started one by one.
  Number launches;
  Number captures;
  Number replays;
  Number large_copies;
  Number allocations;
  Number stream_waits;
  Number device_waits;
  Number library_gemms;
  // The last GEMM's algorithm was both chosen for this much and given it.
  Number gemm_workspace_bytes;
  // The most blocks that a kernel has had.
  Number max_blocks;
  // There is a bit for each GPU whose context has been used.
  Number used_gpus;

  // If set, the next wait fails as one does after an illegal access.
  Number is_broken;
  Number is_reversed;
  Number gemm_refusal;
  // If not 0, these replace the driver's version of CUDA, and limit the bytes that can be allocated.
  Number driver_version;
  Number max_allocated_bytes;
  // The caller's work on CUDA's default stream and on another. Each is done as late as can be: when it is waited for.
  Work default_stream_work;
  Work other_stream_work;

  // These exist now.
  Number graphs;
  Number allocated_bytes;
};

}  // namespace treadle::cuda::emulator

extern "C" treadle::cuda::emulator::Controls treadle_cuda_controls;
