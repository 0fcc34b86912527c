#include "runtime/memory.h"

#include "base/arithmetic.h"

namespace rushlight::runtime {

std::byte* FixedMemory::allocate(size_t bytes) {
  const size_t start = used_ + (0 - (reinterpret_cast<uintptr_t>(buffer_.data()) + used_)) % kAlignment;
  if (start > buffer_.size() || bytes > buffer_.size() - start) {
    refused_ += round_up(static_cast<int64_t>(bytes), kAlignment);
    return nullptr;
  }
  used_ = start + bytes;
  return buffer_.data() + start;
}

void FixedMemory::release(std::byte* data, size_t bytes) {
  if (data + bytes == buffer_.data() + used_) used_ -= bytes;
}

void Block::borrow(const void* data, size_t bytes) {
  release();
  data_ = static_cast<std::byte*>(const_cast<void*>(data));
  bytes_ = static_cast<int64_t>(bytes);
}

void Block::swap(Block& other) {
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
