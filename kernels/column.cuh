// One column of W as both solvers hold it, from the queue to the output.
//
// Column j minimises w'(G + l2 S)w / 2 - b'w + l1 |w| over w >= 0, with w[j] = 0. The linear term
// b is column j of G, unless the batch has a given one.
#pragma once
#include "select.cuh"

// What a launch is asked to solve, and where the answers go. A task is a position in `columns`.
struct Batch {
  const int* columns;
  const int* tasks;  // those of this launch, heaviest first
  int n_tasks;
  int* queue;
  Rows start, allowed;  // a row per task
  bool restricted;      // to the items in `allowed`

  int n_items;
  const float* norms;         // the diagonal of G
  const float* ridge_scales;  // per item, what l2 is multiplied by
  bool nonnegative;           // then only an item whose b exceeds l1 can have a weight
  Rows term;                  // row j is b for column j, with ascending indices ...
  bool has_term;              // ... if one is given, which needs nonnegative X

  double l1, l2;
  float aim, accept;  // steps, as shares of max(1, max w): to descend to, and to stop below
  Offset max_updates;
  int working_set, newcomers;

  unsigned long long* n_written;
  int* out_items;
  float* out_weights;
  Offset* out_first;  // this and the rest are per task
  int* out_count;
  Offset* out_updates;
  float* out_max_step;

  __device__ double ridge(int item) const { return l2 * __ldg(ridge_scales + item); }
  __device__ float curvature(int item) const {
    return __ldg(norms + item) + float(l2) * __ldg(ridge_scales + item);
  }
};

// The arrays are the block's own scratch, with an element per candidate.
struct Column {
  int* items;  // the candidates, ascending
  float* weights;
  float* steps;   // each coordinate's best move, before w >= 0 is applied
  float* travel;  // how far each has moved in recent rounds
  int* list;      // for passing use: the support, the working set, ...

  int task, item, count;
  Offset n_updates;

  __device__ float step(int c) const { return fmaxf(steps[c], -weights[c]); }
};

#define BATCH_PARAMETERS                                                                         \
  const int *columns, ROWS_PARAMETERS(start), ROWS_PARAMETERS(allowed), int restricted,          \
      int n_items, const float *norms, const float *ridge_scales, int nonnegative,               \
      ROWS_PARAMETERS(term), int has_term, double l1, double l2, float aim, float accept,        \
      Offset max_updates, unsigned long long *n_written, int *out_items, float *out_weights,     \
      Offset *out_first, int *out_count, Offset *out_updates, float *out_max_step,               \
      const int *tasks, int n_tasks, int *queue, int working_set, int newcomers
#define BATCH                                                                                    \
  (Batch{columns, tasks, n_tasks, queue, ROWS(start), ROWS(allowed), restricted != 0, n_items,   \
         norms, ridge_scales, nonnegative != 0, ROWS(term), has_term != 0, l1, l2, aim, accept,  \
         max_updates, working_set, newcomers, n_written, out_items, out_weights, out_first,      \
         out_count, out_updates, out_max_step})

// Takes the next task, unless the queue is empty.
__device__ inline bool block_next_column(const Batch& batch, Column& column) {
  const int ticket = block_claim(batch.queue, 1);
  if (ticket >= batch.n_tasks) return false;
  column.task = batch.tasks[ticket];
  column.item = batch.columns[column.task];
  column.n_updates = 0;
  return true;
}

// The items among which a column's candidates are sought. A null list stands for 0 ... size - 1.
struct Pool {
  const int* items;
  int size;
  bool ascending;

  __device__ static Pool of_row(const Rows& rows, int row, bool ascending) {
    return {rows.indices + rows.begin(row), rows.length(row), ascending};
  }
  __device__ int operator()(int i) const { return items ? items[i] : i; }
};

// Lists the items that can have a weight, given linear(item), which is their entry of b.
// Where b is a column of G, `reached` holds every item for which it is not 0.
template <class Linear>
__device__ inline void block_screen(const Batch& batch, Column& column, Pool reached,
                                    Linear linear) {
  Pool pool = reached;
  if (batch.has_term) pool = Pool::of_row(batch.term, column.item, true);
  if (batch.restricted) pool = Pool::of_row(batch.allowed, column.task, false);
  if (!batch.has_term && batch.norms[column.item] == 0) pool.size = 0;
  const auto can_weigh = [&](int i) {
    const int item = pool(i);
    return item != column.item && (!batch.nonnegative || linear(item) > batch.l1);
  };
  column.count = block_compact(column.items, pool.size, can_weigh, pool);
  if (!pool.ascending) block_sort(column.items, column.count);
}

// Sets the weights to the task's start, each at most ceiling(item).
template <class Ceiling>
__device__ inline void block_load_start(const Batch& batch, Column& column, Ceiling ceiling) {
  for (int c = thread_id(); c < column.count; c += n_threads()) {
    column.weights[c] = column.travel[c] = 0;
    column.steps[c] = infinity();  // not known yet
  }
  __syncthreads();
  const Offset last = batch.start.end(column.task);
  for (Offset at = batch.start.begin(column.task) + thread_id(); at < last; at += n_threads()) {
    const int item = batch.start.index(at);
    const int c = lower_bound(column.items, 0, column.count, item);
    if (c < column.count && column.items[c] == item) {
      column.weights[c] = fminf(fmaxf(batch.start.value(at), 0), ceiling(item));
    }
  }
  __syncthreads();
}

// Lists the candidates that have a weight, and returns their number.
__device__ inline int block_list_support(Column& column) {
  return block_compact(
      column.list, column.count, [&](int c) { return column.weights[c] > 0; },
      [](int c) { return c; });
}

// Appends the positive weights to the output. Columns land there in the order that they finish.
__device__ inline void block_write_column(const Batch& batch, Column& column, float max_step) {
  const int support = block_list_support(column);
  const Offset first = block_claim(batch.n_written, (unsigned long long)support);
  for (int i = thread_id(); i < support; i += n_threads()) {
    batch.out_items[first + i] = column.items[column.list[i]];
    batch.out_weights[first + i] = column.weights[column.list[i]];
  }
  if (thread_id() == 0) {
    batch.out_first[column.task] = first;
    batch.out_count[column.task] = support;
    batch.out_updates[column.task] = column.n_updates;
    batch.out_max_step[column.task] = max_step;
  }
}
