// SLIM without a Gram matrix, for large catalogues: a block per column, from a queue.
//
// A block screens the column's candidates, sweeps them in a fresh order each time, and leaves a
// column that is slow to converge to the greedy order. A warp handles one coordinate, with a lane
// for each of its users. Light columns get a block of one warp. Heavy ones get a wide block, whose
// warps move several coordinates at once. The state is in the block's room (scratch.cuh), and a
// column that needs more is deferred to a launch with larger rooms. Shared memory holds the room's
// layout, and serves the reductions.
#include "residual.cuh"

constexpr int kResidualThreads = kMaxWarps * kWarp;

// A sweep skips moves below this share of the accepted step, and is quiet below that share.
constexpr float kSkippedShare = 0.4f;
constexpr float kQuietShare = 2;

// Moves made at once overshoot when their items are alike. The sign is a sweep that moves about
// as much as the last, and the cure is to make fewer at once.
constexpr float kStalledEnergy = 0.8f;
constexpr int kBackOff = 4;

// A pseudo-random permutation of 0 ... count - 1 that needs no memory.
struct Shuffle {
  unsigned count, seed, mask, shift;

  __device__ Shuffle(int size, int column, int sweep) : count(size) {
    const int bits = 32 - __clz(max(size - 1, 1));
    mask = (1u << bits) - 1;
    shift = (bits + 1) / 2;
    seed = (unsigned(column) * 0x9e3779b1u + unsigned(sweep) + 1) * 0x85ebca6bu;
    seed ^= seed >> 15;
  }

  // Each line is a bijection on the mask's range, so the walk comes back below `count`.
  __device__ int operator()(unsigned at) const {
    do {
      at = (at * (seed >> 7 | 1) + seed) & mask;
      at ^= at >> shift;
      at = (at * 0xc2b2ae35u + (seed >> 16)) & mask;
      at ^= at >> shift;
    } while (at >= count);
    return at;
  }
};

struct Sweep {
  float max_change, max_weight;
  float energy;  // the sum of curvature x change^2
};

// One pass over column.list[0, n_active), `width` coordinates at a time.
__device__ inline Sweep block_sweep(const Batch& batch, const Residual& residual, Column& column,
                                    int n_active, int width, int sweep, float skipped) {
  const Shuffle shuffle(n_active, column.item, sweep);
  Sweep seen{};
  for (int first = 0; first < n_active; first += width) {
    if (column.n_updates + width > batch.max_updates) break;
    int c = 0;
    float from = 0, to = 0;
    if (warp_id() < min(width, n_active - first)) {
      c = column.list[shuffle(first + warp_id())];
      const float step = residual.warp_step(column, c);
      if (lane_id() == 0) column.steps[c] = step;
      from = column.weights[c];
      to = fmaxf(from + step, 0);
    }
    const float change = fabsf(to - from);
    const bool moving = change > skipped;
    seen.max_weight = fmaxf(seen.max_weight, to);
    const int n_moves = __syncthreads_count(moving && lane_id() == 0);
    if (n_moves == 0) continue;
    if (moving) {
      residual.warp_move(column, c, from, to);
      if (lane_id() == 0) column.weights[c] = to;
      seen.max_change = fmaxf(seen.max_change, change);
      seen.energy += batch.curvature(column.items[c]) * change * change;
    }
    column.n_updates += n_moves;
    __syncthreads();
  }
  return {block_max_abs(seen.max_change), block_max_abs(seen.max_weight),
          block_sum_warps(seen.energy)};
}

// Lists the support, and the coordinates that moves of up to `reach` might bring into it.
__device__ inline int block_list_active(Column& column, float reach) {
  return block_compact(
      column.list, column.count,
      [&](int c) { return column.weights[c] > 0 || column.steps[c] > -reach; },
      [](int c) { return c; });
}

// Returns the largest step at the final weights.
__device__ inline float block_solve(const Batch& batch, const Residual& residual, Column& column,
                                    int max_sweeps, int candidates_per_warp) {
  if (column.count == 0) return 0;
  int width = batch.nonnegative ? min(max(column.count / candidates_per_warp, 1), n_warps()) : 1;
  float reach = 0, scale = 1, last_energy = infinity();
  for (int sweep = 0; sweep < max_sweeps; ++sweep) {
    const int n_active = block_list_active(column, reach);
    const Sweep done = block_sweep(batch, residual, column, n_active, width, sweep,
                                   kSkippedShare * batch.accept * scale);
    if (done.energy > kStalledEnergy * last_energy) width = max(width / kBackOff, 1);
    reach = done.max_change;
    scale = fmaxf(done.max_weight, 1);
    last_energy = done.energy;
    if (done.max_change < kQuietShare * batch.accept * scale) {
      const Assessment now = block_assess(residual, column);
      if (now.converged(batch)) return now.max_step;
      if (column.n_updates + width > batch.max_updates) break;
      reach = now.max_step;
      last_energy = infinity();
    }
  }
  return block_solve_greedily(batch, residual, column);
}

extern "C" __global__ void __launch_bounds__(kResidualThreads, 1)
solve_columns(BATCH_PARAMETERS, INTERACTIONS_PARAMETERS, int n_users, int n_head,
              const float* among_head, ROWS_PARAMETERS(with_tail), const int* candidate_bounds,
              int direct_items_from, int direct_users_from, int max_sweeps,
              int candidates_per_warp, int* head_places, unsigned* arena, Offset room_words,
              int* deferred, int* n_deferred) {
  __shared__ BlockScratch block;
  __shared__ ColumnScratch own;
  if (thread_id() == 0) {  // the barrier in the first claim publishes it
    block = {{own_part(reinterpret_cast<Fixed*>(arena), room_words), room_words},
             {n_items, direct_items_from},
             {n_users, direct_users_from},
             {own_part(head_places, n_head)}};
  }
  const Batch batch = BATCH;
  const Interactions x = INTERACTIONS;
  const Head head{n_head, among_head, ROWS(with_tail)};
  Residual residual{batch, x, head, block, own};
  for (Column column; block_next_column(batch, column);) {
    if (!residual.reserve(column, candidate_bounds[column.item])) {
      if (thread_id() == 0) deferred[atomicAdd(n_deferred, 1)] = column.task;
      __syncthreads();  // before the next claim
      continue;
    }
    residual.begin(column);
    const float max_step = block_solve(batch, residual, column, max_sweeps, candidates_per_warp);
    block_write_column(batch, column, max_step);
    residual.end(column);
  }
}
