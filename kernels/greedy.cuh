// Greedy coordinate descent on one column, by one block, in rounds. A round recomputes every
// step from the weights, chooses a working set, and descends on that alone.
//
// The working set lives in registers: thread t holds slots t, t + blockDim, ... An update reads
// one row of G at those slots, corrects their steps, and finds the next move, with one barrier.
// Shared memory holds only each warp's best move.
//
// A Source supplies the Gram matrix. All threads call these:
//   recompute_steps(column)         fills column.steps in double; thread c % blockDim can read steps[c]
//   open(column, size)              the working set is now column.list[0, size)
//   row(column, size, move)         the row of G for a move; each thread reads its own slots of it
//   entry(row, slot, item)
//   close(column, size)             the working set's weights have changed
#pragma once
#include "column.cuh"

constexpr int kSlotsPerThread = 8;

// While violators wait outside, a working set is solved only to this share of their steps.
constexpr float kRoughShare = 0.2f;

// Recent travel fades by this factor each round, and counts up to this share of the largest step.
// The share is small enough that a working set always holds a move worth making.
constexpr float kTravelDecay = 0.25f;
constexpr float kTravelCeiling = 0.25f;

// Steps below this share of the largest weight are within float32's rounding of it.
constexpr float kRoundingLevel = 1e-6f;

struct Assessment {
  float max_step;
  float scale;  // max(1, max w)

  __device__ bool converged(const Batch& batch) const { return max_step < batch.accept * scale; }
};

template <class Source>
__device__ inline Assessment block_assess(Source& source, Column& column) {
  source.recompute_steps(column);
  float max_step = 0, scale = 1;
  for (int c = thread_id(); c < column.count; c += n_threads()) {
    max_step = fmaxf(max_step, fabsf(column.step(c)));
    scale = fmaxf(scale, column.weights[c]);
  }
  max_step = block_max_abs(max_step);
  return {max_step, block_max_abs(scale)};
}

struct WorkingSet {
  int size;
  float rough_step;  // no move below this is worth making before the next round
};

// Lists everything if it fits. If not: the support, and then the coordinates nearest to entering
// it. When the support leaves them no room: the largest steps, and those that moved lately. By
// steps alone, two alike items would take turns in the set, and each undo the other's move.
__device__ inline WorkingSet block_choose_working_set(const Batch& batch, Column& column,
                                                      float max_step) {
  int size = column.count;
  Key bound = kNoKey;
  bool support_fits = true;
  const auto key = [&](int c) {
    const bool in_support = column.weights[c] > 0;
    if (support_fits) return rank_key(in_support ? infinity() : column.steps[c], c);
    const float lately = fminf(column.travel[c], kTravelCeiling * max_step);
    return rank_key((in_support ? fabsf(column.step(c)) : column.steps[c]) + lately, c);
  };
  if (column.count > batch.working_set) {
    const int support = block_list_support(column);
    support_fits = support < batch.working_set - batch.working_set / 8;
    size = min(batch.working_set, 2 * support + batch.newcomers);
    bound = block_select(column.count, size, key);
  }
  block_compact(
      column.list, column.count, [&](int c) { return key(c) <= bound; }, [](int c) { return c; });
  for (int c = thread_id(); c < column.count; c += n_threads()) column.travel[c] *= kTravelDecay;
  return {size, size < column.count ? kRoughShare * fmaxf(score_of(bound), 0) : 0};
}

struct Move {
  float change, weight;  // the change is the one that float32 makes, not the one asked for
  int slot, item;
  int is_first;  // of this slot, in this working set
};

// The largest of the threads' moves. Calls alternate their `turn`, which saves a second barrier.
__device__ inline Move largest_move(const Move& own, int turn) {
  __shared__ Move of_warp[2][kMaxWarps];
  const unsigned size = __float_as_uint(fabsf(own.change));
  const unsigned winners = __ballot_sync(kAllLanes, size == warp_max(size));
  if (lane_id() == __ffs(winners) - 1) of_warp[turn][warp_id()] = own;
  __syncthreads();
  int winner = 0;
  float largest = 0;
#pragma unroll 4
  for (int warp = 0; warp < n_warps(); ++warp) {
    const float change = fabsf(of_warp[turn][warp].change);
    if (change > largest) {
      largest = change;
      winner = warp;
    }
  }
  return of_warp[turn][winner];
}

// A thread's share of the working set. Slots past its size never move.
struct Slots {
  int items[kSlotsPerThread];
  float weights[kSlotsPerThread], steps[kSlotsPerThread], inverse_curvatures[kSlotsPerThread];
  unsigned moved;  // a bit per slot
  int size;

  __device__ static int slot(int k) { return k * n_threads() + thread_id(); }

  __device__ void load(const Batch& batch, const Column& column, int set_size) {
    size = set_size;
    moved = 0;
#pragma unroll
    for (int k = 0; k < kSlotsPerThread; ++k) {
      items[k] = 0;
      weights[k] = steps[k] = inverse_curvatures[k] = 0;
      if (slot(k) >= size) continue;
      const int c = column.list[slot(k)];
      items[k] = column.items[c];
      weights[k] = column.weights[c];
      steps[k] = column.steps[c];
      inverse_curvatures[k] = 1 / batch.curvature(items[k]);
    }
  }

  __device__ Move best_move() const {
    Move best{};
#pragma unroll
    for (int k = 0; k < kSlotsPerThread; ++k) {
      const float weight = fmaxf(weights[k] + steps[k], 0);
      const float change = weight - weights[k];
      if (fabsf(change) > fabsf(best.change)) {
        best = {change, weight, slot(k), items[k], int(~moved >> k & 1)};
      }
    }
    return best;
  }

  template <class Source, class Entry>
  __device__ void apply(const Move& move, const Source& source, const Entry* row) {
    float entries[kSlotsPerThread];  // all loads are under way before the first is used
#pragma unroll
    for (int k = 0; k < kSlotsPerThread; ++k) {
      entries[k] = slot(k) < size ? source.entry(row, slot(k), items[k]) : 0;
    }
#pragma unroll
    for (int k = 0; k < kSlotsPerThread; ++k) {
      const bool own = slot(k) == move.slot;
      steps[k] -= (own ? 1 : entries[k] * inverse_curvatures[k]) * move.change;
      if (own) {
        weights[k] = move.weight;
        moved |= 1u << k;
      }
    }
  }

  __device__ void store(Column& column) const {
#pragma unroll
    for (int k = 0; k < kSlotsPerThread; ++k) {
      if (slot(k) >= size) continue;
      const int c = column.list[slot(k)];
      column.travel[c] += fabsf(weights[k] - column.weights[c]);
      column.weights[c] = weights[k];
    }
  }
};

template <class Source>
__device__ inline void block_descend(const Batch& batch, Source& source, Column& column,
                                     WorkingSet set, float scale) {
  Slots slots;
  slots.load(batch, column, set.size);
  source.open(column, set.size);
  for (int turn = 0; column.n_updates < batch.max_updates; turn ^= 1, ++column.n_updates) {
    const Move move = largest_move(slots.best_move(), turn);
    if (!(fabsf(move.change) > fmaxf(set.rough_step, batch.aim * scale))) break;
    scale = fmaxf(scale, move.weight);
    slots.apply(move, source, source.row(column, set.size, move));
  }
  slots.store(column);
  __syncthreads();
  source.close(column, set.size);
}

// Returns the largest step at the final weights. Each round but the last makes an update.
template <class Source>
__device__ inline float block_solve_greedily(const Batch& batch, Source& source, Column& column) {
  for (float previous_step = infinity();;) {
    const Assessment now = block_assess(source, column);
    const bool only_rounding_left =
        now.max_step >= previous_step && now.max_step < kRoundingLevel * now.scale;
    if (now.converged(batch) || column.n_updates >= batch.max_updates || only_rounding_left) {
      return now.max_step;
    }
    const Offset before = column.n_updates;
    const WorkingSet set = block_choose_working_set(batch, column, now.max_step);
    block_descend(batch, source, column, set, now.scale);
    if (column.n_updates == before) return now.max_step;
    previous_step = now.max_step;
  }
}
