#include "text/engine/adapter.h"

#include "base/fingerprint.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/text_generated.h"
#include "host/program.h"
#include "kernels/loop.h"
#include "kernels/strided_span.h"
#include "os/heap.h"

namespace rushlight::text {
namespace {

using steps::kPanel;

constexpr const char* kIdentifier = "RLlo";
/// For each module: its first column, where that is in the step's result, and how many there are.
constexpr size_t kNumbers = 3;

std::span<const float> numbers_of(const flatbuffers::Vector<float>* numbers) {
  return {numbers->data(), numbers->size()};
}

void add_layer(Fingerprint& print, std::string_view module, int64_t rank, std::span<const float> down,
               std::span<const float> up) {
  print.add(std::as_bytes(std::span(module)));
  print.add(rank);
  print.add(std::as_bytes(down));
  print.add(std::as_bytes(up));
}

std::vector<float> with_rows_of(int64_t padded, std::span<const float> matrix, int64_t width) {
  std::vector<float> all(matrix.size() / width * padded);
  for (size_t row = 0; row < matrix.size() / width; ++row)
    std::copy_n(&matrix[row * width], width, &all[row * padded]);
  return all;
}

/// A part of a layer may start anywhere, and is still read in whole panels.
int64_t up_stride(int64_t columns) { return columns + kPanel; }

}  // namespace

std::string write_adapter(const std::vector<LowRank>& layers) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<language::LowRank>> written;
  Fingerprint print;
  for (const LowRank& layer : layers) {
    if (builder.GetSize() + (layer.down.size() + layer.up.size()) * sizeof(float) >
        FLATBUFFERS_MAX_BUFFER_SIZE / 2)
      unsupported("the adapter has over a gigabyte of weights; merge it into the model");
    add_layer(print, layer.module, layer.rank, layer.down, layer.up);
    written.push_back(
        language::CreateLowRankDirect(builder, layer.module.c_str(), layer.rank, &layer.down, &layer.up));
  }
  builder.Finish(language::CreateAdapterDirect(builder, &written, print.value()), kIdentifier);
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

Adapter::Adapter(const Bytes& bytes, std::string_view name, const plan::Plan& plan,
                 kernels::MicrokernelTable microkernels) {
  const Bytes file = os::aligned(bytes);
  const auto expect = [&](bool is_sound) {
    if (!is_sound)
      malformed("{} is no adapter, or it is damaged; make one from PEFT's folder with `rushlight compile`",
                name);
  };
  expect(file.size() < FLATBUFFERS_MAX_BUFFER_SIZE &&
         flatbuffers::Verifier(reinterpret_cast<const uint8_t*>(file.data()), file.size())
             .VerifyBuffer<language::Adapter>(kIdentifier));
  const language::Adapter& stored = *flatbuffers::GetRoot<language::Adapter>(file.data());
  Fingerprint print;
  size_t total = 0;
  for (const language::LowRank* layer : *stored.layers()) {
    const int64_t rank = layer->rank();
    const std::span<const float> down = numbers_of(layer->down());
    const std::span<const float> up = numbers_of(layer->up());
    total += down.size_bytes() + up.size_bytes();
    expect(rank > 0 && !down.empty() && !up.empty() && down.size() % rank == 0 && up.size() % rank == 0 &&
           total <= file.size());
    add_layer(print, format::text_of(layer->path()), rank, down, up);
    const int64_t columns = std::ssize(up) / rank;
    layers_[layer->path()->str()] = {std::ssize(down) / rank, rank, columns,
                                     with_rows_of(round_up(rank, kPanel), down, rank),
                                     with_rows_of(up_stride(columns), up, columns)};
  }
  checksum_ = print.value();
  expect(checksum_ == stored.checksum());
  check_fit(name, plan);
  const auto found = microkernels.or_portable().find(kernels::micro::kCacheGemm);
  multiply_ = found.function;
  tile_rows_ = found.tile.rows;
}

void Adapter::check_fit(std::string_view name, const plan::Plan& plan) const {
  // The depth of each module, and how far its columns reach.
  std::map<std::string_view, std::pair<int64_t, int64_t>> shapes;
  for (const plan::Step* step : *plan.steps()) {
    const plan::Kernel* kernel = step->action_as_Kernel();
    if (kernel == nullptr) continue;
    std::vector<std::string_view> paths;
    std::vector<int64_t> numbers;
    for (const plan::Attribute* attribute : *kernel->attributes()) {
      const std::string_view key = format::text_of(attribute->name());
      if (key == steps::Adaptable::kModules.name) paths = split(format::text_of(attribute->text()), "\n");
      for (uint32_t i = 0;
           key == steps::Adaptable::kModuleColumns.name && i < format::length_of(attribute->integers()); ++i)
        numbers.push_back(
            std::clamp<int64_t>(plan.sizes()->Get(attribute->integers()->Get(i))->a(), 0, kMaxCount));
    }
    for (size_t i = 0; i < std::min(paths.size(), numbers.size() / kNumbers); ++i) {
      const std::vector<int64_t> x = host::shape_of(plan, *plan.views()->Get(kernel->inputs()->Get(0)));
      auto& [depth, columns] = shapes[paths[i]];
      depth = x.empty() ? 0 : x.back();
      columns = std::max(columns, numbers[kNumbers * i] + numbers[kNumbers * i + 2]);
    }
  }
  if (shapes.empty())
    unsupported("this file takes no adapter; compile the model again, for the CPU, in float or in blocks");
  for (const auto& [module, layer] : layers_) {
    const auto found = shapes.find(module);
    if (found == shapes.end())
      fail(ErrorKind::kInput,
           "the adapter {} changes '{}', which is no layer of this model that can be adapted", name, module);
    if (found->second != std::pair(layer.depth, layer.columns))
      fail(ErrorKind::kInput,
           "the adapter {} is for another model: its '{}' has {} inputs and {} outputs, and this model's has "
           "{} and {}",
           name, module, layer.depth, layer.columns, found->second.first, found->second.second);
  }
}

const float* Adapter::adapt(const kernels::Modules& modules, const Tensor& x, int64_t columns,
                            kernels::Call& call, std::vector<float>& room) const {
  const int64_t depth = x.sizes[x.rank - 1];
  const kernels::Loop rows({&x}, kernels::axes_below(x.rank - 1), kernels::Loop::Order::kLogical);
  room.clear();
  std::span<const int64_t> numbers = modules.columns;
  for (const std::string_view path : split(modules.paths, "\n")) {
    if (numbers.size() < kNumbers) break;
    const int64_t first = numbers[0];
    const int64_t start = numbers[1];
    const int64_t count = numbers[2];
    numbers = numbers.subspan(kNumbers);
    const auto found = layers_.find(path);
    if (found == layers_.end()) continue;
    const Layer& layer = found->second;
    if (layer.depth != depth || std::min({first, start, count}) < 0 || count > layer.columns - first ||
        count > columns - start) {
      call.fail(failure(ErrorKind::kFormat, "the columns of '{}' are damaged", path));
      return nullptr;
    }
    room.resize(rows.count() * columns);
    const int64_t rank = round_up(layer.rank, kPanel);
    const int64_t width = round_up(count, kPanel);
    const int64_t thread_floats = tile_rows_ * (depth + rank + width);
    std::vector<float> scratch(call.threads() * thread_floats);
    call.for_ranges(
        ceil_div(rows.count(), tile_rows_), rank * (depth + width),
        [&](int64_t begin, int64_t end, int thread) {
          float* inputs = &scratch[thread * thread_floats];
          float* narrow = inputs + tile_rows_ * depth;
          float* wide = narrow + tile_rows_ * rank;
          for (int64_t row = begin * tile_rows_; row < std::min(end * tile_rows_, rows.count());
               row += tile_rows_) {
            const int64_t height = std::min(tile_rows_, rows.count() - row);
            for (int64_t r = 0; r < height; ++r)
              kernels::copy_span(kernels::StridedSpan(x, x.strides[x.rank - 1]).at(rows.offsets(row + r)[0]),
                                 {inputs + r * depth, DType::kFloat32}, depth);
            multiply_({inputs, height, depth, depth, layer.down.data(), rank, kPanel, rank, narrow, rank});
            multiply_({narrow, height, rank, layer.rank, layer.up.data() + first, up_stride(layer.columns),
                       kPanel, width, wide, width});
            for (int64_t r = 0; r < height; ++r)
              std::copy_n(wide + r * width, count, room.data() + (row + r) * columns + start);
          }
        });
  }
  return room.empty() ? nullptr : room.data();
}

}  // namespace rushlight::text
