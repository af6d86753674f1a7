// The matrix X on the device, and sums over it that any number of threads can share.
//
// Float atomics would round in whatever order the threads arrive. So shared sums are 64-bit fixed
// point, where addition is exact: they repeat bit for bit, and taking a term out leaves no trace.
#pragma once
#include "common.cuh"

using Fixed = unsigned long long;  // two's complement, in the type that atomicAdd takes

__device__ inline Fixed to_fixed(double scaled) { return Fixed(__double2ll_rn(scaled)); }
__device__ inline double from_fixed(Fixed sum) { return double((long long)sum); }

// No entry of G exceeds the product of its items' norms, so a scaled one is below 1.
constexpr double kGramUnit = double(1ull << 61);

struct Interactions {
  Rows by_user, by_item;
  const float* scales;  // per item, the power of two that brings its norm just below 1
  bool binary;          // then the values are left on the host

  __device__ float value(const Rows& rows, Offset at) const { return binary ? 1 : rows.value(at); }
  __device__ double scale(int item) const { return __ldg(scales + item); }
  __device__ double inverse_scale(int item) const { return 1 / __ldg(scales + item); }

  // Calls visit(other, x[user, item] * x[user, other]) for every user of `item` and each of that
  // user's items below `limit`. A warp takes a user, so the reads are coalesced.
  template <class Visit>
  __device__ void for_each_product(int item, int limit, Visit visit) const {
    const Offset last_user = by_item.end(item);
    for (Offset at = by_item.begin(item) + warp_id(); at < last_user; at += n_warps()) {
      const int user = by_item.index(at);
      const double own = value(by_item, at);
      const Offset last = by_user.end(user);
      for (Offset entry = by_user.begin(user) + lane_id(); entry < last; entry += kWarp) {
        const int other = by_user.index(entry);
        if (other >= limit) break;
        visit(other, own * value(by_user, entry));
      }
    }
  }

  __device__ Fixed gram_term(int item, int other, double product) const {
    return to_fixed(product * (kGramUnit * scale(item)) * scale(other));
  }

  __device__ double gram_entry(int item, int other, Fixed sum) const {
    return from_fixed(sum) * (inverse_scale(item) / kGramUnit) * inverse_scale(other);
  }
};

#define INTERACTIONS_PARAMETERS \
  ROWS_PARAMETERS(by_user), ROWS_PARAMETERS(by_item), const float *scales, int binary
#define INTERACTIONS (Interactions{ROWS(by_user), ROWS(by_item), scales, binary != 0})
