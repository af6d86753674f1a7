// The head's columns of G: every item's entries with the `n_head` most popular items.
//
// A block per item, dealt out in turn, and a warp per user of that item. Shared memory holds a
// fixed-point sum for each item of the head. `count_entries` sizes the tail's sparse rows, and
// `fill_entries` then writes them, and the dense rows of the head's own items.
#include "interactions.cuh"

constexpr int kHeadThreads = 256;

// A thread clears the same sums that it reads afterwards, so no barrier is needed between items.
__device__ inline void block_sum_with_head(const Interactions& x, int item, int n_head,
                                           Fixed* sums) {
  for (int other = thread_id(); other < n_head; other += n_threads()) sums[other] = 0;
  __syncthreads();
  x.for_each_product(item, n_head, [&](int other, double product) {
    atomicAdd(&sums[other], x.gram_term(item, other, product));
  });
  __syncthreads();
}

// `lengths` arrives as zeros.
extern "C" __global__ void __launch_bounds__(kHeadThreads, 4)
count_entries(INTERACTIONS_PARAMETERS, int n_items, int n_head, int* lengths) {
  extern __shared__ Fixed sums[];
  for (int item = n_head + blockIdx.x; item < n_items; item += gridDim.x) {
    block_sum_with_head(INTERACTIONS, item, n_head, sums);
    int count = 0;
    for (int other = thread_id(); other < n_head; other += n_threads()) count += sums[other] != 0;
    if (count) atomicAdd(&lengths[item], count);
  }
}

extern "C" __global__ void __launch_bounds__(kHeadThreads, 4)
fill_entries(INTERACTIONS_PARAMETERS, int n_items, int n_head, float* among_head,
             const Offset* indptr, int* indices, float* values) {
  extern __shared__ Fixed sums[];
  const Interactions x = INTERACTIONS;
  for (int item = blockIdx.x; item < n_items; item += gridDim.x) {
    block_sum_with_head(x, item, n_head, sums);
    const auto entry = [&](int other) { return float(x.gram_entry(item, other, sums[other])); };
    if (item < n_head) {
      float* row = among_head + Offset(item) * n_head;
      for (int other = thread_id(); other < n_head; other += n_threads()) row[other] = entry(other);
    } else {
      const auto is_met = [&](int other) { return sums[other] != 0; };
      block_compact(indices + indptr[item], n_head, is_met, [](int other) { return other; });
      block_compact(values + indptr[item], n_head, is_met, entry);
    }
  }
}
