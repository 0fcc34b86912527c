#pragma once

// The standard streams.

#include <cstdint>
#include <string>

namespace rushlight::os {

enum class Stream : uint8_t { kInput, kOutput, kError };

bool is_terminal(Stream stream);

/// From now on only `print` reaches the standard output. What libraries print goes to the standard error.
void reserve_standard_output();
void release_standard_output();

/// Writes to the standard output without a buffer, or throws.
void print(std::string_view text);

// By default the system ends the process at these two. From now on the write fails instead.
void survive_file_size_limit();
void survive_closed_pipe();

/// One line of the standard error that says how far some long work is, if that is a terminal. It is wiped at
/// the end. Showing it throws if the user has interrupted the work.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(const std::string& text);
  /// `share` is from 0 to 1.
  void show_bar(const std::string& text, double share);

 private:
  bool is_shown_ = false;
};

/// While it lives, this thread's progress is shown after this text.
class Heading {
 public:
  explicit Heading(const std::string& text);
  Heading(const Heading&) = delete;
  Heading& operator=(const Heading&) = delete;
  ~Heading();

 private:
  size_t outer_size_;
  Progress progress_;
};

}  // namespace rushlight::os
