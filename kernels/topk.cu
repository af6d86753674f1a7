// Scores each user's history against W and selects the best k items: a block per user, from a
// queue. Scores are summed in the order of the history and never fused, so they have SciPy's bits.
//
// Sparse W: threads run along one row of W at a time, and list the items that they touch, so the
// catalogue is never scanned. Dense W: a thread per item, so a warp reads along each row.
// Either leaves a key per item in global scratch. Shared memory holds the shortlist of keys for
// a small k, or the histogram of the radix selection for any k.
#include "select.cuh"

constexpr int kTopKThreads = 256;
constexpr int kShortlist = 1024;

// A cell holds one of these or an encoded score. All are untouched between users.
constexpr unsigned kUntouched = 0, kHidden = 1;

struct Request {
  Rows histories, hidden;
  int n_users;
  int* queue;
  const int* pool;                // the eligible items, ascending ...
  const unsigned char* eligible;  // ... and marked, if `pooled`
  int pool_size;
  bool pooled;
  int k, small_k, shortlist;

  unsigned* cells;  // this block's own: per item
  Key* keys;        // per item
  Key* chosen;      // k

  int* out_items;
  float* out_scores;

  __device__ int pool_item(int i) const { return pooled ? __ldg(pool + i) : i; }

  __device__ void write(int user, int rank, Key key) const {
    const Offset at = Offset(user) * k + rank;
    out_items[at] = key == kNoKey ? -1 : index_of(key);
    out_scores[at] = key == kNoKey ? -infinity() : score_of(key);
  }
};

#define REQUEST_PARAMETERS                                                                      \
  ROWS_PARAMETERS(histories), ROWS_PARAMETERS(hidden), int n_users, int *queue, const int *pool, \
      const unsigned char *eligible, int pool_size, int pooled, int k, int small_k,             \
      int shortlist, int n_items, unsigned *cells, Key *keys, Key *chosen, int *out_items,      \
      float *out_scores
#define REQUEST                                                                                 \
  (Request{ROWS(histories), ROWS(hidden), n_users, queue, pool, eligible, pool_size,            \
           pooled != 0, k, small_k, shortlist, own_part(cells, n_items),                        \
           own_part(keys, n_items), own_part(chosen, k), out_items, out_scores})

__device__ inline void block_mark_hidden(const Request& request, int user, unsigned mark) {
  const Offset last = request.hidden.end(user);
  for (Offset at = request.hidden.begin(user) + thread_id(); at < last; at += n_threads()) {
    request.cells[request.hidden.index(at)] = mark;
  }
  __syncthreads();
}

// Returns the number of keys, which are in no particular order.
__device__ inline int block_score_sparse(const Request& request, const Rows& weights, int user) {
  __shared__ int n_keys;
  if (thread_id() == 0) n_keys = 0;
  block_mark_hidden(request, user, kHidden);

  const Rows& histories = request.histories;
  for (Offset entry = histories.begin(user); entry < histories.end(user); ++entry) {
    const int row = histories.index(entry);
    const float value = histories.value(entry);
    const Offset last = weights.end(row);
    for (Offset at = weights.begin(row) + thread_id(); at < last; at += n_threads()) {
      const int item = weights.index(at);
      const float product = __fmul_rn(value, weights.value(at));
      const unsigned cell = request.cells[item];
      if (cell == kHidden || (request.pooled && !__ldg(request.eligible + item))) continue;
      if (cell == kUntouched) request.keys[atomicAdd(&n_keys, 1)] = item;
      const float score = cell == kUntouched ? product : __fadd_rn(decode_score(cell), product);
      request.cells[item] = encode_score(score);
    }
    __syncthreads();
  }

  const int n_touched = n_keys;
  int n_positive = 0;
  for (int i = thread_id(); i < n_touched; i += n_threads()) {
    const int item = index_of(request.keys[i]);
    const float score = decode_score(request.cells[item]);
    request.keys[i] = rank_key(score, item);
    n_positive += score > 0;
  }

  // Untouched items score 0. The first k of them lie within this many items of the pool.
  int n_zeros = 0;
  if (block_sum_warps(warp_sum(n_positive)) < request.k) {
    const int span = min(request.pool_size, request.k + n_touched + request.hidden.length(user));
    n_zeros = block_compact(
        request.keys + n_touched, span,
        [&](int i) { return request.cells[request.pool_item(i)] == kUntouched; },
        [&](int i) { return rank_key(0, request.pool_item(i)); });
  }
  for (int i = thread_id(); i < n_touched; i += n_threads()) {
    request.cells[index_of(request.keys[i])] = kUntouched;
  }
  return n_touched + n_zeros;
}

// Leaves a key for each item of the pool, those of hidden items after all others, and returns the
// number that are not hidden.
__device__ inline int block_score_dense(const Request& request, const float* weights, int n_items,
                                        int user) {
  block_mark_hidden(request, user, kHidden);
  const Rows& histories = request.histories;
  const Offset first = histories.begin(user), last = histories.end(user);
  int n_hidden = 0;
  for (int i = thread_id(); i < request.pool_size; i += n_threads()) {
    const int item = request.pool_item(i);
    float score = 0;
#pragma unroll 8
    for (Offset entry = first; entry < last; ++entry) {
      const float weight = __ldg(weights + Offset(histories.index(entry)) * n_items + item);
      score = __fadd_rn(score, __fmul_rn(histories.value(entry), weight));
    }
    const bool is_hidden = request.cells[item] == kHidden;
    request.keys[i] = is_hidden ? kNoKey - n_items + i : rank_key(score, item);
    n_hidden += is_hidden;
  }
  return request.pool_size - block_sum_warps(warp_sum(n_hidden));
}

// Selection of the best n_best of n_keys.

__device__ inline int count_below(const Key* keys, int count, Key key) {
  int below = 0;
  for (int i = 0; i < count; ++i) below += keys[i] < key;
  return below;
}

// Two passes over the keys. Among the threads' own best keys, the n_best-th bounds the answer, and
// few others come before it. Returns false, with nothing written, if they overflow the shortlist.
__device__ inline bool block_rank_few(const Request& request, int user, int n_keys, int n_best) {
  __shared__ Key thread_best[kTopKThreads];
  __shared__ Key shortlist[kShortlist];
  __shared__ Key bound;
  __shared__ int n_listed;
  Key best = kNoKey;
  for (int i = thread_id(); i < n_keys; i += n_threads()) best = min(best, request.keys[i]);
  thread_best[thread_id()] = best;
  if (thread_id() == 0) n_listed = 0;
  __syncthreads();
  const int n_holders = min(n_keys, n_threads());
  if (thread_id() < n_holders && count_below(thread_best, n_holders, best) == n_best - 1) {
    bound = best;
  }
  __syncthreads();
  for (int i = thread_id(); best <= bound && i < n_keys; i += n_threads()) {
    if (request.keys[i] > bound) continue;
    const int place = atomicAdd(&n_listed, 1);
    if (place < request.shortlist) shortlist[place] = request.keys[i];
  }
  __syncthreads();
  if (n_listed > request.shortlist) return false;
  for (int i = thread_id(); i < n_listed; i += n_threads()) {
    const int rank = count_below(shortlist, n_listed, shortlist[i]);
    if (rank < n_best) request.write(user, rank, shortlist[i]);
  }
  return true;
}

__device__ inline void block_rank_many(const Request& request, int user, int n_keys, int n_best) {
  const auto key = [&](int i) { return request.keys[i]; };
  const Key bound = block_select(n_keys, n_best, key);
  block_compact(request.chosen, n_keys, [&](int i) { return key(i) <= bound; }, key);
  block_sort(request.chosen, n_best);
  for (int rank = thread_id(); rank < n_best; rank += n_threads()) {
    request.write(user, rank, request.chosen[rank]);
  }
}

// Writes the user's row of the output from the keys, of which `n_eligible` may be chosen.
__device__ inline void block_rank(const Request& request, int user, int n_keys, int n_eligible) {
  block_mark_hidden(request, user, kUntouched);
  const int n_best = min(request.k, n_eligible);
  for (int rank = n_best + thread_id(); rank < request.k; rank += n_threads()) {
    request.write(user, rank, kNoKey);
  }
  if (n_best == 0) return;
  const bool few = n_best <= min(request.small_k, n_threads());
  if (!(few && block_rank_few(request, user, n_keys, n_best))) {
    block_rank_many(request, user, n_keys, n_best);
  }
}

extern "C" __global__ void __launch_bounds__(kTopKThreads, 4)
top_k_sparse(REQUEST_PARAMETERS, ROWS_PARAMETERS(weights)) {
  const Request request = REQUEST;
  for (int user; (user = block_claim(request.queue, 1)) < request.n_users;) {
    const int n_keys = block_score_sparse(request, ROWS(weights), user);
    block_rank(request, user, n_keys, n_keys);
  }
}

extern "C" __global__ void __launch_bounds__(kTopKThreads, 4)
top_k_dense(REQUEST_PARAMETERS, const float* weights) {
  const Request request = REQUEST;
  for (int user; (user = block_claim(request.queue, 1)) < request.n_users;) {
    const int n_eligible = block_score_dense(request, weights, n_items, user);
    block_rank(request, user, request.pool_size, n_eligible);
  }
}
