// Building blocks for every kernel. Blocks are one-dimensional and made of whole warps.
//
// A function named block_* must be reached by all threads of the block, and gives them all the
// same result. One named warp_* must be reached by all lanes of a warp.
#pragma once

using Offset = long long;  // positions in arrays that can pass 2^31 elements

constexpr int kWarp = 32;
constexpr int kMaxWarps = 16;
constexpr unsigned kAllLanes = 0xffffffffu;

__device__ inline int thread_id() { return threadIdx.x; }
__device__ inline int n_threads() { return blockDim.x; }
__device__ inline int lane_id() { return threadIdx.x % kWarp; }
__device__ inline int warp_id() { return threadIdx.x / kWarp; }
__device__ inline int n_warps() { return blockDim.x / kWarp; }
__device__ inline float infinity() { return __uint_as_float(0x7f800000u); }

// This block's part of an array that has `size` elements for each block.
template <class T>
__device__ inline T* own_part(T* scratch, Offset size) {
  return scratch + blockIdx.x * size;
}

// The first position in ascending `values[low, high)` that holds at least `wanted`.
template <class Position>
__device__ inline Position lower_bound(const int* values, Position low, Position high, int wanted) {
  while (low < high) {
    const Position middle = low + (high - low) / 2;
    if (values[middle] < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

// A CSR matrix that no kernel changes.
struct Rows {
  const Offset* indptr;
  const int* indices;
  const float* values;

  __device__ Offset begin(int row) const { return __ldg(indptr + row); }
  __device__ Offset end(int row) const { return __ldg(indptr + row + 1); }
  __device__ int length(int row) const { return int(end(row) - begin(row)); }
  __device__ int index(Offset at) const { return __ldg(indices + at); }
  __device__ float value(Offset at) const { return __ldg(values + at); }

  // For a row whose indices ascend: its value at this index, or 0.
  __device__ float find(int row, int wanted) const {
    const Offset last = end(row), at = lower_bound(indices, begin(row), last, wanted);
    return at < last && index(at) == wanted ? value(at) : 0;
  }
};

// Kernels take plain pointers and numbers, which the emulator can check against the launch.
#define ROWS_PARAMETERS(name) \
  const Offset *name##_indptr, const int *name##_indices, const float *name##_values
#define ROWS(name) (Rows{name##_indptr, name##_indices, name##_values})

// Reductions. Their order is fixed, so sums repeat bit for bit.

template <class T>
__device__ inline T warp_sum(T value) {
#pragma unroll
  for (int flipped = kWarp / 2; flipped > 0; flipped /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, flipped);
  }
  return value;
}

__device__ inline unsigned warp_max(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kAllLanes, value);
#else
#pragma unroll
  for (int flipped = kWarp / 2; flipped > 0; flipped /= 2) {
    value = max(value, __shfl_xor_sync(kAllLanes, value, flipped));
  }
  return value;
#endif
}

// Folds one value from each warp, which its first lane supplies.
template <class T, class Combine>
__device__ inline T block_fold_warps(T value, Combine combine) {
  __shared__ T of_warp[kMaxWarps];
  if (lane_id() == 0) of_warp[warp_id()] = value;
  __syncthreads();
  T total = of_warp[0];
#pragma unroll 1
  for (int warp = 1; warp < n_warps(); ++warp) total = combine(total, of_warp[warp]);
  __syncthreads();
  return total;
}

template <class T>
__device__ inline T block_sum_warps(T value) {
  return block_fold_warps(value, [](T a, T b) { return a + b; });
}

// The largest |value|. Magnitudes order as their bits do, and NaN comes out on top.
__device__ inline float block_max_abs(float value) {
  const unsigned bits = warp_max(__float_as_uint(fabsf(value)));
  return __uint_as_float(block_fold_warps(bits, [](unsigned a, unsigned b) { return max(a, b); }));
}

// Writes value(i) for each i < count with keep(i), in order, and returns how many there are.
template <class T, class Keep, class Value>
__device__ inline int block_compact(T* kept, int count, Keep keep, Value value) {
  __shared__ int kept_by_warp[kMaxWarps];
  int total = 0;
  for (int first = 0; first < count; first += n_threads()) {
    const int i = first + thread_id();
    const bool keeping = i < count && keep(i);
    const unsigned keepers = __ballot_sync(kAllLanes, keeping);
    if (lane_id() == 0) kept_by_warp[warp_id()] = __popc(keepers);
    __syncthreads();
    int place = total + __popc(keepers & ((1u << lane_id()) - 1));
#pragma unroll 1
    for (int warp = 0; warp < n_warps(); ++warp) {
      if (warp < warp_id()) place += kept_by_warp[warp];
      total += kept_by_warp[warp];
    }
    if (keeping) kept[place] = value(i);
    __syncthreads();
  }
  return total;
}

// Takes `amount` from a counter that all blocks share, and returns what it held before.
// The block must pass another barrier before it claims again.
template <class T>
__device__ inline T block_claim(T* counter, T amount) {
  __shared__ T claimed;
  if (thread_id() == 0) claimed = atomicAdd(counter, amount);
  __syncthreads();
  return claimed;
}
