// cuBLASLt as its documentation states it: D = alpha op(A) B + beta C + bias, on column-major matrices.
#include <cublasLt.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "tests/emulator/controls.h"
#include "tests/emulator/streams.h"
#include "treadle/extend/tensor_view.h"

struct EmulatedCublas {};

struct EmulatedLayout {
  treadle::DType type;
  int64_t rows;
  int64_t columns;
  int64_t column_stride;
  int32_t batch = 1;
  int64_t batch_stride = 0;

  std::byte* column(const void* data, int64_t matrix, int64_t index) const {
    return static_cast<std::byte*>(const_cast<void*>(data)) +
           (matrix * batch_stride + index * column_stride) * treadle::size_of(type);
  }

  // Gives the columns one after the other.
  std::vector<float> read(const void* data, int64_t matrix) const {
    std::vector<float> values(rows * columns);
    for (int64_t index = 0; index < columns; ++index) {
      treadle::convert_elements(type, column(data, matrix, index), treadle::DType::float32, &values[index * rows],
                                rows);
    }
    return values;
  }
};

struct EmulatedOperation {
  cublasComputeType_t compute_type;
  cublasOperation_t a_form = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct EmulatedPreference {
  cublasLtMatmulAlgo_t algorithm = {{256, 256, 256, 256}, 0, 0};
  uint32_t reduction_schemes = 0;
};

namespace {

using treadle::cuda::emulator::Controls;

template <class T>
cublasStatus_t set_attribute(T& attribute, const void* value, size_t bytes) {
  if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Descriptor>
cublasStatus_t create_descriptor(Descriptor** place, const Descriptor& value) {
  *place = new Descriptor(value);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Descriptor>
cublasStatus_t destroy_descriptor(Descriptor* descriptor) {
  delete descriptor;
  return CUBLAS_STATUS_SUCCESS;
}

bool refuses(Controls::Refusal way) { return treadle_cuda_controls.gemm_refusal == way; }

cublasStatus_t status_under(Controls::Refusal way) {
  return refuses(way) ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

bool is_aligned(const void* address, size_t bytes) { return reinterpret_cast<uintptr_t>(address) % bytes == 0; }

// TF32 has 13 bits fewer than float32.
void round_to_tf32(std::vector<float>& values) {
  for (float& value : values) {
    if (value == value) value = std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1FFFU);
  }
}

struct Matmul {
  EmulatedOperation operation;
  float alpha;
  float beta;
  const void* a;
  const void* b;
  const void* c;
  void* d;
  EmulatedLayout a_layout;
  EmulatedLayout b_layout;
  EmulatedLayout c_layout;
  EmulatedLayout d_layout;

  bool fits() const {
    const bool is_turned = operation.a_form == CUBLAS_OP_T;
    return (is_turned ? a_layout.columns : a_layout.rows) == d_layout.rows &&
           (is_turned ? a_layout.rows : a_layout.columns) == b_layout.rows && b_layout.rows > 0 &&
           b_layout.columns == d_layout.columns && a_layout.batch == d_layout.batch && b_layout.batch == d_layout.batch;
  }

  void compute(int64_t matrix) const {
    const int64_t rows = d_layout.rows;
    const int64_t depth = b_layout.rows;
    std::vector<float> left = a_layout.read(a, matrix);
    std::vector<float> right = b_layout.read(b, matrix);
    if (operation.compute_type == CUBLAS_COMPUTE_32F_FAST_TF32) {
      round_to_tf32(left);
      round_to_tf32(right);
    }
    const std::vector<float> addends = beta != 0 ? c_layout.read(c, matrix) : std::vector<float>();
    const std::vector<float> bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS
                                        ? EmulatedLayout{d_layout.type, rows, 1, rows}.read(operation.bias, 0)
                                        : std::vector<float>();
    const int64_t row_step = operation.a_form == CUBLAS_OP_T ? depth : 1;
    const int64_t depth_step = operation.a_form == CUBLAS_OP_T ? 1 : rows;
    std::vector<float> sums;
    for (int64_t column = 0; column < d_layout.columns; ++column) {
      sums.assign(rows, 0);
      for (int64_t at = 0; at < depth; ++at) {
        const float factor = right[column * depth + at];
        for (int64_t row = 0; row < rows; ++row) sums[row] += left[row * row_step + at * depth_step] * factor;
      }
      for (int64_t row = 0; row < rows; ++row) {
        sums[row] *= alpha;
        if (!addends.empty()) sums[row] += beta * addends[column * rows + row];
        if (!bias.empty()) sums[row] += bias[row];
      }
      treadle::convert_elements(treadle::DType::float32, sums.data(), d_layout.type, d_layout.column(d, matrix, column),
                                rows);
    }
  }
};

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  treadle::cuda::emulator::use_context();
  return create_descriptor(handle, {});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  treadle::cuda::emulator::use_context();
  return destroy_descriptor(handle);
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE ? "an invalid or misaligned argument" : "a failure";
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType_t type, uint64_t rows,
                                          uint64_t columns, int64_t column_stride) {
  constexpr treadle::DType types[] = {treadle::DType::float32, treadle::DType::float16, treadle::DType::bfloat16};
  return create_descriptor(layout,
                           {types[type], static_cast<int64_t>(rows), static_cast<int64_t>(columns), column_stride});
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute, const void* value,
                                                size_t bytes) {
  return attribute == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT ? set_attribute(layout->batch, value, bytes)
                                                         : set_attribute(layout->batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy_descriptor(layout); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t compute_type,
                                        cudaDataType_t scale_type) {
  return scale_type == CUDA_R_32F ? create_descriptor(operation, {compute_type}) : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_DESC_TRANSA: return set_attribute(operation->a_form, value, bytes);
    case CUBLASLT_MATMUL_DESC_EPILOGUE: return set_attribute(operation->epilogue, value, bytes);
    default: return set_attribute(operation->bias, value, bytes);
  }
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) { return destroy_descriptor(operation); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create_descriptor(preference, {});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  switch (attribute) {
    case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES:
      return set_attribute(preference->algorithm.workspace_bytes, value, bytes);
    case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return set_attribute(preference->reduction_schemes, value, bytes);
    default: return set_attribute(preference->algorithm.alignments[attribute], value, bytes);
  }
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy_descriptor(preference);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  treadle::cuda::emulator::use_context();
  // A refusal shows in one place only, so that a caller who overlooks it goes on to use the algorithm.
  *found = refuses(Controls::empty_list) ? 0 : 1;
  *results = {preference->algorithm, preference->algorithm.workspace_bytes,
              status_under(Controls::result_not_supported)};
  results->algo.columns = d->columns;
  return status_under(Controls::heuristic_not_supported);
}

cublasStatus_t cublasLtMatmulAlgoCheck(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                       cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                       cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t d,
                                       const cublasLtMatmulAlgo_t* algorithm, cublasLtMatmulHeuristicResult_t* result) {
  if (refuses(Controls::other_shape_not_supported) && algorithm->columns != d->columns)
    return CUBLAS_STATUS_NOT_SUPPORTED;
  result->workspaceSize = algorithm->workspace_bytes + (refuses(Controls::workspace_too_small) ? 1 : 0);
  return status_under(Controls::check_not_supported);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  constexpr size_t workspace_alignment = 256;
  if (refuses(Controls::matmul_not_supported)) return CUBLAS_STATUS_NOT_SUPPORTED;
  const Matmul matmul{*operation,
                      *static_cast<const float*>(alpha),
                      *static_cast<const float*>(beta),
                      a,
                      b,
                      c,
                      d,
                      *a_layout,
                      *b_layout,
                      *c_layout,
                      *d_layout};
  const void* const operands[] = {a, b, c, d};
  if (!matmul.fits() || !is_aligned(workspace, workspace_alignment) ||
      !std::ranges::equal(operands, algorithm->alignments, is_aligned)) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  ++treadle_cuda_controls.library_gemms;
  treadle_cuda_controls.gemm_workspace_bytes = std::min<uint64_t>(workspace_bytes, algorithm->workspace_bytes);
  const cudaError_t status = treadle::cuda::emulator::enqueue(stream, [matmul] {
    for (int64_t matrix = 0; matrix < matmul.d_layout.batch; ++matrix) matmul.compute(matrix);
    return std::string();
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}
