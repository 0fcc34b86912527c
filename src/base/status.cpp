#include "base/status.h"

namespace rushlight {

Status::Status(ErrorKind kind, std::string_view format, std::initializer_list<Piece> pieces) : kind_(kind) {
  for (const Piece& piece : pieces) {
    const size_t gap = format.find("{}");
    if (gap == std::string_view::npos) break;
    append({format.data(), gap});
    append(piece);
    format.remove_prefix(gap + 2);
  }
  append(format);
  if (length_ == 0) append("unknown failure");
}

Status unmet(const char* file, int line) {
  return failure(ErrorKind::kFormat, "its plan is damaged: it fails the check at {}:{}", file, line);
}

void Status::append(std::string_view text) {
  for (char letter : text) {
    if (length_ < sizeof text_) text_[length_++] = letter;
  }
}

// `std::to_chars` would add half a kilobyte to firmware.
void Status::append(int64_t number) {
  char text[20];
  char* first = std::end(text);
  uint64_t rest = number < 0 ? -static_cast<uint64_t>(number) : number;
  do {
    *--first = static_cast<char>('0' + rest % 10);
  } while ((rest /= 10) != 0);
  if (number < 0) *--first = '-';
  append({first, std::end(text)});
}

void Status::append(const Piece& piece) {
  switch (piece.form_) {
    case Piece::Form::kNumber: return append(piece.number_);
    case Piece::Form::kText: return append(piece.text_);
    case Piece::Form::kList:
      append("[");
      for (size_t i = 0; i < piece.list_.size(); ++i) {
        if (i > 0) append(", ");
        append(piece.list_[i]);
      }
      return append("]");
  }
}

}  // namespace rushlight
