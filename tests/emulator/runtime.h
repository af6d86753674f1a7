// What an emulated kernel and the Python loader may ask of the runtime.
#pragma once
#include <cstddef>
#include <cstdint>

namespace emulator {

constexpr int kLanes = 32;

struct Dim3 {
  unsigned x, y, z;
};

// A device array that was passed to the kernel. No other global memory may be touched.
struct Buffer {
  char* start;
  size_t bytes, item_bytes, argument;
};

struct Launch {
  void (*kernel)(void** arguments);
  void** arguments;
  Dim3 grid, block;
  size_t dynamic_shared_bytes;
  const Buffer* buffers;
  size_t n_buffers;
  size_t resident_blocks;  // how many blocks take turns
  size_t reversed;         // whether the last thread of a block runs first
  size_t max_steps;        // memory accesses and waits, after which the kernel counts as hung
};

// Constant for the life of a CUDA thread.
[[gnu::const]] Dim3 thread_index();
[[gnu::const]] Dim3 block_index();
[[gnu::const]] Dim3 block_size();
[[gnu::const]] Dim3 grid_size();

void* static_shared(const void* declaration, const char* name, size_t bytes);
void* dynamic_shared();

// Waits for the whole block, and returns how many of its threads voted.
int barrier(bool vote, int line);

// Waits for the whole warp, and returns every lane's value. It does not order memory accesses.
const uint64_t* exchange(unsigned mask, uint64_t value, int line);

void check_atomic(void* address, size_t bytes);

}  // namespace emulator
