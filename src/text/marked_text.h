#pragma once

#include <string>

namespace rushlight::text {

/// Where a byte of a prompt comes from.
enum class Mark : char {
  kPlain,    ///< From a user, so it stays text.
  kSpecial,  ///< It may be part of a special token.
  kReply,    ///< It is plain, and the model wrote it.
};

struct MarkedText {
  std::string text;
  /// A `Mark` for each byte.
  std::string marks;

  MarkedText() = default;
  MarkedText(std::string_view all, Mark mark) { add(all, mark); }

  size_t size() const { return text.size(); }
  Mark mark(size_t at) const { return Mark{marks[at]}; }
  bool is_all(Mark mark) const {
    return marks.find_first_not_of(static_cast<char>(mark)) == std::string::npos;
  }

  MarkedText& add(std::string_view more, Mark mark = Mark::kSpecial) {
    text += more;
    marks.append(more.size(), static_cast<char>(mark));
    return *this;
  }
  MarkedText& add(const MarkedText& more, size_t begin = 0, size_t end = std::string::npos) {
    text.append(more.text, begin, end - begin);
    marks.append(more.marks, begin, end - begin);
    return *this;
  }
  MarkedText part(size_t begin, size_t end = std::string::npos) const {
    MarkedText result;
    result.add(*this, begin, end);
    return result;
  }
};

}  // namespace rushlight::text
