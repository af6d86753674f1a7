// Remembers who touched each word of memory, to find races whatever order the threads ran in.
#pragma once
#include <cstdlib>
#include <memory>
#include <string>

#include "runtime.h"

namespace emulator {

enum class Access { kRead, kWrite, kAtomic };

struct Visitor {
  uint64_t block : 24;  // counted from 1, so that 0 is nobody
  uint64_t thread : 10;
  uint64_t phase : 30;  // barriers that the block had passed

  // Only a barrier orders two threads, and nothing orders two blocks.
  bool unordered_with(Visitor other) const {
    return block && (block != other.block || (phase == other.phase && thread != other.thread));
  }
};

// Two of the visitors of one kind, chosen so that a newcomer who is unordered with any of them
// is unordered with one of these.
struct Witnesses {
  Visitor latest, other;

  void add(Visitor visitor) {
    const bool other_is_foreign = other.block && other.block != visitor.block;
    if (latest.unordered_with(visitor) && !other_is_foreign) other = latest;
    latest = visitor;
  }

  const Visitor* unordered_with(Visitor visitor) const {
    if (latest.unordered_with(visitor)) return &latest;
    return other.unordered_with(visitor) ? &other : nullptr;
  }
};

struct Word {
  Visitor writer;
  Witnesses readers, adders;

  // Records the access, and returns the earlier visitor that it races with, if any.
  const Visitor* visit(Visitor visitor, Access access) {
    const Visitor* rival = writer.unordered_with(visitor) ? &writer : nullptr;
    if (!rival && access != Access::kRead) rival = readers.unordered_with(visitor);
    if (!rival && access != Access::kAtomic) rival = adders.unordered_with(visitor);
    if (rival) return rival;
    if (access == Access::kWrite) {
      writer = visitor;
    } else {
      (access == Access::kRead ? readers : adders).add(visitor);
    }
    return nullptr;
  }
};

struct Region {
  std::string name;
  char* start;
  size_t bytes;
  int word_shift;
  bool starts_unwritten;
  std::unique_ptr<Word[], decltype(&free)> words;  // calloc, so untouched pages cost nothing

  Region(std::string name, char* start, size_t bytes, size_t word_bytes, bool starts_unwritten)
      : name(name),
        start(start),
        bytes(bytes),
        word_shift(__builtin_ctzl(word_bytes)),
        starts_unwritten(starts_unwritten),
        words(static_cast<Word*>(calloc(bytes / word_bytes + 1, sizeof(Word))), free) {}

  bool holds(const char* address, size_t size) const {
    return address >= start && address + size <= start + bytes;
  }
};

}  // namespace emulator
