#pragma once

// What a model keeps of a conversation. It lies in pages, which are taken as the context fills. Copies of a
// cache share them, and a shared page is copied before it is written to.

#include <functional>

#include "base/function_ref.h"
#include "format/container.h"
#include "format/plan.h"
#include "io/arrays/array.h"
#include "os/heap.h"
#include "text/tokenizer/tokenizer.h"

namespace rushlight::text {

using Page = std::shared_ptr<runtime::Block>;

/// An input for the model's encoder: all that an encoder-decoder answers, or one tile of a picture.
struct Source {
  /// That of the first token which depends on it.
  int64_t position;
  io::Array input;
};
/// In the order of their positions.
using Sources = std::vector<Source>;

struct Cache {
  Tokens tokens;
  /// The checksum of the adapter that they ran with, or 0.
  uint64_t adapter = 0;
  /// By pool, and then by position. One that is no longer needed is null.
  std::vector<std::vector<Page>> pages;
  /// Two lengths to which it can be cut back, even where a window has moved on or state is recurrent: where
  /// another prompt parted from it, and shortly before the end of its own.
  std::array<int64_t, 2> checkpoints{};
  /// Also those of tokens that it is still to get.
  Sources sources;

  int64_t size() const { return std::ssize(tokens); }
};

/// How a method's state is divided into pages.
class CacheLayout {
 public:
  /// The state of the layers that keep a position equally long.
  struct Pool {
    enum class Kind : uint8_t {
      kKeysAndValues,
      kRecurrent,  ///< A page is the state after one token.
      kSource,     ///< The keys and values of cross-attention, which stay while there is any token.
      kWhole,      ///< Its one page is the method's own state, of which nothing more is known.
    };
    Kind kind;
    /// How many positions a token sees, its own included; or 0 for all.
    int64_t window = 0;
    int64_t bytes = 0;
    /// Recurrent state and beams change pages at each run, so a few are kept.
    std::vector<Page> spares;

    int64_t page_of(int64_t position) const;
  };

  /// What stands in for one state tensor.
  struct Part {
    size_t pool;
    int64_t offset;
    int64_t bytes;
    /// Of keys or values: how many heads, numbers of a position, and positions side by side there are.
    int64_t heads;
    int64_t width;
    int64_t panel;
    int64_t element_bytes;
  };

  CacheLayout(const format::Container& container, const language::Language& language,
              os::LimitedMemory& memory);

  /// Called before a page is copied, since a device may hold what it lacks.
  std::function<void()> before_copying = [] {};

  const std::vector<Pool>& pools() const { return pools_; }
  const Part& part(int64_t number) const { return parts_[number]; }
  /// -1 if the state at this offset has no part.
  int64_t find_part(int64_t state_offset) const;

  Cache empty(uint64_t adapter) const { return {{}, adapter, std::vector<std::vector<Page>>(pools_.size())}; }
  /// The most tokens, up to `wanted`, from which the cache can go on.
  int64_t usable_length(const Cache& cache, int64_t wanted) const;
  /// Gives the positions up to `end` pages that can be written. After the run, the cache can be cut back as
  /// far as `least_end`.
  void prepare(Cache& cache, int64_t end, int64_t least_end);
  /// Gives so many positions of cross-attention new pages.
  void prepare_source(Cache& cache, int64_t length);
  /// Cuts it to a usable length, and lets go of the pages that are no longer needed.
  void cut(Cache& cache, int64_t length);

  /// What is needed to go on, and nothing of any other text. It clears a checkpoint that is of no use.
  std::string save(Cache& cache) const;
  /// Gives a cache the pages for its tokens and checkpoints. It fails unless `save` gave so many bytes for
  /// those.
  bool restore(Cache& cache, std::string_view bytes) const;

 private:
  struct Pages {
    int64_t first;
    int64_t end;
  };

  void add_part(const plan::Plan& plan, const plan::Kernel& step, bool is_of_encoder);
  /// Those that the token after so many reads.
  static Pages needed(const Pool& pool, int64_t length);
  bool has_needed(const Cache& cache, int64_t length) const;
  static bool is_kept(const Cache& cache, const Pool& pool, int64_t page);
  Page new_page(Pool& pool) const;
  Page blank_page(const Pool& pool) const;
  /// Visits the stretches of a page that hold its first positions, by offset and bytes.
  void for_filled(size_t pool, int64_t positions, FunctionRef<void(int64_t, int64_t)> visit) const;
  void for_saved(const Cache& cache,
                 FunctionRef<void(size_t pool, int64_t page, int64_t offset, int64_t bytes)> visit) const;

  os::LimitedMemory& memory_;
  bool is_recurrent_;
  std::vector<Pool> pools_;
  std::vector<Part> parts_;
  std::map<int64_t, int64_t> parts_by_offset_;
};

}  // namespace rushlight::text
