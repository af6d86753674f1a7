// Runs a kernel with a fiber for each CUDA thread, and checks every memory access.
//
// Fibers wait in one queue and switch only at barriers and warp operations, so a run repeats
// exactly. Several blocks are resident at once and take turns. Kernels are compiled with
// -fsanitize=thread but linked to the hooks at the end of this file instead of ThreadSanitizer.
// One launch runs at a time: the loader holds a lock.
#include "runtime.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "shadow.h"

namespace emulator {
namespace {

constexpr size_t kStackBytes = 64 << 10;
constexpr size_t kGuardBytes = 4096;  // so that an overrun lands in no other shared array

struct Block;

struct Fiber {
  jmp_buf entry, paused;
  bool started;
  Block* block;
  unsigned thread;
  int line;  // of its latest barrier or warp operation
  const char* state;
  alignas(64) char stack[kStackBytes];
};

// Threads that must all arrive at the same line before any goes on.
struct Meeting {
  unsigned arrived = 0, round = 0;
  int line = 0;
};

struct Warp {
  Meeting meeting;
  uint64_t values[2][kLanes];  // by round, as a lane may run ahead to the next exchange
};

struct SharedArray {
  std::vector<char> storage;
  Region region;

  SharedArray(const char* name, size_t bytes)
      : storage(bytes + 2 * kGuardBytes, '\xff'),
        region(std::string("shared ") + name, &storage[kGuardBytes], bytes, 4, true) {}
};

struct Block {
  unsigned index, running;
  Fiber** fibers;
  Meeting meeting;
  int votes[2];
  std::vector<Warp> warps;
  std::map<const void*, SharedArray> shared;
};

Launch launch;
unsigned n_threads, n_blocks, next_block;
size_t steps;
std::vector<Fiber*> fibers;  // kept from launch to launch
std::vector<Block> blocks;
std::vector<Region> globals;
std::deque<Fiber*> ready;
Fiber* current;
jmp_buf host;
char fault[512];

[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...) {
  va_list values;
  va_start(values, format);
  const int used = vsnprintf(fault, sizeof fault / 2, format, values);
  va_end(values);
  snprintf(fault + used, sizeof fault / 2, " (block %u, thread %u, last waited at line %d)",
           current->block->index, current->thread, current->line);
  _longjmp(host, 1);
}

void count_step() {
  if (++steps > launch.max_steps) fail("hang: no end after %zu steps", launch.max_steps);
}

// Scheduling

void wake(Fiber** first, unsigned count) {
  for (unsigned i = 0; i < count; ++i) ready.push_back(first[launch.reversed ? count - 1 - i : i]);
}

void start_next_block(Block& block) {
  block.index = next_block++;
  block.running = n_threads;
  block.meeting = {};
  block.votes[0] = block.votes[1] = 0;
  block.warps.assign((n_threads + kLanes - 1) / kLanes, {});
  block.shared.clear();
  for (unsigned thread = 0; thread < n_threads; ++thread) {
    Fiber& fiber = *block.fibers[thread];
    fiber.started = false;
    fiber.block = &block;
    fiber.thread = thread;
    fiber.line = 0;
  }
  wake(block.fibers, n_threads);
}

[[noreturn]] void finish_or_report_deadlock() {
  for (Block& block : blocks) {
    if (!block.running) continue;
    current = block.fibers[0];
    Fiber* odd = block.fibers[n_threads - 1];
    for (unsigned thread = 0; thread < n_threads; ++thread) {
      Fiber* fiber = block.fibers[thread];
      if (fiber->state != current->state || fiber->line != current->line) odd = fiber;
    }
    fail("divergence: thread %u %s line %d, while this one %s line %d", odd->thread, odd->state,
         odd->line, current->state, current->line);
  }
  _longjmp(host, 1);
}

[[noreturn]] void run_next() {
  if (ready.empty()) finish_or_report_deadlock();
  current = ready.front();
  ready.pop_front();
  _longjmp(current->started ? current->paused : current->entry, 1);
}

void meet(Meeting& meeting, Fiber** members, unsigned count, int line, const char* state) {
  count_step();
  if (meeting.arrived && meeting.line != line) {
    fail("divergence: this thread %s line %d, and others at line %d", state, line, meeting.line);
  }
  meeting.line = current->line = line;
  current->state = state;
  if (++meeting.arrived == count) {
    meeting.arrived = 0;
    ++meeting.round;
    wake(members, count);
  }
  if (!_setjmp(current->paused)) run_next();
}

// The bottom frame of a fiber. Each CUDA thread that the fiber runs begins by jumping to `entry`.
void fiber_main() {
  if (!_setjmp(fibers.back()->entry)) _longjmp(host, 1);
  current->started = true;
  launch.kernel(launch.arguments);
  current->state = "has returned after";
  Block& block = *current->block;
  if (--block.running == 0 && next_block < n_blocks) start_next_block(block);
  run_next();
}

// ucontext makes the stack portably. _longjmp does the switching, as it needs no system call.
void add_fiber() {
  fibers.push_back(new Fiber);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibers.back()->stack;
  context.uc_stack.ss_size = kStackBytes;
  context.uc_link = nullptr;
  makecontext(&context, fiber_main, 0);
  if (!_setjmp(host)) setcontext(&context);
}

// Memory

void register_buffers() {
  std::vector<Buffer> buffers(launch.buffers, launch.buffers + launch.n_buffers);
  std::sort(buffers.begin(), buffers.end(), [](auto& a, auto& b) { return a.start < b.start; });
  globals.clear();
  for (Buffer buffer : buffers) {
    if (!globals.empty() && globals.back().holds(buffer.start, 1)) {  // views of one array
      const Region& last = globals.back();
      buffer.bytes = std::max<size_t>(last.bytes, buffer.start + buffer.bytes - last.start);
      buffer.start = last.start;
      globals.pop_back();
    }
    globals.emplace_back("argument " + std::to_string(buffer.argument), buffer.start, buffer.bytes,
                         buffer.item_bytes, false);
  }
}

Region* find_region(const char* address, size_t bytes) {
  auto after = std::upper_bound(globals.begin(), globals.end(), address,
                                [](auto a, auto& region) { return a < region.start; });
  if (after != globals.begin() && after[-1].holds(address, bytes)) return &after[-1];
  for (auto& [declaration, array] : current->block->shared) {
    if (array.region.holds(address, bytes)) return &array.region;
  }
  return nullptr;
}

void check(void* pointer, size_t bytes, Access access) {
  const char* address = static_cast<char*>(pointer);
  if (!current || size_t(address - current->stack) < kStackBytes) return;
  count_step();
  const char* verb = access == Access::kRead ? "read" : "write";
  Region* region = find_region(address, bytes);
  if (!region) fail("out of bounds: %s of %zu bytes", verb, bytes);

  const Block& block = *current->block;
  const Visitor visitor{block.index + 1, current->thread, block.meeting.round};
  const size_t offset = address - region->start;
  const size_t last = (offset + bytes - 1) >> region->word_shift;
  for (size_t index = offset >> region->word_shift; index <= last; ++index) {
    Word& word = region->words[index];
    if (region->starts_unwritten && access != Access::kWrite && !word.writer.block) {
      fail("unwritten: read of byte %zu of %s", offset, region->name.c_str());
    }
    if (const Visitor* rival = word.visit(visitor, access)) {
      fail("race %s: %s of byte %zu of %s, which thread %u of block %u also touched",
           rival->block == visitor.block ? "within a block" : "between blocks", verb, offset,
           region->name.c_str(), unsigned(rival->thread), unsigned(rival->block) - 1);
    }
  }
}

// CuPy compiles with -ftz=true. The host's switch also flushes doubles, but those that come from
// floats are never as small.
class DenormalsFlushed {
#if defined(__x86_64__)
  static constexpr unsigned kFlush = 0x8040;  // results, and operands
  static unsigned mode() { return __builtin_ia32_stmxcsr(); }
  static void set_mode(unsigned bits) { __builtin_ia32_ldmxcsr(bits); }
#else
  static constexpr unsigned kFlush = 1 << 24;
  static unsigned mode() { return __builtin_aarch64_get_fpcr(); }
  static void set_mode(unsigned bits) { __builtin_aarch64_set_fpcr(bits); }
#endif
  const unsigned before = mode();

 public:
  DenormalsFlushed() { set_mode(before | kFlush); }
  ~DenormalsFlushed() { set_mode(before); }
};

Dim3 unflatten(unsigned index, Dim3 size) {
  return {index % size.x, index / size.x % size.y, index / size.x / size.y};
}

}  // namespace

Dim3 thread_index() { return unflatten(current->thread, launch.block); }
Dim3 block_index() { return unflatten(current->block->index, launch.grid); }
Dim3 block_size() { return launch.block; }
Dim3 grid_size() { return launch.grid; }

void* static_shared(const void* declaration, const char* name, size_t bytes) {
  return current->block->shared.try_emplace(declaration, name, bytes).first->second.region.start;
}

void* dynamic_shared() { return static_shared(nullptr, "memory", launch.dynamic_shared_bytes); }

int barrier(bool vote, int line) {
  Block& block = *current->block;
  int& votes = block.votes[block.meeting.round % 2];
  votes = (block.meeting.arrived ? votes : 0) + vote;
  meet(block.meeting, block.fibers, n_threads, line, "is at the barrier at");
  return votes;
}

const uint64_t* exchange(unsigned mask, uint64_t value, int line) {
  const unsigned lane = current->thread % kLanes, first = current->thread - lane;
  if (mask != ~0u || first + kLanes > n_threads) fail("divergence: part of a warp, line %d", line);
  Warp& warp = current->block->warps[first / kLanes];
  uint64_t* values = warp.values[warp.meeting.round % 2];
  values[lane] = value;
  meet(warp.meeting, current->block->fibers + first, kLanes, line, "is in a warp operation at");
  return values;
}

void check_atomic(void* address, size_t bytes) { check(address, bytes, Access::kAtomic); }

// Returns the first fault, or an empty string.
extern "C" const char* run_kernel(const Launch* request) {
  launch = *request;
  n_threads = launch.block.x * launch.block.y * launch.block.z;
  n_blocks = launch.grid.x * launch.grid.y * launch.grid.z;
  next_block = steps = fault[0] = 0;
  register_buffers();
  ready.clear();
  blocks.clear();
  blocks.resize(std::min<size_t>(launch.resident_blocks, n_blocks));
  while (fibers.size() < blocks.size() * n_threads) add_fiber();
  for (size_t slot = 0; slot < blocks.size(); ++slot) {
    blocks[slot].fibers = &fibers[slot * n_threads];
    start_next_block(blocks[slot]);
  }
  const DenormalsFlushed flushed;
  if (!_setjmp(host)) run_next();
  current = nullptr;
  return fault;
}

// The hooks that g++ calls from instrumented code.

#define ACCESS_HOOKS(bytes)                                                      \
  extern "C" void __tsan_read##bytes(void* at) { check(at, bytes, Access::kRead); } \
  extern "C" void __tsan_write##bytes(void* at) { check(at, bytes, Access::kWrite); }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)
extern "C" void __tsan_read_range(void* at, size_t bytes) { check(at, bytes, Access::kRead); }
extern "C" void __tsan_write_range(void* at, size_t bytes) { check(at, bytes, Access::kWrite); }
extern "C" void __tsan_init() {}

struct SourceLocation {
  const char* file;
  unsigned line;
};

#define UNDEFINED_HOOK(hook, what)                                  \
  extern "C" void __ubsan_handle_##hook(const SourceLocation* at) { \
    fail(what " at %s:%u", at->file, at->line);                     \
  }
UNDEFINED_HOOK(out_of_bounds, "out of bounds: array index")
UNDEFINED_HOOK(shift_out_of_bounds, "overflow: shift")
UNDEFINED_HOOK(add_overflow, "overflow: sum")
UNDEFINED_HOOK(sub_overflow, "overflow: difference")
UNDEFINED_HOOK(mul_overflow, "overflow: product")
UNDEFINED_HOOK(negate_overflow, "overflow: negation")
UNDEFINED_HOOK(divrem_overflow, "overflow: division")

}  // namespace emulator
