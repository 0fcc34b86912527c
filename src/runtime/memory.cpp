#include "runtime/memory.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/arithmetic.h"

namespace rushlight::runtime {

FixedMemory::FixedMemory(std::span<std::byte> buffer)
    : buffer_(buffer), used_((0 - reinterpret_cast<uintptr_t>(buffer.data())) % kAlignment) {}

std::byte* FixedMemory::allocate(size_t bytes) {
  const int64_t length = round_up(static_cast<int64_t>(bytes), kAlignment);
  for (Hole** link = &holes_; *link != nullptr; link = &(*link)->next) {
    Hole& hole = **link;
    if (static_cast<int64_t>(hole.bytes) < length) continue;
    const size_t rest = hole.bytes - length;
    *link = rest > 0 ? new (hole.start() + length) Hole{rest, hole.next} : hole.next;
    return hole.start();
  }
  if (length > std::ssize(buffer_) - static_cast<int64_t>(used_)) {
    refused_ += length;
    return nullptr;
  }
  return buffer_.data() + std::exchange(used_, used_ + length);
}

void FixedMemory::release(std::byte* data, size_t bytes) {
  Hole** link = &holes_;
  while (*link != nullptr && (*link)->end() < data) link = &(*link)->next;
  std::byte* end = data + round_up(static_cast<int64_t>(bytes), kAlignment);
  for (; *link != nullptr && (*link)->start() <= end; *link = (*link)->next) {
    data = std::min(data, (*link)->start());
    end = std::max(end, (*link)->end());
  }
  if (end == buffer_.data() + used_) {
    used_ = data - buffer_.data();
  } else {
    *link = new (data) Hole{static_cast<size_t>(end - data), *link};
  }
}

void Block::borrow(const void* data, size_t bytes) {
  release();
  data_ = static_cast<std::byte*>(const_cast<void*>(data));
  bytes_ = static_cast<int64_t>(bytes);
}

void Block::swap(Block& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(bytes_, other.bytes_);
  std::swap(owner_, other.owner_);
}

Status Block::reserve(Memory& memory, int64_t bytes) {
  if (bytes <= bytes_) return {};
  release();
  if (bytes <= kMaxCount && static_cast<uint64_t>(bytes) <= SIZE_MAX) data_ = memory.allocate(bytes);
  RL_REQUIRE(data_ != nullptr, kFailure, "out of memory: {} bytes are needed", bytes);
  bytes_ = bytes;
  owner_ = &memory;
  return {};
}

void Block::release() {
  if (owner_ != nullptr) owner_->release(data_, bytes_);
  data_ = nullptr;
  bytes_ = 0;
  owner_ = nullptr;
}

}  // namespace rushlight::runtime
