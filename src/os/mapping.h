#pragma once

#include <atomic>
#include <functional>

#include "os/descriptor.h"
#include "os/pages.h"
#include "rushlight/bytes.h"

namespace rushlight::os {

/// A mapped file, which others may overwrite or empty at any time. Reading it never crashes, and whoever has
/// read it asks afterwards whether that was still the file that was opened. The tables of a `.pte` or `.ptd`
/// file are a private copy, since they are verified only once.
class Mapping {
 public:
  /// `file` describes the descriptor, which stays the caller's.
  static Bytes map(int descriptor, const InputFile& file, int64_t offset, size_t size);

  /// The one that holds these bytes, or null.
  static Mapping* of(const Bytes& bytes);

  /// Gives the test that tells a file whose times alone have changed, as by `touch`, from one with other
  /// content. Only the first counts, which must come before other threads have the bytes.
  void confirm_with(std::function<bool()> has_its_content);

  /// It takes one system call. Once it has thrown, it always does.
  void throw_if_changed() const;

  void release_pages(std::span<const std::byte> bytes) const { pages_.release(bytes); }

 private:
  struct Unmap {
    void operator()(Mapping* mapping) const { delete mapping; }
  };

  Mapping(int descriptor, const InputFile& file, int64_t offset, size_t size);
  ~Mapping() = default;

  bool is_intact() const;

  InputFile file_;
  Descriptor descriptor_;
  Pages pages_;
  std::function<bool()> has_its_content_;
  /// The mtime and ctime when the file was last found intact.
  mutable std::atomic<int64_t> modified_;
  mutable std::atomic<int64_t> changed_;
  mutable std::atomic<bool> is_spoiled_ = false;
};

}  // namespace rushlight::os
