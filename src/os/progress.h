#pragma once

#include <string>

namespace rushlight::os {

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

}  // namespace rushlight::os
