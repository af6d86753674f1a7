// Ranking by descending score and then ascending index, as one ascending 64-bit key.
#pragma once
#include "common.cuh"

using Key = unsigned long long;

constexpr Key kNoKey = ~0ull;

// Orders as the float does, with -0 equal to 0 and NaN lowest. It is never 0 or 1.
__device__ inline unsigned encode_score(float score) {
  if (score != score) return 2;
  const unsigned bits = score == 0 ? 0 : __float_as_uint(score);
  return bits >> 31 ? ~bits : bits | 0x80000000u;
}

__device__ inline float decode_score(unsigned code) {
  return __uint_as_float(code >> 31 ? code & 0x7fffffffu : ~code);
}

__device__ inline Key rank_key(float score, int index) {
  return Key(~encode_score(score)) << 32 | unsigned(index);
}

__device__ inline float score_of(Key key) { return decode_score(~unsigned(key >> 32)); }
__device__ inline int index_of(Key key) { return int(unsigned(key)); }

constexpr int kDigitBits = 8;
constexpr int kDigits = 1 << kDigitBits;

struct Bucket {
  int digit;
  int before;  // keys with a lower digit
  int size;
};

// Finds the bucket of the histogram that holds the k-th key. The lane that owns it writes it.
__device__ inline void warp_find_bucket(const int* histogram, int k, Bucket& found) {
  constexpr int kDigitsPerLane = kDigits / kWarp;
  const int first = lane_id() * kDigitsPerLane;
  int own = 0;
  for (int digit = first; digit < first + kDigitsPerLane; ++digit) own += histogram[digit];
  int through = own;
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, through, distance);
    if (lane_id() >= distance) through += earlier;
  }
  int before = through - own;
  for (int digit = first; digit < first + kDigitsPerLane; ++digit) {
    if (before < k && k <= before + histogram[digit]) found = {digit, before, histogram[digit]};
    before += histogram[digit];
  }
}

// Radix selection: a bound that exactly k of key(0) ... key(count - 1) do not exceed.
// The k + 1 smallest keys must differ, and 1 <= k <= count.
template <class KeyAt>
__device__ inline Key block_select(int count, int k, KeyAt key) {
  __shared__ int histogram[kDigits];
  __shared__ Bucket found;
  Key prefix = 0, decided = 0;
#pragma unroll 1
  for (int shift = 64 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    for (int digit = thread_id(); digit < kDigits; digit += n_threads()) histogram[digit] = 0;
    __syncthreads();
    for (int i = thread_id(); i < count; i += n_threads()) {
      const Key candidate = key(i);
      if ((candidate & decided) == prefix) atomicAdd(&histogram[(candidate >> shift) % kDigits], 1);
    }
    __syncthreads();
    if (warp_id() == 0) warp_find_bucket(histogram, k, found);
    __syncthreads();
    prefix |= Key(found.digit) << shift;
    decided |= Key(kDigits - 1) << shift;
    k -= found.before;
    if (k == found.size) break;  // the whole bucket is wanted
  }
  return prefix | ~decided;
}

// Bitonic sort, in the form whose comparisons all ascend, so that any count works unpadded.
template <class T>
__device__ inline void block_sort(T* values, int count) {
  for (int run = 1; run < count; run *= 2) {
    for (int stride = run; stride > 0; stride /= 2) {
      const int flipped = stride == run ? 2 * run - 1 : stride;
      for (int i = thread_id(); i < count; i += n_threads()) {
        const int partner = i ^ flipped;
        if (partner < i || partner >= count) continue;
        const T own = values[i], other = values[partner];
        if (other < own) {
          values[i] = other;
          values[partner] = own;
        }
      }
      __syncthreads();
    }
  }
}
