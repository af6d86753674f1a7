// SLIM on a dense Gram matrix: greedy coordinate descent (greedy.cuh), a block per column.
//
// Blocks stay resident and take columns from a queue. To recompute the gradient, each thread
// takes a few candidates and reads them from every row of the support, so a warp reads along a
// row. Shared memory stages the support's rows and weights, a block's worth at a time.
#include "greedy.cuh"

constexpr int kGreedyThreads = 256;
constexpr int kCandidatesPerThread = 4;

#if __CUDA_ARCH__ >= 750
constexpr int kResidentBlocks = 3;
#else
constexpr int kResidentBlocks = 2;  // Volta would spill at three
#endif

// Rows are as far apart as those of floats, whatever their entries (see `narrow` in gram.cu).
template <class Entry>
struct DenseGram {
  const Batch& batch;
  const float* gram;

  __device__ const Entry* row_of(int item) const {
    return reinterpret_cast<const Entry*>(gram + Offset(item) * batch.n_items);
  }

  // Takes (G w)[items[k]] from sums[k].
  __device__ void subtract_support(const Column& column, int support,
                                   const int (&items)[kCandidatesPerThread],
                                   double (&sums)[kCandidatesPerThread]) const {
    __shared__ int staged_items[kGreedyThreads];
    __shared__ double staged_weights[kGreedyThreads];
    for (int first = 0; first < support; first += n_threads()) {
      const int n_staged = min(n_threads(), support - first);
      if (thread_id() < n_staged) {
        const int c = column.list[first + thread_id()];
        staged_items[thread_id()] = column.items[c];
        staged_weights[thread_id()] = column.weights[c];
      }
      __syncthreads();
#pragma unroll 4
      for (int s = 0; s < n_staged; ++s) {
        const Entry* row = row_of(staged_items[s]);
        const double weight = staged_weights[s];
#pragma unroll
        for (int k = 0; k < kCandidatesPerThread; ++k) sums[k] -= weight * __ldg(row + items[k]);
      }
      __syncthreads();
    }
  }

  __device__ void recompute_steps(Column& column) const {
    const int support = block_list_support(column);
    for (int first = 0; first < column.count; first += kCandidatesPerThread * n_threads()) {
      const auto candidate = [&](int k) { return first + k * n_threads() + thread_id(); };
      int items[kCandidatesPerThread];
      double sums[kCandidatesPerThread];
#pragma unroll
      for (int k = 0; k < kCandidatesPerThread; ++k) {
        items[k] = column.items[min(candidate(k), column.count - 1)];
        sums[k] = __ldg(row_of(column.item) + items[k]) - batch.l1;
      }
      subtract_support(column, support, items, sums);
#pragma unroll
      for (int k = 0; k < kCandidatesPerThread; ++k) {
        const int c = candidate(k);
        if (c >= column.count) continue;
        const double slope = sums[k] - batch.ridge(items[k]) * column.weights[c];
        column.steps[c] = float(slope) / batch.curvature(items[k]);
      }
    }
  }

  __device__ const Entry* row(const Column&, int, const Move& move) const {
    return row_of(move.item);
  }
  __device__ float entry(const Entry* row, int, int item) const { return __ldg(row + item); }
  __device__ void open(const Column&, int) const {}
  __device__ void close(const Column&, int) const {}
};

#define COLUMN_PARAMETERS \
  int capacity, int *items, float *weights, float *steps, float *travel, int *list
#define COLUMN                                                                                   \
  (Column{own_part(items, capacity), own_part(weights, capacity), own_part(steps, capacity),     \
          own_part(travel, capacity), own_part(list, capacity)})

template <class Entry>
__device__ inline void block_solve_columns(const Batch& batch, Column column, const float* gram) {
  const DenseGram<Entry> source{batch, gram};
  while (block_next_column(batch, column)) {
    const Entry* own_row = source.row_of(column.item);
    block_screen(batch, column, nullptr, 0, [&](int item) { return __ldg(own_row + item); });
    block_load_start(batch, column, [](int) { return infinity(); });
    block_write_column(batch, column, block_solve_greedily(batch, source, column));
  }
}

extern "C" __global__ void __launch_bounds__(kGreedyThreads, kResidentBlocks)
solve_columns(BATCH_PARAMETERS, COLUMN_PARAMETERS, const float* gram) {
  block_solve_columns<float>(BATCH, COLUMN, gram);
}

extern "C" __global__ void __launch_bounds__(kGreedyThreads, kResidentBlocks)
solve_columns_narrow(BATCH_PARAMETERS, COLUMN_PARAMETERS, const float* gram) {
  block_solve_columns<unsigned short>(BATCH, COLUMN, gram);
}
