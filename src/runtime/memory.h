#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/status.h"

namespace rushlight::runtime {

/// Where the core gets its memory. It asks at load, and later only if a run has larger sizes than any before.
class Memory {
 public:
  /// Aligned to `kAlignment`, or null if there is none.
  virtual std::byte* allocate(size_t bytes) = 0;
  virtual void release(std::byte* data, size_t bytes) = 0;

 protected:
  ~Memory() = default;
};

/// Hands out parts of one buffer, for programs without a heap. It takes the first hole that fits.
class FixedMemory final : public Memory {
 public:
  explicit FixedMemory(std::span<std::byte> buffer);

  std::byte* allocate(size_t bytes) override;
  void release(std::byte* data, size_t bytes) override;
  /// How far into the buffer it reaches.
  size_t used() const { return used_; }
  /// What it has been asked for and lacked.
  int64_t refused() const { return refused_; }

 private:
  /// Stands at the start of a part that was given back. They are listed by address.
  struct Hole {
    size_t bytes;
    Hole* next;

    std::byte* start() { return reinterpret_cast<std::byte*>(this); }
    std::byte* end() { return start() + bytes; }
  };

  std::span<std::byte> buffer_;
  size_t used_;
  Hole* holes_ = nullptr;
  int64_t refused_ = 0;
};

/// A stretch of memory that is either borrowed, or owned and able to grow.
class Block {
 public:
  Block() = default;
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block() { release(); }

  std::byte* data() const { return data_; }
  int64_t bytes() const { return bytes_; }

  void borrow(const void* data, size_t bytes);
  void swap(Block& other) noexcept;

  /// Makes the block at least this long. Its content is lost if it has to grow.
  Status reserve(Memory& memory, int64_t bytes);

 private:
  void release();

  std::byte* data_ = nullptr;
  int64_t bytes_ = 0;
  Memory* owner_ = nullptr;
};

}  // namespace rushlight::runtime
