// Small kernels that are sound at `fault` 0. Each other value plants the fault that it names.

enum Fault {
  kNone,
  kNoBarrierBeforeRead,
  kNoBarrierBeforeWrite,
  kShuffleAsBarrier,
  kPlainAdd,
  kReadDuringAdds,
  kSharedScratch,
  kGlobalOverrun,
  kGlobalUnderrun,
  kSharedOverrun,
  kDynamicSharedOverrun,
  kUnwrittenShared,
  kDivergentBarrier,
  kEarlyReturn,
  kDivergentShuffle,
  kNarrowOffset,
  kEndlessLoop,
};

constexpr int kThreads = 64;

// Reverses each block's values, and counts the threads.
extern "C" __global__ void reverse(int fault, int large, int* values, int* total) {
  __shared__ int fixed[kThreads];
  __shared__ int never_written;
  extern __shared__ int sized[];
  const int t = threadIdx.x, mirrored = kThreads - 1 - t;
  int* own = values + (fault == kSharedScratch ? 0 : blockIdx.x * kThreads);

  fixed[t + (fault == kSharedOverrun)] = own[t - (fault == kGlobalUnderrun)];
  if (fault == kEarlyReturn && t == 5) return;
  if (fault == kShuffleAsBarrier) {
    __shfl_xor_sync(~0u, t, 1);
    own[t] = fixed[t ^ 1];
  }
  if (fault == kDivergentBarrier && t < 32) __syncthreads();
  if (fault != kNoBarrierBeforeRead) __syncthreads();
  sized[t + (fault == kDynamicSharedOverrun)] = fixed[mirrored];
  if (fault != kNoBarrierBeforeWrite) __syncthreads();
  fixed[t] = 0;

  if (fault == kUnwrittenShared) sized[t] = never_written;
  if (fault == kDivergentShuffle && t % 2) __shfl_xor_sync(~0u, t, 1);
  if (fault == kNarrowOffset) sized[t] = large * large;
  while (fault == kEndlessLoop) __syncthreads();
  own[t + (fault == kGlobalOverrun ? gridDim.x * kThreads : 0)] = sized[t];
  if (fault == kPlainAdd) {
    *total += 1;
  } else {
    atomicAdd(total, 1);
  }
  if (fault == kReadDuringAdds && t == kThreads - 1) own[t] = *total;
}

// Each task notes the block that took it.
extern "C" __global__ void take_tasks(int n_tasks, int* queue, int* takers) {
  __shared__ int task;
  for (;;) {
    if (threadIdx.x == 0) task = atomicAdd(queue, 1);
    __syncthreads();
    if (task >= n_tasks) return;
    if (threadIdx.x == 0) takers[task] = blockIdx.x;
    __syncthreads();
  }
}

// Writes a row per thread of what the collective operations gave it.
extern "C" __global__ void collectives(int* results) {
  const int t = threadIdx.x;
  int* row = results + 5 * t;
  row[0] = __shfl_xor_sync(~0u, t, 3);
  row[1] = __shfl_up_sync(~0u, t, 2);
  row[2] = __ballot_sync(~0u, t % 32 < 3 || t == 40);
  row[3] = __reduce_max_sync(~0u, t);
  row[4] = __syncthreads_count(t % 4 == 0);
}

extern "C" __global__ void multiply(const float* factors, float* values) {
  values[threadIdx.x] *= factors[threadIdx.x];
}
