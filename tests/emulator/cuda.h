// The part of CUDA C++ that our kernels use, so that g++ can compile them unchanged.
#pragma once
#include "runtime.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(...)
#define threadIdx (emulator::thread_index())
#define blockIdx (emulator::block_index())
#define blockDim (emulator::block_size())
#define gridDim (emulator::grid_size())

// The emulator's own memory accesses are not the kernel's, so they are not checked.
#define UNCHECKED [[gnu::no_sanitize("thread", "undefined"), gnu::noinline]]
#define CALLER_LINE int line = __builtin_LINE()

namespace emulator {

template <class T>
UNCHECKED T from_lane(unsigned mask, T value, int lane, int line) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  __builtin_memcpy(&value, exchange(mask, bits, line) + lane, sizeof value);
  return value;
}

// Kernel parameters as NumPy writes them: "i4" is an int, and "*f4" a pointer to floats.
template <class T>
struct Parameter {
  static char* describe(char* text) {
    *text++ = T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u';
    *text++ = '0' + sizeof(T);
    *text++ = ' ';
    return text;
  }
};

template <class T>
struct Parameter<T*> {
  static char* describe(char* text) {
    *text++ = '*';
    return Parameter<T>::describe(text);
  }
};

template <class... Parameters>
void describe(void (*)(Parameters...), char* text) {
  ((text = Parameter<Parameters>::describe(text)), ...);
}

template <class T>
UNCHECKED T next_argument(void**& arguments) {
  return *static_cast<T*>(*arguments++);
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), void** arguments) {
  struct InOrder {  // braces, unlike a call, evaluate from left to right
    InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  InOrder{kernel, next_argument<Parameters>(arguments)...};
}

}  // namespace emulator

#define EXPORT_KERNEL(name)                                                            \
  extern "C" void describe_##name(char* text) { emulator::describe(name, text); }      \
  extern "C" void call_##name(void** arguments) { emulator::call(name, arguments); }

// Synchronisation

inline void __syncthreads(CALLER_LINE) { emulator::barrier(false, line); }
inline int __syncthreads_count(int vote, CALLER_LINE) { return emulator::barrier(vote, line); }

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, CALLER_LINE) {
  return emulator::from_lane(mask, value, (threadIdx.x ^ flipped) & 31, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, CALLER_LINE) {
  const int lane = threadIdx.x & 31;
  return emulator::from_lane(mask, value, lane < distance ? lane : lane - distance, line);
}

UNCHECKED inline unsigned __ballot_sync(unsigned mask, int vote, CALLER_LINE) {
  const uint64_t* votes = emulator::exchange(mask, vote != 0, line);
  unsigned ballot = 0;
  for (int lane = 0; lane < emulator::kLanes; ++lane) ballot |= votes[lane] << lane;
  return ballot;
}

#if __CUDA_ARCH__ >= 800
UNCHECKED inline unsigned __reduce_max_sync(unsigned mask, unsigned value, CALLER_LINE) {
  const uint64_t* values = emulator::exchange(mask, value, line);
  for (int lane = 0; lane < emulator::kLanes; ++lane) {
    if (values[lane] > value) value = values[lane];
  }
  return value;
}
#endif

// Memory. As on a GPU, there is no atomicAdd for long long; we leave out the float ones too,
// because their results depend on timing.

#ifdef __SANITIZE_THREAD__
#define CHECK_ATOMIC(address) emulator::check_atomic(address, sizeof *address)
#else
#define CHECK_ATOMIC(address)
#endif

#define DEFINE_ATOMIC_ADD(T)                             \
  UNCHECKED inline T atomicAdd(T* address, T amount) {   \
    CHECK_ATOMIC(address);                               \
    const T before = *address;                           \
    *address = before + amount;                          \
    return before;                                       \
  }
DEFINE_ATOMIC_ADD(int)
DEFINE_ATOMIC_ADD(unsigned)
DEFINE_ATOMIC_ADD(unsigned long long)

UNCHECKED inline int atomicCAS(int* address, int expected, int value) {
  CHECK_ATOMIC(address);
  const int before = *address;
  if (before == expected) *address = value;
  return before;
}

template <class T>
T __ldg(const T* address) {
  return *address;
}

// Arithmetic

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float fabsf(float value) { return __builtin_fabsf(value); }
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }

inline long long __double2ll_rn(double value) {  // saturates, as the instruction does
  if (value >= 0x1p63) return INT64_MAX;
  return value > -0x1p63 ? __builtin_llrint(value) : INT64_MIN;
}

// Stricter than CUDA's, which would convert an operand silently.
template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}
