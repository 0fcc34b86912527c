#include "kernels/winograd.h"

#include <cmath>
#include <utility>

#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kSquare = int64_t{kWinogradPoints} * kWinogradPoints;
constexpr int64_t kTaps = 9;
constexpr int64_t kWordBytes = sizeof(uint32_t);
// A band's inputs are read for every block of columns, so they should stay in the second-level cache.
constexpr int64_t kBandBytes = 600 << 10;
// With fewer groups, transforming the weights for each band costs more than that saves.
constexpr int64_t kLeastBandGroups = 4;
constexpr int64_t kLargestExactSum = (1 << 25) - 1;

// What transforming one vector of floats costs, in multiplications of vectors.
constexpr double kInputCost = 300;
constexpr double kWeightCost = 400;
constexpr double kLoneWeightCost = 150;
constexpr double kResultCost = 300;
// It is further from the peak than a direct product is, and rounds a little more.
constexpr double kLeastGain = 1.2;
// Against a product of floats, or of Winograd's 16-bit integers.
constexpr double kByteProductCost = 0.75;
// The most that a tile's energy may be of a window's. Rounding errors go by the root of it, so they stay
// within 2e-5 of the window's own results. An even tile has 4.
constexpr float kMostSpread = 2048;
// A direct product reads the weights once for this many tiles in a row.
constexpr int64_t kDirectTiles = 6;

float energy_of(const float* x, int64_t count) {
  std::array<float, kPanel> sums{};
  int64_t i = 0;
  for (; i + kPanel <= count; i += kPanel) {
    for (int64_t lane = 0; lane < kPanel; ++lane) sums[lane] += x[i + lane] * x[i + lane];
  }
  float total = 0;
  for (; i < count; ++i) total += x[i] * x[i];
  for (const float sum : sums) total += sum;
  return total;
}

bool is_plain(const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; }
int64_t tiles_along(const WindowAxis& axis) { return ceil_div(axis.out, kWinogradTile); }

/// The place of a tile within the first point of its group.
int64_t slot_of(int64_t tile) {
  return tile / kWinogradGroup * kWinogradPoints * kWinogradGroup + tile % kWinogradGroup;
}

}  // namespace

struct Winograd::Task {
  int64_t first_tile;
  int64_t tiles;
  int64_t groups;
  int64_t first_column;
  int64_t columns;
  uint32_t* inputs;
  uint32_t* weights;
  uint32_t* products;
  uint32_t* carried;
  bool* are_even;
};

struct Winograd::Tile {
  int64_t image;
  int64_t top;
  int64_t left;
  int64_t height;
  int64_t width;
  int64_t first_pixel;
};

bool Winograd::bind_if_faster(Binding& binding, const Window& window, const GemmShape& shape,
                              const WeightLayout& layout, int64_t mean_magnitude) {
  const WindowAxis& planes = window.axes[0];
  const bool has_bytes = mean_magnitude != 0;
  const ElementTypes types = has_bytes ? micro::kBytes : ElementTypes();
  const auto products = binding.microkernels.find(micro::kWinogradProducts, types);
  height_ = window.axes[1];
  width_ = window.axes[2];
  if (products.function == nullptr || shape.batches != 1 || planes.size != 1 || planes.in != 1 ||
      planes.out != 1 || planes.before != 0 || !is_plain(height_) || !is_plain(width_))
    return false;
  transform_inputs_ = binding.microkernels.function(micro::kWinogradInputs, types);
  multiply_ = products.function;
  transform_results_ = binding.microkernels.function(micro::kWinogradResults, types);
  tile_columns_ = products.tile.columns;
  shape_ = shape;
  element_bytes_ = has_bytes ? 1 : kWordBytes;
  tap_bytes_ = layout.tap_stride * element_bytes_;
  panel_bytes_ = layout.panel_stride * element_bytes_;
  words_ = has_bytes ? shape.depth / 2 : shape.depth;
  part_words_ = has_bytes ? kLargestExactSum / (UINT8_MAX * mean_magnitude * kTaps * 2) / kWinogradChunk *
                                kWinogradChunk
                          : words_;
  tiles_ = shape.rows / (height_.out * width_.out) * tiles_along(height_) * tiles_along(width_);
  const int64_t groups = ceil_div(tiles_, kWinogradGroup);
  const int64_t group_words = kWinogradGroup * kSquare * round_up(words_, kWinogradChunk);
  bands_ = ceil_div(groups, std::max(kBandBytes / kWordBytes / group_words, kLeastBandGroups));

  // The number of threads must have no say in this, or it would change the results.
  const auto in = static_cast<double>(words_);
  const auto out = static_cast<double>(round_up(shape.columns, tile_columns_));
  const double tile_cost = static_cast<double>(kSquare * shape.depth) * out;
  const double weight_cost =
      groups == 1 && products.packing.transforms_in_registers ? kLoneWeightCost : kWeightCost;
  const double cost =
      static_cast<double>(groups * kWinogradGroup) * (tile_cost + kInputCost * in + kResultCost * out) +
      static_cast<double>(bands_) * weight_cost * in * out;
  const double direct = static_cast<double>(shape.rows) * static_cast<double>(kTaps * shape.depth) *
                        static_cast<double>(round_up(shape.columns, kPanel));
  if (kLeastGain * cost >= direct * (has_bytes ? kByteProductCost : 1)) return false;

  if (bands_ > 1 || ceil_div(shape.columns, tile_columns_) % binding.threads != 0)
    bands_ = std::min(round_up(bands_, binding.threads), groups);
  const int64_t tiles = ceil_div(groups, bands_) * kWinogradGroup;
  const auto reserve = [&](Checked words) { return binding.reserve_per_thread(words * kWordBytes); };
  inputs_ = reserve(Checked(tiles / kWinogradGroup) * group_words);
  weights_ = reserve(kWinogradPoints * kWinogradChunk * tile_columns_);
  products_ = reserve(tiles * kSquare * tile_columns_);
  carried_ = reserve(has_bytes ? tiles * kWinogradTile * kWinogradTile * tile_columns_ : 0);
  are_even_ = binding.reserve_per_thread(tiles);
  last_band_.bind(binding);
  return true;
}

void Winograd::run(const Call& call, const Operands& operands, Direct direct) const {
  const int64_t blocks = ceil_div(shape_.columns, tile_columns_);
  const int64_t groups = ceil_div(tiles_, kWinogradGroup);
  last_band_.forget(call);
  call.for_tasks(bands_ * blocks, [&](int64_t number, int thread) {
    const FlushDenormals flush;
    const int64_t band = number / blocks;
    const int64_t column = number % blocks * tile_columns_;
    const int64_t first = groups * band / bands_ * kWinogradGroup;
    const int64_t tiles = std::min(groups * (band + 1) / bands_ * kWinogradGroup, tiles_) - first;
    const auto words = [&](Scratch place) { return call.scratch<uint32_t>(place, thread); };
    const Task task{first,
                    tiles,
                    ceil_div(tiles, kWinogradGroup),
                    column,
                    std::min(tile_columns_, shape_.columns - column),
                    words(inputs_),
                    words(weights_),
                    words(products_),
                    words(carried_),
                    call.scratch<bool>(are_even_, thread)};
    if (std::exchange(last_band_.of(call, thread), band) != band) transform_inputs(task, operands);
    run_block(task, operands);
    run_directly(task, thread, direct);
  });
}

void Winograd::run_directly(const Task& task, int thread, Direct direct) const {
  constexpr int64_t kMostPixels = kDirectTiles * kWinogradTile;
  std::array<const void*, kTaps * kMostPixels> slots;
  for (int64_t i = 0; i < task.tiles;) {
    if (task.are_even[i++]) continue;
    const Tile first = tile(task.first_tile + i - 1);
    int64_t width = first.width;
    for (; i < task.tiles && !task.are_even[i] && width < kMostPixels && first.left + width < width_.out; ++i)
      width += tile(task.first_tile + i).width;
    for (int64_t y = 0; y < first.height; ++y)
      direct({0,
              first.first_pixel + y * width_.out,
              width,
              task.first_column,
              task.columns,
              {slots.data(), kMostPixels},
              thread});
  }
}

Winograd::Tile Winograd::tile(int64_t number) const {
  const int64_t line = number / tiles_along(width_);
  const int64_t image = line / tiles_along(height_);
  const int64_t top = line % tiles_along(height_) * kWinogradTile;
  const int64_t left = number % tiles_along(width_) * kWinogradTile;
  return {image,
          top,
          left,
          std::min<int64_t>(kWinogradTile, height_.out - top),
          std::min<int64_t>(kWinogradTile, width_.out - left),
          (image * height_.out + top) * width_.out + left};
}

void Winograd::transform_inputs(const Task& task, const Operands& operands) const {
  const Tensor& x = operands.x;
  for (int64_t i = 0; i < task.tiles; ++i) {
    const Tile t = tile(task.first_tile + i);
    std::array<const void*, kSquare + 4> pixels;
    for (int64_t y = 0, row = t.top - height_.before; y < kWinogradPoints; ++y, ++row) {
      for (int64_t k = 0, column = t.left - width_.before; k < kWinogradPoints; ++k, ++column) {
        const bool is_inside = 0 <= row && row < height_.in && 0 <= column && column < width_.in;
        const int64_t offset = t.image * x.strides[0] + row * x.strides[3] + column * x.strides[4];
        pixels[y * kWinogradPoints + k] =
            is_inside ? x.as<std::byte>() + offset * element_bytes_ : operands.padding;
      }
    }
    // Every window holds one of the middle four, which move up to stay inside a tile that is cut short.
    for (int64_t k = 0; k < 4; ++k)
      pixels[kSquare + k] =
          pixels[std::min(2 + k / 2, t.height) * kWinogradPoints + std::min(2 + k % 2, t.width)];
    task.are_even[i] = transform_inputs_({pixels.data(), shape_.depth, operands.zero_point,
                                          task.inputs + slot_of(i) * kWinogradChunk, task.groups}) ||
                       is_even(t, pixels.data(), operands.padding);
  }
}

/// Whether no window of a tile of floats is so faint that the rest of the tile would drown it in rounding.
bool Winograd::is_even(const Tile& tile, const void* const* pixels, const void* padding) const {
  std::array<float, kSquare> energies;
  float total = 0;
  for (int64_t i = 0; i < kSquare; ++i) {
    energies[i] = pixels[i] == padding ? 0 : energy_of(static_cast<const float*>(pixels[i]), shape_.depth);
    total += energies[i];
  }
  for (int64_t y = 0; y < tile.height; ++y) {
    for (int64_t x = 0; x < tile.width; ++x) {
      float window = 0;
      for (int64_t tap = 0; tap < kTaps; ++tap)
        window += energies[(y + tap / 3) * kWinogradPoints + x + tap % 3];
      if (total > kMostSpread * window) return false;
    }
  }
  return std::isfinite(total);
}

void Winograd::run_block(const Task& task, const Operands& operands) const {
  const int64_t word_bytes = shape_.depth / words_ * element_bytes_ * kPanel;
  const auto block_at = [&](int64_t column) {
    return static_cast<const std::byte*>(operands.weights) + column / kPanel * panel_bytes_;
  };
  const std::byte* block = block_at(task.first_column);
  const std::byte* next_block = block_at((task.first_column + task.columns) % shape_.columns);
  for (int64_t part = 0; part < words_; part += part_words_) {
    const int64_t end = std::min(part + part_words_, words_);
    for (int64_t word = part; word < end; word += kWinogradChunk) {
      const int64_t next = word + kWinogradChunk;
      multiply_({block + word * word_bytes, next < words_ ? block + next * word_bytes : next_block,
                 tap_bytes_, task.columns > kPanel ? panel_bytes_ : 0, std::min(next, end) - word,
                 task.inputs + word * task.groups * kWinogradGroup * kSquare, task.groups, task.weights,
                 task.products, word > part});
    }
    write_results(task, operands, part == 0, end == words_);
  }
}

void Winograd::write_results(const Task& task, const Operands& operands, bool is_first_part,
                             bool is_last_part) const {
  const StridedSpan out(operands.epilogue.out, DType::kFloat32);
  for (int64_t i = 0; i < task.tiles; ++i) {
    if (!task.are_even[i]) continue;
    const Tile t = tile(task.first_tile + i);
    transform_results_(
        {task.products + slot_of(i) * tile_columns_, task.groups, t.first_pixel, t.height, t.width,
         width_.out, task.first_column, task.columns,
         task.carried + i * kWinogradTile * kWinogradTile * tile_columns_, is_first_part, is_last_part},
        operands.epilogue);
    if (is_last_part && operands.activation.rest.bound()) {
      for (int64_t y = 0; y < t.height; ++y)
        operands.activation.finish(
            out.at((t.first_pixel + y * width_.out) * shape_.out_stride + task.first_column), t.width,
            task.columns, shape_.out_stride);
    }
  }
}

}  // namespace rushlight::kernels
