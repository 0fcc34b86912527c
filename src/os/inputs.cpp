#include "os/inputs.h"

#include <algorithm>
#include <set>
#include <utility>

#include "os/descriptor.h"

namespace rushlight::os {
namespace {

namespace fs = std::filesystem;

thread_local Inputs* innermost = nullptr;

bool is_same_file(const InputFile& file, const struct stat& facts) {
  return file.device == facts.st_dev && file.inode == facts.st_ino;
}

bool is_unmodified(const InputFile& file, const struct stat& facts) {
  return file.modified == nanoseconds(facts.st_mtim) && file.bytes == facts.st_size;
}

[[noreturn]] void refuse(const fs::path& path) {
  fail(ErrorKind::kInput, "{} is also an input; name another output file", path.string());
}

}  // namespace

Inputs::Inputs(std::vector<InputFile> earlier)
    : files_(std::move(earlier)), outer_(std::exchange(innermost, this)) {}

Inputs::~Inputs() { innermost = outer_; }

std::vector<InputFile> Inputs::unchanged() const {
  for (const InputFile& file : files_) {
    struct stat now {};
    if (stat(file.path.c_str(), &now) == 0 && is_same_file(file, now) && !is_unmodified(file, now))
      fail(ErrorKind::kFailure, "{} changed while it was read; try again once it is whole",
           file.path.string());
  }
  return files_;
}

void Inputs::note(const InputFile& file) {
  for (Inputs* each = innermost; each != nullptr; each = each->outer_) each->files_.push_back(file);
}

void Inputs::refuse_replacing(const fs::path& path) {
  struct stat facts {};
  if (innermost == nullptr || stat(path.c_str(), &facts) != 0) return;
  for (const Inputs* each = innermost; each != nullptr; each = each->outer_) {
    for (const InputFile& file : each->files_) {
      if (is_same_file(file, facts) && is_unmodified(file, facts)) refuse(path);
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
      fail(ErrorKind::kInput, "{} is named for two outputs", path.string());
    if (std::ranges::any_of(read, [&](const fs::path& input) { return equivalent(path, input, absent); }))
      refuse(path);
  }
}

}  // namespace rushlight::os
