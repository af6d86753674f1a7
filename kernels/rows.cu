// Operations on sparse rows that CuPy lacks, or has only in a form whose sums do not repeat.
//
// keep_largest: a block per row, a thread per entry. Shared memory serves only the selection.
// The others:   a warp per row, a lane per entry, and no shared memory.
// The rows are dealt out in turn, so a grid of any size does all of them.
#include "select.cuh"

constexpr int kRowThreads = 256;

template <class Visit>
__device__ inline void warp_for_each_row(int n_rows, Visit visit) {
  const Offset stride = Offset(gridDim.x) * n_warps();
  for (Offset row = Offset(blockIdx.x) * n_warps() + warp_id(); row < n_rows; row += stride) {
    visit(int(row));
  }
}

template <class Visit>
__device__ inline void lanes_for_each_entry(const Rows& rows, int row, Visit visit) {
  const Offset last = rows.end(row);
  for (Offset at = rows.begin(row) + lane_id(); at < last; at += kWarp) visit(at);
}

// Writes the sum of term(entry) for each row.
template <class Term>
__device__ inline void sum_rows(const Rows& rows, int n_rows, double* sums, Term term) {
  warp_for_each_row(n_rows, [&](int row) {
    double sum = 0;
    lanes_for_each_entry(rows, row, [&](Offset at) { sum += term(at); });
    sum = warp_sum(sum);
    if (lane_id() == 0) sums[row] = sum;
  });
}

// Row r is `lengths[r]` entries, which move from the position `from[r]` to `to[r]`.
extern "C" __global__ void __launch_bounds__(kRowThreads, 4)
copy_rows(int n_rows, const Offset* lengths, const Offset* from, const int* indices,
          const float* values, const Offset* to, int* out_indices, float* out_values) {
  warp_for_each_row(n_rows, [&](int row) {
    const Offset length = lengths[row], source = from[row], target = to[row];
    for (Offset i = lane_id(); i < length; i += kWarp) {
      out_indices[target + i] = indices[source + i];
      out_values[target + i] = values[source + i];
    }
  });
}

extern "C" __global__ void __launch_bounds__(kRowThreads, 4)
scale(int n_rows, ROWS_PARAMETERS(matrix), int all_ones, const float* by_row,
      const float* by_column, float* out_values) {
  const Rows rows = ROWS(matrix);
  warp_for_each_row(n_rows, [&](int row) {
    lanes_for_each_entry(rows, row, [&](Offset at) {
      const float value = all_ones ? 1 : rows.value(at);
      out_values[at] = __fmul_rn(__fmul_rn(value, by_row[row]), by_column[rows.index(at)]);
    });
  });
}

extern "C" __global__ void __launch_bounds__(kRowThreads, 4)
squared_norms(int n_rows, ROWS_PARAMETERS(matrix), double* sums) {
  const Rows rows = ROWS(matrix);
  sum_rows(rows, n_rows, sums, [&](Offset at) { return double(rows.value(at)) * rows.value(at); });
}

extern "C" __global__ void __launch_bounds__(kRowThreads, 4)
weighted_squares(int n_rows, ROWS_PARAMETERS(matrix), const double* by_column, double* sums) {
  const Rows rows = ROWS(matrix);
  sum_rows(rows, n_rows, sums, [&](Offset at) {
    return by_column[rows.index(at)] * rows.value(at) * rows.value(at);
  });
}

// The values are positive, so they order as their bits do.
extern "C" __global__ void __launch_bounds__(kRowThreads, 4)
largest_values(int n_rows, ROWS_PARAMETERS(matrix), float* largest) {
  const Rows rows = ROWS(matrix);
  warp_for_each_row(n_rows, [&](int row) {
    unsigned bits = 0;
    lanes_for_each_entry(rows, row,
                         [&](Offset at) { bits = max(bits, __float_as_uint(rows.value(at))); });
    bits = warp_max(bits);
    if (lane_id() == 0) largest[row] = __uint_as_float(bits);
  });
}

// Each row keeps as many entries as `out_indptr` has room for: those of the largest magnitude.
extern "C" __global__ void __launch_bounds__(kRowThreads, 4)
keep_largest(int n_rows, ROWS_PARAMETERS(matrix), const Offset* out_indptr, int* out_indices,
             float* out_values) {
  const Rows rows = ROWS(matrix);
  for (int row = blockIdx.x; row < n_rows; row += gridDim.x) {
    const Offset first = rows.begin(row), place = out_indptr[row];
    const int length = rows.length(row), n_kept = int(out_indptr[row + 1] - place);
    const auto key = [&](int i) {
      return rank_key(fabsf(rows.value(first + i)), rows.index(first + i));
    };
    int* kept = out_indices + place;  // first their positions in the row, and then their indices
    if (n_kept < length) {
      const Key bound = block_select(length, n_kept, key);
      block_compact(kept, length, [&](int i) { return key(i) <= bound; }, [](int i) { return i; });
    }
    for (int i = thread_id(); i < n_kept; i += n_threads()) {
      const Offset at = first + (n_kept < length ? kept[i] : i);
      kept[i] = rows.index(at);
      out_values[place + i] = rows.value(at);
    }
  }
}
