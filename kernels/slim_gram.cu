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
  float* targets;  // the block's own, per candidate: its entry of b

  __device__ const Entry* row_of(int item) const {
    return reinterpret_cast<const Entry*>(gram + Offset(item) * batch.n_items);
  }

  // Finds the candidates. The barriers in loading the start publish their targets.
  __device__ void screen(Column& column) const {
    const auto linear = [&](int item) -> float {
      if (batch.has_term) return batch.term.find(column.item, item);
      return __ldg(row_of(column.item) + item);
    };
    block_screen(batch, column, Pool{nullptr, batch.n_items, true}, linear);
    for (int c = thread_id(); c < column.count; c += n_threads()) {
      targets[c] = linear(column.items[c]);
    }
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
        const int c = min(candidate(k), column.count - 1);
        items[k] = column.items[c];
        sums[k] = targets[c] - batch.l1;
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
  int capacity, int *items, float *weights, float *steps, float *travel, int *list, float *targets
#define COLUMN                                                                                   \
  (Column{own_part(items, capacity), own_part(weights, capacity), own_part(steps, capacity),     \
          own_part(travel, capacity), own_part(list, capacity)})

template <class Entry>
__device__ inline void block_solve_columns(const Batch& batch, Column column, float* targets,
                                           int capacity, const float* gram) {
  const DenseGram<Entry> source{batch, gram, own_part(targets, capacity)};
  while (block_next_column(batch, column)) {
    source.screen(column);
    block_load_start(batch, column, [](int) { return infinity(); });
    block_write_column(batch, column, block_solve_greedily(batch, source, column));
  }
}

extern "C" __global__ void __launch_bounds__(kGreedyThreads, kResidentBlocks)
solve_columns(BATCH_PARAMETERS, COLUMN_PARAMETERS, const float* gram) {
  block_solve_columns<float>(BATCH, COLUMN, targets, capacity, gram);
}

extern "C" __global__ void __launch_bounds__(kGreedyThreads, kResidentBlocks)
solve_columns_narrow(BATCH_PARAMETERS, COLUMN_PARAMETERS, const float* gram) {
  block_solve_columns<unsigned short>(BATCH, COLUMN, targets, capacity, gram);
}
