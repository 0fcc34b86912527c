#include "text/engine/cache.h"

#include <algorithm>

#include "base/throw.h"
#include "host/program.h"
#include "steps/all.h"

namespace rushlight::text {
namespace {

using Kind = CacheLayout::Pool::Kind;
using steps::kPagePositions;

constexpr size_t kMostSpares = 6;

int64_t window_of(const plan::Plan& plan, const plan::Kernel& step) {
  for (const plan::Attribute* attribute : *step.attributes()) {
    if (format::text_of(attribute->name()) == steps::CacheWrite::kWindow.name &&
        format::length_of(attribute->integers()) == 1)
      return std::max<int64_t>(plan.sizes()->Get(attribute->integers()->Get(0))->a(), 0);
  }
  return 0;
}

}  // namespace

int64_t CacheLayout::Pool::page_of(int64_t position) const {
  return kind == Kind::kWhole ? 0 : kind == Kind::kRecurrent ? position : position / kPagePositions;
}

CacheLayout::CacheLayout(const format::Container& container, const language::Language& language,
                         os::LimitedMemory& memory)
    : memory_(memory), is_recurrent_(language.is_recurrent()) {
  if (!language.is_batched()) pools_.push_back({Kind::kWhole, 0, container.plan(0).state_bytes()});
  for (size_t method = 0; language.is_batched() && method < container.method_count(); ++method) {
    for (const plan::Step* step : *container.plan(method).steps()) {
      if (step->action_as_Kernel() != nullptr)
        add_part(container.plan(method), *step->action_as_Kernel(), method > 0);
    }
  }
  for (const Pool& pool : pools_) memory.admit(pool.bytes, "a page of the cache");
}

void CacheLayout::add_part(const plan::Plan& plan, const plan::Kernel& step, bool is_of_encoder) {
  const std::string_view name = format::text_of(step.name());
  const bool is_recurrent = name == steps::StateWrite::kStep.name;
  if (!is_recurrent && name != steps::CacheWrite::kStep.name) return;
  const uint32_t number = step.outputs()->Get(0);
  const plan::View& view = *plan.views()->Get(number);
  const std::vector<int64_t> shape = host::shape_of(plan, view);
  const plan::Buffer& buffer = format::buffer_of(plan, number);
  if (buffer.region() != plan::Region::State || !is_valid_shape(shape) ||
      (!is_recurrent && (shape.size() != 4 || shape[3] < 1 || kPagePositions % shape[3] != 0)))
    malformed("a cache of the language model is damaged");

  const Pool wanted{is_recurrent    ? Kind::kRecurrent
                    : is_of_encoder ? Kind::kSource
                                    : Kind::kKeysAndValues,
                    is_recurrent ? 2 : window_of(plan, step)};
  auto pool = std::ranges::find_if(
      pools_, [&](const Pool& each) { return each.kind == wanted.kind && each.window == wanted.window; });
  if (pool == pools_.end()) pool = pools_.insert(pool, wanted);
  const DType dtype{view.dtype()};
  const Checked bytes =
      is_recurrent ? Checked(Tensor::contiguous(nullptr, dtype, shape).element_count()) * size_of(dtype)
                   : Checked(shape[0]) * kPagePositions * shape[2] * size_of(dtype);
  if (!bytes.ok() || bytes.value() > kMaxCount - pool->bytes)
    malformed("a cache of the language model is too large");
  parts_by_offset_[buffer.offset()] = std::ssize(parts_);
  parts_.push_back({static_cast<size_t>(pool - pools_.begin()), pool->bytes, bytes.value(),
                    is_recurrent ? 0 : shape[0], is_recurrent ? 0 : shape[2], is_recurrent ? 0 : shape[3],
                    size_of(dtype)});
  pool->bytes += round_up(bytes.value(), kAlignment);
}

int64_t CacheLayout::find_part(int64_t state_offset) const {
  const auto found = parts_by_offset_.find(state_offset);
  return found != parts_by_offset_.end() ? found->second : -1;
}

CacheLayout::Pages CacheLayout::needed(const Pool& pool, int64_t length) {
  if (length == 0 || pool.kind == Kind::kSource) return {0, 0};
  const int64_t first = pool.window > 0 ? std::clamp<int64_t>(length - pool.window + 1, 0, length - 1) : 0;
  return {pool.page_of(first), pool.page_of(length - 1) + 1};
}

bool CacheLayout::has_needed(const Cache& cache, int64_t length) const {
  for (size_t i = 0; i < pools_.size(); ++i) {
    if (pools_[i].kind == Kind::kWhole && is_recurrent_ && length != cache.size()) return false;
    const auto [first, end] = needed(pools_[i], length);
    const std::vector<Page>& pages = cache.pages[i];
    if (end > std::ssize(pages) || std::count(pages.begin() + first, pages.begin() + end, nullptr) > 0)
      return false;
  }
  return true;
}

int64_t CacheLayout::usable_length(const Cache& cache, int64_t wanted) const {
  int64_t best = 0;
  for (const int64_t length : {wanted, cache.checkpoints[0], cache.checkpoints[1]}) {
    if (best < length && length <= std::min(wanted, cache.size()) && has_needed(cache, length)) best = length;
  }
  return best;
}

Page CacheLayout::new_page(Pool& pool) const {
  if (pool.spares.empty()) return blank_page(pool);
  Page page = std::move(pool.spares.back());
  pool.spares.pop_back();
  return page;
}

Page CacheLayout::blank_page(const Pool& pool) const {
  auto page = std::make_shared<runtime::Block>();
  throw_if_failed(page->reserve(memory_, std::max<int64_t>(pool.bytes, 1)));
  std::fill_n(page->data(), page->bytes(), std::byte{0});
  return page;
}

void CacheLayout::for_filled(size_t pool, int64_t positions,
                             FunctionRef<void(int64_t, int64_t)> visit) const {
  if (pools_[pool].kind != Kind::kKeysAndValues || positions >= kPagePositions)
    return visit(0, pools_[pool].bytes);
  for (const Part& part : parts_) {
    if (part.pool != pool) continue;
    const int64_t position_bytes = part.width * part.element_bytes;
    const int64_t rest = positions % part.panel;
    for (int64_t head = 0; head < part.heads; ++head) {
      const int64_t start = part.offset + head * kPagePositions * position_bytes;
      const int64_t whole = (positions - rest) * position_bytes;
      visit(start, whole);
      for (int64_t k = 0; rest > 0 && k < part.width; ++k)
        visit(start + whole + k * part.panel * part.element_bytes, rest * part.element_bytes);
    }
  }
}

void CacheLayout::prepare(Cache& cache, int64_t end, int64_t least_end) {
  const int64_t start = cache.size();
  for (size_t i = 0; i < pools_.size(); ++i) {
    Pool& pool = pools_[i];
    std::vector<Page>& pages = cache.pages[i];
    if (pool.kind == Kind::kSource) continue;
    pages.resize(pool.page_of(end - 1) + 1);
    for (int64_t index = std::ssize(pages); index-- > pool.page_of(start);) {
      Page& page = pages[index];
      if (pool.kind == Kind::kRecurrent) {
        // The tokens whose state nobody will want write where the next one does.
        const bool is_wanted = index + 1 >= least_end || std::ranges::count(cache.checkpoints, index + 1) > 0;
        page = is_wanted ? new_page(pool) : pages[index + 1];
      } else if (!page || page.use_count() > 1) {
        const Page own = new_page(pool);
        const auto copy = [&](int64_t offset, int64_t bytes) {
          std::copy_n(page->data() + offset, bytes, own->data() + offset);
        };
        if (page) {
          before_copying();
          for_filled(i, start % kPagePositions, copy);
        }
        page = own;
      }
    }
  }
}

void CacheLayout::prepare_source(Cache& cache, int64_t length) {
  for (size_t i = 0; i < pools_.size(); ++i) {
    if (pools_[i].kind != Kind::kSource) continue;
    cache.pages[i].resize(ceil_div(length, kPagePositions));
    for (Page& page : cache.pages[i]) page = new_page(pools_[i]);
  }
}

bool CacheLayout::is_kept(const Cache& cache, const Pool& pool, int64_t page) {
  return std::ranges::any_of(std::array{cache.size(), cache.checkpoints[0], cache.checkpoints[1]},
                             [&](int64_t length) {
                               const auto [first, end] = needed(pool, length <= cache.size() ? length : 0);
                               return first <= page && page < end;
                             });
}

void CacheLayout::cut(Cache& cache, int64_t length) {
  cache.tokens.resize(length);
  for (size_t i = 0; i < pools_.size(); ++i) {
    Pool& pool = pools_[i];
    std::vector<Page>& pages = cache.pages[i];
    if (pool.kind == Kind::kSource && length > 0) continue;
    for (int64_t index = 0; index < std::ssize(pages); ++index) {
      if (!pages[index] || is_kept(cache, pool, index)) continue;
      Page page = std::move(pages[index]);
      if (pool.kind != Kind::kWhole && page.use_count() == 1 && pool.spares.size() < kMostSpares)
        pool.spares.push_back(std::move(page));
    }
    pages.resize(needed(pool, length).end);
  }
}

void CacheLayout::for_saved(const Cache& cache,
                            FunctionRef<void(size_t, int64_t, int64_t, int64_t)> visit) const {
  for (size_t i = 0; i < pools_.size(); ++i) {
    for (int64_t index = 0; index < needed(pools_[i], cache.size()).end; ++index) {
      if (is_kept(cache, pools_[i], index))
        for_filled(i, cache.size() - index * kPagePositions,
                   [&](int64_t offset, int64_t bytes) { visit(i, index, offset, bytes); });
    }
  }
}

std::string CacheLayout::save(Cache& cache) const {
  for (int64_t& length : cache.checkpoints)
    length = length <= cache.size() && has_needed(cache, length) ? length : 0;
  std::string all;
  for_saved(cache, [&](size_t pool, int64_t page, int64_t offset, int64_t bytes) {
    all.append(reinterpret_cast<const char*>(cache.pages[pool][page]->data()) + offset, bytes);
  });
  return all;
}

bool CacheLayout::restore(Cache& cache, std::string_view bytes) const {
  int64_t total = 0;
  for_saved(cache, [&](size_t, int64_t, int64_t, int64_t count) { total += count; });
  if (total != std::ssize(bytes)) return false;
  for_saved(cache, [&](size_t pool, int64_t index, int64_t offset, int64_t count) {
    std::vector<Page>& pages = cache.pages[pool];
    if (index >= std::ssize(pages)) {
      pages.resize(index);
      pages.push_back(blank_page(pools_[pool]));
    }
    std::copy_n(bytes.data(), count, reinterpret_cast<char*>(pages[index]->data()) + offset);
    bytes.remove_prefix(count);
  });
  return true;
}

}  // namespace rushlight::text
