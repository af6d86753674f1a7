// What follows ranking when a model is judged: the popular fill, and each user's metrics.
//
// A thread per user, with no shared memory. A list has `width` places and is padded with -1. Sums
// run down the list in double precision, so they have the bits of those on the host.
#include "common.cuh"

constexpr int kListThreads = 256;

__device__ inline int own_user() { return blockIdx.x * n_threads() + thread_id(); }

// For a row whose indices ascend.
__device__ inline bool holds(const Rows& rows, int row, int index) {
  const Offset last = rows.end(row), at = lower_bound(rows.indices, rows.begin(row), last, index);
  return at < last && rows.index(at) == index;
}

__device__ inline bool may_score_below_zero(const Rows& rows, int row, int longest) {
  if (rows.length(row) > longest) return true;
  for (Offset at = rows.begin(row); at < rows.end(row); ++at) {
    if (rows.value(at) < 0) return true;
  }
  return false;
}

// Empties the places that have no positive score, and gives them to the first items of `order` that
// are neither hidden nor listed. With `only_ties`, it leaves alone a user who may score below 0:
// one whose history has a negative value, or more than `longest` entries.
extern "C" __global__ void __launch_bounds__(kListThreads, 4)
fill(int n_users, int width, int* lists, const float* scores, ROWS_PARAMETERS(histories),
     ROWS_PARAMETERS(hidden), int only_ties, int longest, const int* order, int n_ordered) {
  const int user = own_user();
  if (user >= n_users) return;
  int* list = lists + Offset(user) * width;
  int n_scored = 0;
  while (n_scored < width && scores[Offset(user) * width + n_scored] > 0) ++n_scored;
  if (n_scored == width) return;
  if (only_ties && may_score_below_zero(ROWS(histories), user, longest)) return;

  int place = n_scored;
  for (int next = 0; next < n_ordered && place < width; ++next) {
    const int item = __ldg(order + next);
    bool is_barred = holds(ROWS(hidden), user, item);
    for (int i = 0; i < n_scored && !is_barred; ++i) is_barred = list[i] == item;
    if (!is_barred) list[place++] = item;
  }
  for (; place < width; ++place) list[place] = -1;
}

// `metrics` has a row for each of metrics/lists.py's but coverage, and a column for each user.
// `times_listed` counts on from what it holds.
extern "C" __global__ void __launch_bounds__(kListThreads, 4)
measure(int n_users, int width, const int* lists, ROWS_PARAMETERS(relevant), const int* n_relevant,
        const int* most_hits, const double* ideal_dcg, const double* discounts, double k,
        double* metrics, int* times_listed) {
  const int user = own_user();
  if (user >= n_users) return;
  double n_hits = 0, dcg = 0, precisions = 0, reciprocal_rank = 0;
  for (int place = 0; place < width; ++place) {
    const int item = lists[Offset(user) * width + place];
    if (item < 0) continue;
    atomicAdd(&times_listed[item], 1);
    if (!holds(ROWS(relevant), user, item)) continue;
    n_hits += 1;
    dcg += discounts[place];
    precisions += n_hits / (place + 1);
    if (n_hits == 1) reciprocal_rank = 1.0 / (place + 1);
  }
  const auto write = [&](int metric, double value) {
    metrics[Offset(metric) * n_users + user] = value;
  };
  write(0, n_hits / n_relevant[user]);
  write(1, dcg / ideal_dcg[user]);
  write(2, n_hits / k);
  write(3, precisions / most_hits[user]);
  write(4, reciprocal_rank);
  write(5, n_hits > 0);
}
