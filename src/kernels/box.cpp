#include "kernels/box.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

#include "kernels/selection.h"

namespace rushlight::kernels {
namespace {

// Every CPU has vectors of this size, and they move as much as the second-level cache can take.
constexpr int kVectorBytes = 16;

struct Move {
  Box from;
  Box to;
  BoxSizes sizes;

  void swap_levels(int a, int b) {
    for (BoxSizes* each : {&from.strides, &to.strides, &sizes}) std::swap((*each)[a], (*each)[b]);
  }

  /// Orders the levels as the target lies, and joins those that follow each other on both sides.
  void simplify() {
    const auto rank = [&](int level) { return sizes[level] == 1 ? INT64_MAX : std::abs(to.strides[level]); };
    for (const int level : {0, 1, 0}) {
      if (rank(level) > rank(level + 1)) swap_levels(level, level + 1);
    }
    for (const int level : {1, 0}) {
      if (from.strides[level + 1] != from.strides[level] * sizes[level] ||
          to.strides[level + 1] != to.strides[level] * sizes[level])
        continue;
      sizes[level] *= std::exchange(sizes[level + 1], 1);
      if (level == 0) swap_levels(1, 2);
    }
  }

  /// Calls `body(from, to)` for each row along the first level. It is passed by value, since a store of bytes
  /// could change anything else.
  template <class Body>
  friend void for_rows(const Move move, Body body) {
    const int64_t from_bytes = size_of(move.from.dtype);
    const int64_t to_bytes = size_of(move.to.dtype);
    for (int64_t plane = 0; plane < move.sizes[2]; ++plane) {
      for (int64_t row = 0; row < move.sizes[1]; ++row) {
        body(move.from.data + (plane * move.from.strides[2] + row * move.from.strides[1]) * from_bytes,
             move.to.data + (plane * move.to.strides[2] + row * move.to.strides[1]) * to_bytes);
      }
    }
  }
};

template <class Word>
struct Lanes {
  // GCC ignores the attribute on an alias of a dependent type.
  typedef Word Vector __attribute__((vector_size(kVectorBytes)));  // NOLINT(modernize-use-using)
  static constexpr int kCount = kVectorBytes / sizeof(Word);

  template <int kElements>
  static Vector load(const std::byte* from) {
    std::array<uint64_t, 2> halves{};
    std::memcpy(halves.data(), from, kElements * sizeof(Word));
    using Halves = uint64_t __attribute__((vector_size(kVectorBytes)));
    return kElements == kCount ? std::bit_cast<Vector>(halves)
                               : reinterpret_cast<Vector>(Halves{halves[0], 0});
  }

  template <int kHalf, int... kLane>
  static Vector zip(Vector a, Vector b, std::integer_sequence<int, kLane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (kHalf * kCount / 2 + kLane / 2 + kLane % 2 * kCount)...);
  }
};

/// to[c][r] = from[r][c]. Each round zips the first half of the rows with the second. Strides are in bytes.
template <class Word, int kRows, int kColumns>
[[gnu::always_inline]] inline void transpose_block(const std::byte* from, int64_t from_stride, std::byte* to,
                                                   int64_t to_stride) {
  using L = Lanes<Word>;
  constexpr auto kEach = std::make_integer_sequence<int, L::kCount>();
  constexpr int64_t kRowBytes = kRows * sizeof(Word);
  typename L::Vector x[kRows];
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) x[r] = L::template load<kColumns>(from + r * from_stride);
#pragma GCC unroll 4
  for (int done = 1; done < kRows; done *= 2) {
    typename L::Vector y[kRows];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kRows / 2; ++i) {
      y[2 * i] = L::template zip<0>(x[i], x[i + kRows / 2], kEach);
      y[2 * i + 1] = L::template zip<1>(x[i], x[i + kRows / 2], kEach);
    }
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) x[r] = y[r];
  }
  if (kRows < L::kCount && to_stride == kRowBytes) return void(std::memcpy(to, x, kColumns * kRowBytes));
#pragma GCC unroll 16
  for (int c = 0; c < kColumns; ++c)
    std::memcpy(to + c * to_stride, reinterpret_cast<const std::byte*>(x) + c * kRowBytes, kRowBytes);
}

/// The target is contiguous along level 0, and the source along level 1. It takes the largest blocks that
/// fit, and the last ones overlap those before.
template <class Word, int kRows = Lanes<Word>::kCount, int kColumns = kRows>
void transpose(const Move& move) {
  const auto [rows, columns, planes] = move.sizes;
  if constexpr (kRows > 2) {
    if (rows < kRows) return transpose<Word, kRows / 2, kColumns>(move);
  }
  if constexpr (kColumns > 2) {
    if (columns < kColumns) return transpose<Word, kRows, kColumns / 2>(move);
  }
  constexpr int64_t kBytes = sizeof(Word);
  const Box from = move.from;
  const Box to = move.to;
  for (int64_t plane = 0; plane < planes; ++plane) {
    for (int64_t column = 0; column < columns; column += kColumns) {
      const int64_t c = std::min(column, columns - kColumns);
      const std::byte* source = from.data + (plane * from.strides[2] + c) * kBytes;
      std::byte* target = to.data + (plane * to.strides[2] + c * to.strides[1]) * kBytes;
      for (int64_t row = 0; row < rows; row += kRows) {
        const int64_t r = std::min(row, rows - kRows);
        transpose_block<Word, kRows, kColumns>(source + r * from.strides[0] * kBytes,
                                               from.strides[0] * kBytes, target + r * kBytes,
                                               to.strides[1] * kBytes);
      }
    }
  }
}

template <class Word>
void fill_rows(const Move& move) {
  using L = Lanes<Word>;
  for_rows(move, [last = (move.sizes[0] - L::kCount) * int64_t{sizeof(Word)}](const std::byte* from,
                                                                              std::byte* to) {
    Word word;
    std::memcpy(&word, from, sizeof word);
    const auto words = typename L::Vector{} + word;
    for (int64_t at = 0; at < last; at += kVectorBytes) std::memcpy(to + at, &words, kVectorBytes);
    std::memcpy(to + last, &words, kVectorBytes);
  });
}

/// With a stride that it knows, the compiler vectorizes this.
template <class Word>
void take_every_other(const Move& move) {
  for_rows(move, [count = move.sizes[0]](const std::byte* __restrict from, std::byte* __restrict to) {
    for (size_t i = 0; i < count * sizeof(Word); i += sizeof(Word))
      std::memcpy(to + i, from + 2 * i, sizeof(Word));
  });
}

/// A loop over a few elements would cost more than they do.
void lengthen_rows(Move& move) {
  constexpr int64_t kShortRow = 8;
  if (move.sizes[0] < kShortRow)
    move.swap_levels(0, static_cast<int>(std::ranges::max_element(move.sizes) - move.sizes.begin()));
}

template <class Word>
void move_words(Move& move) {
  constexpr int64_t kBytes = sizeof(Word);
  const BoxSizes& steps = move.from.strides;
  if (move.to.strides[0] == 1 && move.sizes[0] > 1) {
    if (steps[0] == 1)
      return for_rows(
          move, [bytes = move.sizes[0] * kBytes](auto* from, auto* to) { move_bytes(from, to, bytes); });
    if (steps[0] == 0 && move.sizes[0] >= Lanes<Word>::kCount) return fill_rows<Word>(move);
    if (steps[0] == 2 && steps[1] != 1 && steps[2] != 1) return take_every_other<Word>(move);
    if (steps[2] == 1 && move.sizes[2] > 1) move.swap_levels(1, 2);
    if (steps[1] == 1 && move.sizes[1] > 1) return transpose<Word>(move);
  }
  lengthen_rows(move);
  for_rows(move, [count = move.sizes[0], from_step = steps[0] * kBytes,
                  to_step = move.to.strides[0] * kBytes](const std::byte* from, std::byte* to) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; ++i) std::memmove(to + i * to_step, from + i * from_step, kBytes);
  });
}

}  // namespace

void copy_box(Box from, Box to, BoxSizes sizes) {
  Move move{from, to, sizes};
  if constexpr (!kIsSmallBuild) {
    move.simplify();
    if (from.dtype == to.dtype)
      return with_word(size_of(to.dtype), [&]<class Word>(Word) { move_words<Word>(move); });
    lengthen_rows(move);
  }
  for_rows(move, [&](const std::byte* source, std::byte* target) {
    copy_span(StridedSpan(source, from.dtype, move.from.strides[0]),
              StridedSpan(target, to.dtype, move.to.strides[0]), move.sizes[0]);
  });
}

}  // namespace rushlight::kernels
