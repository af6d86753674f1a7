// Each row's k largest entries of G = X'X beside the diagonal, without storing G.
//
// A block per item, from a queue, and a warp per user of that item. The block sums the row in a
// table in its own room (scratch.cuh), replaces each sum by its key for ranking, and selects the
// best keys. Of equal entries, the lower item wins. Shared memory serves only the selection.
#include "scratch.cuh"
#include "select.cuh"

constexpr int kStrongestThreads = kMaxWarps * kWarp;

// Entries are ranked as the float32 that they become. Returns how many exceed `least`.
__device__ inline int block_make_keys(const Interactions& x, int item, const Table& row,
                                      double least) {
  int count = 0;
  for (int place = thread_id(); place < row.size; place += n_threads()) {
    const Fixed sum = row.sums[place];
    const int other = row.key_at(place);
    const float entry = sum ? float(x.gram_entry(item, other, sum)) : 0;
    row.sums[place] = entry > least ? rank_key(entry, other) : kNoKey;
    count += entry > least;
  }
  return block_sum_warps(warp_sum(count));
}

// Writes the k best of `count` keys by ascending item, where 1 <= k <= count.
__device__ inline void block_write_best(const Table& row, int count, int k, int* items,
                                        float* entries) {
  const auto key = [&](int place) { return row.sums[place]; };
  const Key bound = k < count ? block_select(row.size, k, key) : kNoKey - 1;
  block_compact(
      items, row.size, [&](int place) { return key(place) <= bound; },
      [&](int place) { return row.key_at(place); });
  if (row.hashed()) block_sort(items, k);
  for (int i = thread_id(); i < k; i += n_threads()) entries[i] = score_of(row.get(items[i]));
}

// `bounds` has the most entries of each item's row, and a room holds a table for any of the tasks.
// The rows land in the output in the order that they finish.
extern "C" __global__ void __launch_bounds__(kStrongestThreads, 2)
find_rows(INTERACTIONS_PARAMETERS, int n_items, int direct_from, const int* bounds, int k,
          double least, const int* tasks, int n_tasks, int* queue, unsigned* arena,
          Offset room_words, unsigned long long* n_written, int* out_items, float* out_entries,
          Offset* out_first, int* out_count) {
  const Interactions x = INTERACTIONS;
  for (int ticket; (ticket = block_claim(queue, 1)) < n_tasks;) {
    const int item = tasks[ticket];
    Room room{own_part(reinterpret_cast<Fixed*>(arena), room_words), room_words};
    const Table row = Table::in(room, {n_items, direct_from}, bounds[item]);
    block_sum_gram_row(x, item, n_items, row);
    const int count = block_make_keys(x, item, row, least), n_kept = min(count, k);
    const Offset first = block_claim(n_written, (unsigned long long)n_kept);
    if (n_kept) block_write_best(row, count, n_kept, out_items + first, out_entries + first);
    if (thread_id() == 0) {
      out_first[item] = first;
      out_count[item] = n_kept;
    }
  }
}
