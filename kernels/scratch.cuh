// Scratch that is as large as what a column touches, whatever the size of X.
//
// A launch divides one arena among its blocks. Each column lays out its arrays afresh in its
// block's room, so nothing is kept between columns.
#pragma once
#include "interactions.cuh"

// The compiler cannot tell where a pointer that it reads from shared memory leads, and would use
// the slower loads and atomics that serve any kind of memory.
template <class T>
struct Global {
  T* pointer;

  __device__ T* get() const {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
  }
  __device__ T& operator[](Offset at) const { return get()[at]; }
};

// Hands out arrays from a block's part of the arena. They may be used unless it has overflowed.
struct Room {
  Fixed* next;
  Offset words_left;

  template <class T>
  __device__ Global<T> take(Offset count) {
    const Offset words = (count * Offset(sizeof(T)) + 7) / 8;
    const Global<T> taken{reinterpret_cast<T*>(next)};
    words_left -= words;
    if (!overflowed()) next += words;
    return taken;
  }

  __device__ bool overflowed() const { return words_left < 0; }
};

// The users, or the items.
struct Keys {
  int count;
  int direct_from;  // a table for at least this many of them has a place for every one
};

constexpr int kVacant = -1;
constexpr int kPlacesPerKey = 2;

// A sum for each key, which is 0 until it is added to: a hash table with linear probing, or a
// plain array where `keys` is null. A key's place depends on the order in which threads arrive,
// but its sum, being exact, does not. A barrier must part adding from reading.
struct Table {
  Global<Fixed> sums;
  Global<int> keys;
  int size;

  __device__ bool hashed() const { return keys.pointer; }
  __device__ int key_at(int place) const { return hashed() ? keys[place] : place; }
  __device__ static int places_for(int n_keys) { return kPlacesPerKey * n_keys + 1; }

  __device__ static Table in(Room& room, Keys all, Offset most_keys) {
    const int n_keys = int(min(most_keys, Offset(all.count)));
    if (n_keys >= all.direct_from) return {room.take<Fixed>(all.count), {}, all.count};
    const int size = places_for(n_keys);
    return {room.take<Fixed>(size), room.take<int>(size), size};
  }

  // The same memory, for no more keys than it was made for.
  __device__ Table for_at_most(int n_keys) const {
    return {sums, keys, hashed() ? places_for(n_keys) : size};
  }

  // All threads of the block share the work.
  __device__ void clear() const {
    for (int place = thread_id(); place < size; place += n_threads()) {
      sums[place] = 0;
      if (hashed()) keys[place] = kVacant;
    }
  }

  __device__ int home(int key) const { return __umulhi(unsigned(key) * 0x9e3779b1u, size); }
  __device__ int after(int place) const { return place + 1 == size ? 0 : place + 1; }

  __device__ void add(int key, Fixed amount) const {
    int place = key;
    if (hashed()) {
      for (place = home(key);; place = after(place)) {
        const int holder = atomicCAS(&keys[place], kVacant, key);
        if (holder == kVacant || holder == key) break;
      }
    }
    atomicAdd(&sums[place], amount);
  }

  __device__ Fixed get(int key) const {
    if (!hashed()) return sums[key];
    for (int place = home(key);; place = after(place)) {
      const int holder = keys[place];
      const Fixed sum = sums[place];  // loaded beside the key, and 0 in a vacant place
      if (holder == key || holder == kVacant) return sum;
    }
  }
};

// Fills the table with the item's row of G, less the diagonal, as `Interactions::gram_term`s.
__device__ inline void block_sum_gram_row(const Interactions& x, int item, int n_items,
                                          const Table& sums) {
  sums.clear();
  __syncthreads();
  x.for_each_product(item, n_items, [&](int other, double product) {
    if (other != item) sums.add(other, x.gram_term(item, other, product));
  });
  __syncthreads();
}
