// The Gram matrix G = X'X. Its lower triangle comes from cuBLAS SYRK over chunks of users that
// `densify` writes, or from a sparse product; `mirror` then completes it.
//
// densify:            a block per user, a thread per entry.
// sparse_counts/sums: a block per tile of a row of G, a warp per user of the row's item.
//                     Shared memory holds the tile's sums, of 4 bytes for binary data and 8 if not.
// mirror:             a block per 32 x 32 tile, transposed in shared memory.
// narrow:             a block per row, a thread per pair of counts.
#include "interactions.cuh"

constexpr int kGramThreads = 256;

// `chunk` arrives as zeros.
extern "C" __global__ void __launch_bounds__(kGramThreads)
densify(INTERACTIONS_PARAMETERS, int first_user, int n_items, float* chunk) {
  const Interactions x = INTERACTIONS;
  const int user = first_user + blockIdx.x;
  float* row = own_part(chunk, n_items);
  for (Offset at = x.by_user.begin(user) + thread_id(); at < x.by_user.end(user);
       at += n_threads()) {
    row[x.by_user.index(at)] = x.value(x.by_user, at);
  }
}

// Items come most popular first, so the rows with many users are the short ones of the triangle.
template <class Sum, class Term, class Entry>
__device__ inline void fill_tile(const Interactions& x, int n_items, int tile_width, Sum* sums,
                                 Term term, Entry entry, float* gram) {
  const int item = blockIdx.x;
  const int first = blockIdx.y * tile_width;
  const int width = min(tile_width, item + 1 - first);
  if (width <= 0) return;

  for (int i = thread_id(); i < width; i += n_threads()) sums[i] = 0;
  __syncthreads();
  x.for_each_product(item, first + width, [&](int other, double product) {
    if (other >= first) atomicAdd(&sums[other - first], term(item, other, product));
  });
  __syncthreads();
  float* tile = gram + Offset(item) * n_items + first;
  for (int i = thread_id(); i < width; i += n_threads()) tile[i] = entry(item, first + i, sums[i]);
}

extern "C" __global__ void __launch_bounds__(kGramThreads)
sparse_counts(INTERACTIONS_PARAMETERS, int n_items, int tile_width, float* gram) {
  extern __shared__ unsigned counts[];
  fill_tile(
      INTERACTIONS, n_items, tile_width, counts, [](int, int, double) { return 1u; },
      [](int, int, unsigned count) { return float(count); }, gram);
}

extern "C" __global__ void __launch_bounds__(kGramThreads)
sparse_sums(INTERACTIONS_PARAMETERS, int n_items, int tile_width, float* gram) {
  extern __shared__ Fixed sums[];
  const Interactions x = INTERACTIONS;
  fill_tile(
      x, n_items, tile_width, sums,
      [&](int item, int other, double product) { return x.gram_term(item, other, product); },
      [&](int item, int other, Fixed sum) { return float(x.gram_entry(item, other, sum)); }, gram);
}

extern "C" __global__ void __launch_bounds__(kGramThreads) mirror(int n_items, float* gram) {
  __shared__ float tile[kWarp][kWarp + 1];  // the extra column spreads a column over the banks
  const int top = blockIdx.y * kWarp, left = blockIdx.x * kWarp;
  if (left > top) return;

  for (int i = warp_id(); i < kWarp; i += n_warps()) {
    const int row = top + i, column = left + lane_id();
    if (column < row && row < n_items) tile[i][lane_id()] = gram[Offset(row) * n_items + column];
  }
  __syncthreads();
  for (int i = warp_id(); i < kWarp; i += n_warps()) {
    const int row = left + i, column = top + lane_id();
    if (row < column && column < n_items) gram[Offset(row) * n_items + column] = tile[lane_id()][i];
  }
}

// Rewrites each row of floats as 16-bit counts in its own first half, which takes no more memory.
extern "C" __global__ void __launch_bounds__(kGramThreads) narrow(int n_items, unsigned* gram) {
  unsigned* row = own_part(gram, n_items);
  const auto count = [&](int i) { return i < n_items ? unsigned(__uint_as_float(row[i])) : 0; };
  for (int first = 0; 2 * first < n_items; first += n_threads()) {
    const int pair = first + thread_id();
    const unsigned packed = count(2 * pair) | count(2 * pair + 1) << 16;
    __syncthreads();
    if (2 * pair < n_items) row[pair] = packed;
  }
}
