#pragma once

// No output replaces an input.

#include <filesystem>
#include <vector>

namespace rushlight::os {

struct FileFacts {
  std::filesystem::file_type type;
  uint64_t device;
  uint64_t inode;
  /// A later file may reuse the inode of a deleted one, but not with the same size and mtime.
  int64_t bytes;
  int64_t modified;  ///< The mtime, in nanoseconds.
  int64_t changed;   ///< The ctime.
  int64_t accessed;
};

/// A file as it was when it was read.
struct InputFile : FileFacts {
  std::filesystem::path path;
};

/// While it lives, it notes each file that its thread reads, and `write_file` refuses to replace those.
class Inputs {
 public:
  /// `earlier` were read before.
  explicit Inputs(std::vector<InputFile> earlier = {});
  Inputs(const Inputs&) = delete;
  Inputs& operator=(const Inputs&) = delete;
  ~Inputs();

  /// Throws if one has been written to since it was read, since what was made of it may then be wrong.
  std::vector<InputFile> unchanged() const;

  /// These two apply to every instance that is alive on this thread.
  static void note(const InputFile& file);
  static void refuse_replacing(const std::filesystem::path& path);

 private:
  std::vector<InputFile> files_;
  Inputs* outer_;
};

/// For before any work is done. Throws if a file to write is also one to read, or is to be written twice,
/// under any name. Empty paths count for nothing.
void refuse_overwriting(const std::vector<std::filesystem::path>& written,
                        const std::vector<std::filesystem::path>& read);

}  // namespace rushlight::os
