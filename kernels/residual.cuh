// The gradient of one column without a Gram matrix, as a Source for greedy.cuh.
//
// The most popular items are the head, and the rest are the tail. A block keeps X w over the
// users for the tail's weights only. Whatever involves a head item comes from stored rows of G,
// so that the long user lists of the best-sellers are never walked.
#pragma once
#include "greedy.cuh"
#include "interactions.cuh"
#include "scratch.cuh"

// X w, scaled by the column's norm, may reach 2^19 on the way to a solution.
constexpr double kFittedUnit = double(1ull << 44);

// A given term is unrelated to the column's norm, so there a bound on X w becomes this number.
constexpr double kBoundUnit = double(1ull << 58);

// A start is cut to this many times the most that its item could need, so that X w cannot overflow.
constexpr float kStartCeiling = 16;

struct Head {
  int size;
  const float* among;  // size x size
  Rows with_tail;      // a row per item, of its entries of G with the head
};

// These two are kept in shared memory, since the solver has no registers to spare.

struct BlockScratch {
  Room room;
  Keys items, users;
  Global<int> head_places;  // per head item: its position among the candidates + 1, or 0
};

// What a column takes from the room, beside the arrays of `Column`.
struct ColumnScratch {
  double unit;              // what X w is multiplied by, to make it fixed point
  double inverse_unit;
  Table by_item;            // an item's entry of G while screening, then its working slot + 1
  Table fitted;             // per user: X w over the tail
  Global<Fixed> from_tail;  // per head candidate: G w over the tail
  Global<double> targets;   // per candidate: its entry of b, less l1
  Global<float> opened;     // per working slot: its weight when the set was opened
  Global<Fixed> row_sums;   // per working slot: the row of G that is being built
  Global<float> rows;       // per pair of working slots: the rows built so far
};

struct Residual {
  const Batch& batch;
  const Interactions& x;
  const Head& head;
  const BlockScratch& block;
  ColumnScratch& own;
  int n_head;  // candidates in the head; they come first

  // The item's entry of b. `sums` holds the column's row of G, unless a term is given.
  __device__ double linear(const Column& column, const Table& sums, int item) const {
    if (batch.has_term) return batch.term.find(column.item, item);
    return item == kVacant ? 0 : x.gram_entry(column.item, item, sums.get(item));
  }

  __device__ void screen(Column& column, const Table& sums) {
    if (!batch.has_term) block_sum_gram_row(x, column.item, batch.n_items, sums);
    block_screen(batch, column, Pool{sums.keys.pointer, sums.size, !sums.hashed()},
                 [&](int item) { return linear(column, sums, item); });
    n_head = lower_bound(column.items, 0, column.count, head.size);
  }

  // With a given term, no update leaves more than this, since the other weights only lower it.
  __device__ float weight_alone(const Column& column, int item) const {
    return float(batch.term.find(column.item, item) - batch.l1) / batch.curvature(item);
  }

  __device__ float start_ceiling(const Column& column, int item) const {
    const float ratio_of_norms = float(x.scale(item) * x.inverse_scale(column.item));
    return kStartCeiling * (batch.has_term ? weight_alone(column, item) : ratio_of_norms);
  }

  __device__ double block_choose_unit(const Column& column) const {
    if (!batch.has_term) return kFittedUnit * x.scale(column.item);
    double bound = 0;  // on the norm of X w over the tail
    for (int c = n_head + thread_id(); c < column.count; c += n_threads()) {
      bound += weight_alone(column, column.items[c]) * x.inverse_scale(column.items[c]);
    }
    bound = block_sum_warps(warp_sum(bound));
    return bound > 0 ? kBoundUnit / bound : 1;
  }

  // No more users than this can get a term of X w.
  __device__ Offset count_tail_entries(const Column& column) const {
    Offset entries = 0;
    for (int c = n_head + thread_id(); c < column.count; c += n_threads()) {
      entries += x.by_item.length(column.items[c]);
    }
    return block_sum_warps(warp_sum(entries));
  }

  // Screens the column, which reaches at most `bound` items, and lays out its scratch. Returns
  // false if the room is too small. `Rooms` in residual_solver.py bounds what it takes.
  __device__ bool reserve(Column& column, int bound) {
    Room room = block.room;
    const Table by_item = Table::in(room, block.items, bound);
    column.items = room.take<int>(bound).get();
    if (room.overflowed()) return false;
    screen(column, by_item);

    const int slots = min(column.count, batch.working_set);
    column.weights = room.take<float>(column.count).get();
    column.steps = room.take<float>(column.count).get();
    column.travel = room.take<float>(column.count).get();
    column.list = room.take<int>(column.count).get();
    const double unit = block_choose_unit(column);
    const ColumnScratch taken{unit,
                              1 / unit,
                              by_item,
                              Table::in(room, block.users, count_tail_entries(column)),
                              room.take<Fixed>(n_head),
                              room.take<double>(column.count),
                              room.take<float>(slots),
                              room.take<Fixed>(slots),
                              room.take<float>(slots * slots)};
    if (thread_id() == 0) own = taken;
    __syncthreads();
    return !room.overflowed();
  }

  __device__ void begin(Column& column) const {
    for (int c = thread_id(); c < column.count; c += n_threads()) {
      own.targets[c] = linear(column, own.by_item, column.items[c]) - batch.l1;
      if (c < n_head) {
        block.head_places[column.items[c]] = c + 1;
        own.from_tail[c] = 0;
      }
    }
    own.fitted.clear();
    block_load_start(batch, column, [&](int item) { return start_ceiling(column, item); });
    if (batch.start.length(column.task) == 0) return;
    for (int c = warp_id(); c < column.count; c += n_warps()) {
      warp_move(column, c, 0, column.weights[c]);
    }
    __syncthreads();
  }

  __device__ void end(const Column& column) const {
    for (int c = thread_id(); c < n_head; c += n_threads()) block.head_places[column.items[c]] = 0;
  }

  // Calls visit(position among the candidates, head item, entry of G), a lane to each entry.
  template <class Visit>
  __device__ void for_each_head_neighbour(int item, Visit visit) const {
    if (n_head == 0) return;
    const Offset last = head.with_tail.end(item);
#pragma unroll 2
    for (Offset at = head.with_tail.begin(item) + lane_id(); at < last; at += kWarp) {
      const int other = head.with_tail.index(at);
      const double entry = head.with_tail.value(at);
      if (const int place = block.head_places[other]) visit(place - 1, other, entry);
    }
  }

  // Calls visit(user, value), a lane to each user of the item.
  template <class Visit>
  __device__ void for_each_user(int item, Visit visit) const {
    const Offset last = x.by_item.end(item);
#pragma unroll 4
    for (Offset at = x.by_item.begin(item) + lane_id(); at < last; at += kWarp) {
      visit(x.by_item.index(at), double(x.value(x.by_item, at)));
    }
  }

  __device__ float warp_step(const Column& column, int c) const {
    const int item = column.items[c];
    const double inverse_unit = own.inverse_unit;
    double sum = 0;  // this lane's part of (G w)[item]
    if (c < n_head) {
      if (lane_id() == 0) sum = from_fixed(own.from_tail[c]) * inverse_unit * x.inverse_scale(item);
      const float* row = head.among + Offset(item) * head.size;
#pragma unroll 4
      for (int other = lane_id(); other < n_head; other += kWarp) {
        sum += double(__ldg(row + column.items[other])) * column.weights[other];
      }
    } else {
      const Table fitted = own.fitted;
      for_each_user(item, [&](int user, double value) {
        sum += value * from_fixed(fitted.get(user));
      });
      sum *= inverse_unit;
      for_each_head_neighbour(item, [&](int place, int, double entry) {
        sum += entry * column.weights[place];
      });
    }
    const double slope = own.targets[c] - batch.ridge(item) * column.weights[c] - warp_sum(sum);
    return float(slope) / batch.curvature(item);
  }

  // Swaps one weight's rounded terms for another's, so the sums depend on the weights alone.
  __device__ void warp_move(const Column& column, int c, float from, float to) const {
    if (c < n_head || from == to) return;
    const double before = from * own.unit, after = to * own.unit;
    const auto change = [&](double by) { return to_fixed(by * after) - to_fixed(by * before); };
    const Table fitted = own.fitted;
    for_each_user(column.items[c], [&](int user, double value) {
      fitted.add(user, change(value));
    });
    for_each_head_neighbour(column.items[c], [&](int place, int other, double entry) {
      atomicAdd(&own.from_tail[place], change(entry * x.scale(other)));
    });
  }

  __device__ void recompute_steps(Column& column) const {
    for (int c = warp_id(); c < column.count; c += n_warps()) {
      const float step = warp_step(column, c);
      if (lane_id() == 0) column.steps[c] = step;
    }
    __syncthreads();
  }

  __device__ Table working_slots(int size) const { return own.by_item.for_at_most(size); }

  // The barrier in the search for the first move publishes the slots.
  __device__ void open(const Column& column, int size) const {
    working_slots(size).clear();
    __syncthreads();
    for (int slot = thread_id(); slot < size; slot += n_threads()) {
      const int c = column.list[slot];
      working_slots(size).add(column.items[c], slot + 1);
      own.opened[slot] = column.weights[c];
      own.row_sums[slot] = 0;
    }
  }

  __device__ void close(const Column& column, int size) const {
    for (int slot = warp_id(); slot < size; slot += n_warps()) {
      const int c = column.list[slot];
      warp_move(column, c, own.opened[slot], column.weights[c]);
    }
    __syncthreads();
  }

  __device__ float head_entry(int head_item, int other) const {
    if (other < head.size) return __ldg(head.among + Offset(head_item) * head.size + other);
    return head.with_tail.find(other, head_item);
  }

  // A row is built when its slot first moves, and kept while the working set lasts.
  __device__ const float* row(const Column& column, int size, const Move& move) const {
    float* row = own.rows.get() + move.slot * size;
    if (!move.is_first) return row;
    const bool in_head = move.item < head.size;
    if (!in_head) {
      const Table slots = working_slots(size);
      x.for_each_product(move.item, batch.n_items, [&](int other, double product) {
        if (const Fixed place = slots.get(other)) {
          atomicAdd(&own.row_sums[place - 1], x.gram_term(move.item, other, product));
        }
      });
      __syncthreads();
    }
#pragma unroll 1
    for (int slot = thread_id(); slot < size; slot += n_threads()) {
      const int other = column.items[column.list[slot]];
      row[slot] = in_head ? head_entry(move.item, other)
                          : float(x.gram_entry(move.item, other, own.row_sums[slot]));
      own.row_sums[slot] = 0;
    }
    return row;
  }

  __device__ float entry(const float* row, int slot, int) const { return row[slot]; }
};
