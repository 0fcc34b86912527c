#include <cstdio>

#include "base/text.h"
#include "base/throw.h"
#include "os/console.h"

namespace rushlight::os {
namespace {

thread_local std::string headings;

}  // namespace

Heading::Heading(const std::string& text) : outer_size_(headings.size()) {
  progress_.show(text);
  headings += text + ": ";
}

Heading::~Heading() { headings.resize(outer_size_); }

Progress::~Progress() {
  if (is_shown_) std::fputs("\r\033[K", stderr);
}

void Progress::show(const std::string& text) {
  // A line that wraps cannot be wiped.
  constexpr size_t kWidest = 79;
  throw_if_interrupted();
  is_shown_ = is_terminal(Stream::kError) &&
              std::fprintf(stderr, "\r%s\033[K", printable(headings + text).substr(0, kWidest).c_str()) > 0;
}

void Progress::show_bar(const std::string& text, double share) {
  constexpr int kWidth = 30;
  std::string bar(static_cast<size_t>(share * kWidth), '#');
  bar.resize(kWidth, ' ');
  show(text + " [" + bar + "] " + std::to_string(static_cast<int>(share * 100)) + "%");
}

}  // namespace rushlight::os
