#include "text/engine/decoder.h"

#include <numeric>
#include <set>
#include <utility>

#include "base/throw.h"
#include "text/language.h"

namespace rushlight::text {
namespace {

constexpr size_t kMostRecent = 16;
/// The share of the memory limit that recent caches may hold.
constexpr int64_t kRecentShare = 8;

/// How many tokens come before the first that depends on a source which the two do not share.
int64_t shared_length(const Sources& own, const Sources& other) {
  const auto [ours, theirs] = std::ranges::mismatch(own, other, [](const Source& a, const Source& b) {
    const Bytes& bytes = a.input.memory;
    return a.position == b.position &&
           (bytes.data() == b.input.memory.data() || bytes.text() == b.input.memory.text());
  });
  return std::min(ours != own.end() ? ours->position : kInt64Max,
                  theirs != other.end() ? theirs->position : kInt64Max);
}

}  // namespace

Decoder::Decoder(Program program, const ModelOptions& options, host::ThreadPool* pool)
    : language_(language_of(program)),
      logit_count_(text::logit_count(program)),
      model_(std::move(program), options, {.pool = pool, .is_state_lent = true}),
      layout_(model_.program.contents().container, language_, model_.memory) {
  model_.environment.batch = this;
  layout_.before_copying = [this] { settle_lent_page(); };
}

const Port* Decoder::source_port() const {
  return model_.methods.size() > 1 ? model_.methods[1].signature().inputs.data() : nullptr;
}

void Decoder::lend(const Page& page) {
  if (lent_page_.lock() != page) {
    settle_lent_page();
    for (host::LoadedMethod& method : model_.methods) method.set_state(page->data());
    lent_page_ = page;
  }
  is_lent_page_behind_ = true;
}

void Decoder::settle_lent_page() {
  if (const Page page = lent_page_.lock(); page && is_lent_page_behind_) model_.methods[0].store_kept_state();
  is_lent_page_behind_ = false;
}

int64_t Decoder::chunk_length(const Cache& cache, int64_t lacking, int64_t room) const {
  const int64_t count = std::min({lacking, room, language_.chunk()});
  if (!language_.has_fixed_chunks() || count == 1 || count == language_.chunk()) return count;
  // Padding harms only later positions of a KV cache, and the chunk's logits. So the last token is left for a
  // run of its own.
  return cache.size() + language_.chunk() <= language_.context() && !language_.is_recurrent() ? count - 1 : 1;
}

void Decoder::lay_out_rows(std::span<const Work> works) {
  tokens_.clear();
  positions_.clear();
  wanted_.clear();
  caches_.clear();
  for (const Work& work : works) {
    const int64_t end = work.cache->size() + std::ssize(work.tokens);
    layout_.prepare(*work.cache, end, std::min(end, end + 1 - work.wanted));
    for (int64_t position = work.cache->size(); const int32_t token : work.tokens) {
      if (position >= end - work.wanted) wanted_.push_back(std::ssize(tokens_));
      tokens_.push_back(token);
      positions_.push_back(position++);
      caches_.push_back(work.cache);
    }
  }
  if (language_.has_fixed_chunks() && tokens_.size() > 1) tokens_.resize(language_.chunk(), tokens_.back());
}

int64_t Decoder::source_length(const Cache& cache) const {
  if (cache.sources.size() != 1)
    fail(ErrorKind::kInput, "an encoder-decoder needs one input for its encoder");
  const Tensor& input = cache.sources[0].input.tensor;
  return input.dtype == DType::kInt64 ? input.element_count() : language_.source_length();
}

void Decoder::encode(Cache& cache) {
  const int64_t length = source_length(cache);
  if (language_.is_batched()) {
    layout_.prepare_source(cache, length);
    caches_.assign(length, &cache);
    positions_.resize(length);
    std::iota(positions_.begin(), positions_.end(), 0);
    positions = positions_;
  }
  model_.methods[1].run({&cache.sources[0].input.tensor, 1});
}

void Decoder::embed_row(size_t row, const Source& source) {
  const std::vector<int64_t>& shape = model_.methods[1].signature().outputs[0].shape;
  const int64_t own_row = positions_[row] - source.position;
  if (own_row < 0 || own_row >= shape[0]) return;
  if (embedded_.data() != source.input.memory.data()) {
    embedded_ = {};
    embedded_rows_ = model_.methods[1].run({&source.input.tensor, 1})[0];
    embedded_ = source.input.memory;
  }
  std::copy_n(embedded_rows_.as<float>() + own_row * shape[1], shape[1], &embeddings_[row * shape[1]]);
  tokens_[row] = -1;
}

Tensor Decoder::from_sources() {
  const int64_t rows = std::ssize(tokens_);
  if (language_.source_length() > 0) {
    source_lengths_.clear();
    for (const Cache* cache : caches_) source_lengths_.push_back(source_length(*cache));
    source_lengths_.resize(rows, 1);
    return Tensor::contiguous(source_lengths_.data(), DType::kInt64, std::array{rows});
  }
  const int64_t width = model_.methods[1].signature().outputs[0].shape[1];
  model_.memory.admit(rows * width * static_cast<int64_t>(sizeof(float)), "the embeddings");
  embeddings_.resize(rows * width);
  for (size_t row = 0; row < caches_.size(); ++row) {
    for (const Source& source : caches_[row]->sources) embed_row(row, source);
  }
  return Tensor::contiguous(embeddings_.data(), DType::kFloat32, std::array{rows, width});
}

std::span<float> Decoder::run(std::span<const Work> works, const Adapter* adapter) {
  host::LoadedMethod& method = model_.methods[0];
  adapter_ = adapter;
  try {
    const bool has_source = language_.source_length() > 0;
    for (const Work& work : works) {
      if (has_source && language_.is_batched() && work.cache->size() == 0) encode(*work.cache);
    }
    lay_out_rows(works);
    if (language_.is_batched()) {
      positions = positions_;
      wanted_rows = wanted_;
    } else {
      lend(works[0].cache->pages[0][0]);
      if (works[0].cache->size() == 0) method.write_initial_state();
      if (works[0].cache->size() == 0 && has_source) encode(*works[0].cache);
    }
    const int64_t rows = language_.is_batched() ? std::ssize(wanted_) : 1;
    model_.memory.admit(logit_count_ * static_cast<int64_t>(sizeof(float)), "the logits");
    logits_.resize(rows * logit_count_);
    const std::array inputs{
        Tensor::contiguous(tokens_.data(), DType::kInt64, std::array<int64_t, 2>{1, std::ssize(tokens_)}),
        Tensor::contiguous(positions_.data(), DType::kInt64, std::array<int64_t, 1>{1}),
        source_port() != nullptr ? from_sources() : Tensor()};
    const std::array outputs{
        Tensor::contiguous(logits_.data(), DType::kFloat32, std::array{rows, logit_count_})};
    method.run(std::span(inputs).first(method.signature().inputs.size()), outputs);
  } catch (...) {
    // The method's own recurrent state may be half updated.
    const bool is_lost = language_.is_recurrent() && !language_.is_batched();
    for (const Work& work : works) layout_.cut(*work.cache, is_lost ? 0 : work.cache->size());
    throw;
  }
  for (const Work& work : works)
    work.cache->tokens.insert(work.cache->tokens.end(), work.tokens.begin(), work.tokens.end());
  return logits_;
}

int64_t Decoder::end_of_conversation(int64_t row) const {
  int64_t end = row + 1;
  // A kernel's tile has no more rows than this, so looking further would only take time.
  while (end < std::min<int64_t>(std::ssize(caches_), row + steps::kPanel) && caches_[end] == caches_[row])
    ++end;
  return end;
}

int64_t Decoder::find_part(const Tensor& state, int64_t bytes) const {
  const auto address = [](const void* data) { return reinterpret_cast<uintptr_t>(data); };
  const int64_t part =
      layout_.find_part(static_cast<int64_t>(address(state.data) - address(model_.state.data())));
  return part >= 0 && layout_.part(part).bytes >= bytes ? part : -1;
}

std::byte* Decoder::page(int64_t part, int64_t row, int64_t position) const {
  if (part < 0 || row >= std::ssize(caches_) || position < 0) return nullptr;
  const CacheLayout::Part& place = layout_.part(part);
  const std::vector<Page>& pages = caches_[row]->pages[place.pool];
  const int64_t index = layout_.pools()[place.pool].page_of(position);
  return index < std::ssize(pages) && pages[index] ? pages[index]->data() + place.offset : nullptr;
}

const float* Decoder::adapt(const kernels::Modules& modules, const Tensor& x, int64_t columns,
                            kernels::Call& call) {
  const float* added = nullptr;
  if (adapter_ == nullptr) return added;
  const Status status =
      without_throwing([&] { added = adapter_->adapt(modules, x, columns, call, adapted_); });
  if (!status.ok()) call.fail(status);
  return added;
}

void Decoder::reuse(Cache& cache, std::span<const int32_t> tokens, std::span<const Cache* const> others) {
  // The last token runs even if it is cached, for its logits.
  tokens = tokens.first(tokens.size() - 1);
  const Cache* best = nullptr;
  int64_t length = -1;
  int64_t parting = 0;
  const auto consider = [&](const Cache& other) {
    if (other.adapter != cache.adapter || other.size() < length) return;
    const int64_t common = std::min<int64_t>(std::ranges::mismatch(tokens, other.tokens).in1 - tokens.begin(),
                                             shared_length(cache.sources, other.sources));
    parting = std::max(parting, common);
    if (const int64_t usable = layout_.usable_length(other, common); usable > length)
      std::tie(best, length) = std::pair(&other, usable);
  };
  consider(cache);
  std::vector<std::shared_ptr<const Cache>> held;
  for (const std::weak_ptr<const Cache>& each : known_) {
    if (auto other = each.lock()) consider(*held.emplace_back(std::move(other)));
  }
  for (const Cache* other : others) consider(*other);

  if (best != &cache) {
    cache.tokens = best->tokens;
    cache.pages = best->pages;
    cache.checkpoints = best->checkpoints;
    // What the new cache will hold all of need not be kept, and its last page is then written in place.
    if (length + 1 >= best->size())
      std::erase_if(recent_, [&](const auto& each) { return each.get() == best; });
  }
  // A template may rewrite the last tokens of a prompt, once the reply has become an earlier turn.
  constexpr int64_t kRewritten = 8;
  cache.checkpoints[1] = std::max(std::ssize(tokens) - kRewritten, length);
  if (parting > length || (best != &cache && length + kRewritten < best->checkpoints[1]) ||
      (best != &cache && cache.checkpoints[0] > length))
    cache.checkpoints[0] = parting;
  layout_.cut(cache, length);
}

int64_t Decoder::bytes_of_recent() const {
  std::set<const runtime::Block*> counted;
  int64_t bytes = 0;
  for (const auto& cache : recent_) {
    for (const std::vector<Page>& pages : cache->pages) {
      for (const Page& page : pages) bytes += page && counted.insert(page.get()).second ? page->bytes() : 0;
    }
  }
  return bytes;
}

void Decoder::remember(const std::shared_ptr<const Cache>& cache) {
  if (cache->size() == 0) return;
  // Of a model that is not batched, each holds memory for a whole context.
  const size_t most = language_.is_batched() ? kMostRecent : 2;
  std::erase_if(recent_, [&](const auto& each) {
    return each->adapter == cache->adapter && each->tokens == cache->tokens &&
           shared_length(each->sources, cache->sources) >= cache->size();
  });
  recent_.push_back(cache);
  while (recent_.size() > most ||
         (recent_.size() > 1 && bytes_of_recent() > model_.memory.limit() / kRecentShare))
    recent_.pop_front();
  std::erase_if(known_, [](const auto& each) { return each.expired(); });
  known_.push_back(cache);
}

bool Decoder::forget_recent() { return !std::exchange(recent_, {}).empty(); }

}  // namespace rushlight::text
