#include "os/inputs.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/paths.h"
#include "os/descriptor.h"

namespace rushlight::os {
namespace {

namespace fs = std::filesystem;

thread_local Inputs* innermost = nullptr;

bool is_same_file(const FileFacts& a, const FileFacts& b) {
  return a.device == b.device && a.inode == b.inode;
}

bool is_unmodified(const FileFacts& a, const FileFacts& b) {
  return a.modified == b.modified && a.bytes == b.bytes;
}

[[noreturn]] void refuse(const fs::path& path) {
  fail(ErrorKind::kInput, "{} is also an input; name another output file", to_utf8(path));
}

}  // namespace

Inputs::Inputs(std::vector<InputFile> earlier)
    : files_(std::move(earlier)), outer_(std::exchange(innermost, this)) {}

Inputs::~Inputs() { innermost = outer_; }

std::vector<InputFile> Inputs::unchanged() const {
  for (const InputFile& file : files_) {
    const std::optional<FileFacts> now = facts_of(file.path);
    if (now && is_same_file(file, *now) && !is_unmodified(file, *now))
      fail(ErrorKind::kFailure, "{} changed while it was read; try again once it is whole",
           to_utf8(file.path));
  }
  return files_;
}

void Inputs::note(const InputFile& file) {
  for (Inputs* each = innermost; each != nullptr; each = each->outer_) each->files_.push_back(file);
}

void Inputs::refuse_replacing(const fs::path& path) {
  const std::optional<FileFacts> facts = innermost != nullptr ? facts_of(path) : std::nullopt;
  if (!facts) return;
  for (const Inputs* each = innermost; each != nullptr; each = each->outer_) {
    for (const InputFile& file : each->files_) {
      if (is_same_file(file, *facts) && is_unmodified(file, *facts)) refuse(path);
    }
  }
}

void refuse_overwriting(const std::vector<fs::path>& written, const std::vector<fs::path>& read) {
  std::error_code absent;
  std::set<fs::path> places;
  for (const fs::path& path : written) {
    if (path.empty() || is_other(status(path, absent))) continue;
    const fs::path place = weakly_canonical(absolute(path, absent), absent);
    if (!place.empty() && !places.insert(place).second)
      fail(ErrorKind::kInput, "{} is named for two outputs", to_utf8(path));
    if (std::ranges::any_of(read, [&](const fs::path& input) { return equivalent(path, input, absent); }))
      refuse(path);
  }
}

}  // namespace rushlight::os
