#include "kernels/winograd.h"

#include <cmath>
#include <utility>

#include "kernels/denormals.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kSquare = int64_t{kWinogradPoints} * kWinogradPoints;
constexpr int64_t kTaps = 9;
constexpr int64_t kWordBytes = sizeof(uint32_t);
// A band's inputs and products should stay in the second-level cache, and so should weights that are kept.
constexpr int64_t kBandBytes = 700 << 10;
constexpr int64_t kSmallBandBytes = 350 << 10;
constexpr int64_t kKeptWeightBytes = 600 << 10;
// With fewer tiles, transforming the weights for each band costs more than the cache saves.
constexpr int64_t kLeastBandTiles = 36;
// Whole tiles of the microkernel, however wide.
constexpr int64_t kBandMultiple = 12;
constexpr int64_t kPieceWords = 64;
constexpr int64_t kLargestExactSum = (1 << 25) - 1;

// What transforming one vector of floats costs, in multiplications of vectors.
constexpr double kInputCost = 350;
constexpr double kWeightCost = 250;
constexpr double kResultCost = 300;
// It is further from the peak than a direct product is, and rounds a little more.
constexpr double kLeastGain = 1.2;
// The most that a tile's energy may be of a window's. Rounding errors go by the root of it, so they stay
// within 2e-5 of the window's own results. An even tile has 4.
constexpr float kMostSpread = 2048;
// A direct product reads the weights once for this many pixels in a row.
constexpr int64_t kDirectPixels = 24;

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

bool is_plain(const WindowAxis& axis) {
  return axis.size == 3 && axis.stride == 1 && axis.out >= axis.dilation;
}

/// The tiles along an axis, in blocks of one for each phase of the dilation.
int64_t tiles_along(const WindowAxis& axis) {
  const int64_t span = kWinogradTile * axis.dilation;
  return axis.out / span * axis.dilation + std::min(axis.out % span, axis.dilation);
}

int64_t start_of(const WindowAxis& axis, int64_t tile) {
  return tile / axis.dilation * kWinogradTile * axis.dilation + tile % axis.dilation;
}

int64_t length_from(const WindowAxis& axis, int64_t start) {
  return std::min<int64_t>(kWinogradTile, ceil_div(axis.out - start, axis.dilation));
}

/// An odd number of lines, so that arrays this far apart do not meet in a few sets of the cache.
int64_t spread_out(int64_t words) { return (ceil_div(words, kWinogradLine) | 1) * kWinogradLine; }

}  // namespace

struct Winograd::Tile {
  OutputRow top;
  int64_t left;
  int64_t height;
  int64_t width;
  int64_t first_pixel;
  bool is_even;
};

/// One band of tiles, for one block of columns.
struct Winograd::Task {
  const Call& call;
  int thread;
  std::span<Tile> tiles;
  int64_t first_column;
  int64_t columns;

  uint32_t* words(Scratch place) const { return call.scratch<uint32_t>(place, thread); }
  int64_t even_tiles() const { return round_up(std::ssize(tiles), 2); }
  int64_t panels() const { return ceil_div(columns, kPanel); }
  int64_t product_stride() const { return spread_out(even_tiles() * panels() * kPanel); }
};

/// The weights of one block of columns, for some words of one plane of taps.
struct Winograd::Piece {
  int64_t column;
  int64_t plane;
  int64_t word;
};

int64_t Winograd::input_words(int64_t tiles) const {
  return spread_out(window_.axes[0].size * round_up(words_, kWinogradLine) * tiles);
}

double Winograd::plan(const Binding& binding, const Window& window, const GemmShape& shape,
                      const WeightLayout& layout, int64_t mean_magnitude) {
  const bool has_bytes = mean_magnitude != 0;
  const ElementTypes types = has_bytes ? micro::kBytes : ElementTypes();
  const auto products = binding.microkernels.find(micro::kWinogradProducts, types);
  const auto& [planes, height, width] = window.axes;
  if (products.function == nullptr || binding.saves_memory || shape.batches != 1 || !is_plain(height) ||
      !is_plain(width))
    return HUGE_VAL;
  transform_inputs_ = binding.microkernels.function(micro::kWinogradInputs, types);
  transform_weights_ = binding.microkernels.function(micro::kWinogradWeights, types);
  multiply_ = products.function;
  transform_results_ = binding.microkernels.function(micro::kWinogradResults, types);
  tile_columns_ = products.tile.columns;
  window_ = window;
  shape_ = shape;
  element_bytes_ = has_bytes ? 1 : kWordBytes;
  tap_bytes_ = layout.tap_stride * element_bytes_;
  panel_bytes_ = layout.panel_stride * element_bytes_;
  words_ = has_bytes ? shape.depth / 2 : shape.depth;
  const int64_t most_words =
      has_bytes ? kLargestExactSum / (UINT8_MAX * mean_magnitude * kTaps * 2) : kPieceWords;
  piece_words_ =
      round_up(ceil_div(words_, ceil_div(words_, most_words / kWinogradLine * kWinogradLine)), kWinogradLine);
  tiles_ = shape.rows / (height.out * width.out) * tiles_along(height) * tiles_along(width);

  const int64_t columns = round_up(shape.columns, kPanel);
  const auto in = static_cast<double>(planes.size * words_);
  keeps_weights_ =
      in * static_cast<double>(columns * kSquare * kWordBytes) <= static_cast<double>(kKeptWeightBytes);
  const int64_t tile_bytes = (input_words(1) + std::min(columns, tile_columns_)) * kSquare * kWordBytes;
  const int64_t fitting = (keeps_weights_ ? kSmallBandBytes : kBandBytes) / tile_bytes;
  const int64_t bands =
      std::max<int64_t>(tiles_ / std::max(fitting, keeps_weights_ ? kBandMultiple : kLeastBandTiles), 1);
  band_tiles_ = ceil_div(tiles_, bands);

  const auto out = static_cast<double>(columns);
  const double tile_cost =
      static_cast<double>(kSquare * planes.size * shape.depth) * effective_columns(columns, tile_columns_) +
      kInputCost * static_cast<double>(planes.size * round_up(words_, kWinogradLine)) + kResultCost * out;
  return kLeastGain * (static_cast<double>(round_up(tiles_, 2)) * tile_cost +
                       static_cast<double>(keeps_weights_ ? 1 : bands) * kWeightCost * in * out);
}

void Winograd::bind(Binding& binding, bool has_narrow_weights) {
  // Threads divide the bands, or else the blocks of columns.
  const int64_t panels = ceil_div(shape_.columns, kPanel);
  int64_t blocks = ceil_div(shape_.columns, tile_columns_);
  int64_t bands = ceil_div(tiles_, band_tiles_);
  if (bands == 1 && !keeps_weights_) blocks = std::min(round_up(blocks, binding.threads), panels);
  block_columns_ = ceil_div(panels, blocks) * kPanel;
  blocks = ceil_div(shape_.columns, block_columns_);
  if (bands > 1 || blocks % binding.threads != 0) bands = round_up(bands, binding.threads);
  band_tiles_ = round_up(ceil_div(tiles_, bands), bands >= int64_t{4} * binding.threads ? kBandMultiple : 2);

  const auto reserve = [&](Checked words) { return binding.reserve_per_thread(words * kWordBytes); };
  const int64_t row_words = kWinogradPoints * block_columns_ / kPanel * spread_out(piece_words_ * kPanel);
  inputs_ = reserve(Checked(input_words(band_tiles_)) * kSquare + kBandMultiple * 2 * kWinogradLine);
  weights_ =
      reserve(Checked(row_words) * (keeps_weights_ ? blocks * window_.axes[0].size *
                                                         ceil_div(words_, piece_words_) * kWinogradPoints
                                                   : 1));
  is_narrow_ = has_narrow_weights;
  widened_ = reserve(is_narrow_ ? kTaps * piece_words_ * block_columns_ : 0);
  has_weights_ = binding.reserve_per_thread(blocks);
  products_ = reserve(Checked(spread_out(band_tiles_ * block_columns_)) * kSquare);
  carried_ = reserve(element_bytes_ == 1 ? band_tiles_ * kWinogradTile * kWinogradTile * tile_columns_ : 0);
  tile_list_ = binding.reserve_per_thread(Checked(band_tiles_) * sizeof(Tile));
  table_ = binding.reserve_per_thread(Checked(shape_.taps) * kDirectPixels * sizeof(void*));
  last_band_.bind(binding);
}

void Winograd::run(const Call& call, const Operands& operands, Direct direct, FinishResults finish) const {
  const int64_t blocks = ceil_div(shape_.columns, block_columns_);
  last_band_.forget(call);
  for (int thread = 0; thread < call.threads(); ++thread)
    std::fill_n(call.scratch<bool>(has_weights_, thread), blocks, false);
  call.for_tasks(ceil_div(tiles_, band_tiles_) * blocks, [&](int64_t number, int thread) {
    const FlushDenormals flush;
    const int64_t band = number / blocks;
    const int64_t column = number % blocks * block_columns_;
    const int64_t first = band * band_tiles_;
    const Task task{call, thread,
                    std::span(call.scratch<Tile>(tile_list_, thread), std::min(band_tiles_, tiles_ - first)),
                    column, std::min(block_columns_, shape_.columns - column)};
    if (std::exchange(last_band_.of(call, thread), band) != band) {
      list_tiles(task, first);
      transform_inputs(task, operands);
    }
    run_block(task, operands);
    for_runs(task, true, direct);
    if (!is_dilated()) for_runs(task, false, finish);
  });
  if (!is_dilated()) return;
  call.for_ranges(shape_.rows, shape_.columns, [&](int64_t begin, int64_t end, int thread) {
    finish({0, begin, end - begin, 0, shape_.columns, {}, thread});
  });
}

void Winograd::list_tiles(const Task& task, int64_t first) const {
  const auto& [planes, height, width] = window_.axes;
  const int64_t across = tiles_along(width);
  Tile next{};
  for (int64_t line = first / across, column = first % across; Tile & tile : task.tiles) {
    if (column == 0 || &tile == task.tiles.data()) {
      const int64_t image = line / tiles_along(height);
      next.top = {image / planes.out, image % planes.out, start_of(height, line % tiles_along(height))};
      next.height = length_from(height, next.top.y);
    }
    next.left = is_dilated() ? start_of(width, column) : column * kWinogradTile;
    next.width = is_dilated() ? length_from(width, next.left)
                              : std::min<int64_t>(kWinogradTile, width.out - next.left);
    next.first_pixel = window_.number_of(next.top) * width.out + next.left;
    tile = next;
    if (++column < across) continue;
    column = 0;
    ++line;
  }
}

/// Gives `body` each run of neighbouring pixels in a row.
void Winograd::for_runs(const Task& task, bool only_uneven, FunctionRef<void(const GemmTask&)> body) const {
  const auto& [planes, height, width] = window_.axes;
  const auto counts = [&](const Tile& tile) { return !only_uneven || !tile.is_even; };
  const int64_t most = only_uneven ? kDirectPixels : width.out;
  for (auto next = task.tiles.begin(); next != task.tiles.end();) {
    const Tile& first = *next++;
    if (!counts(first)) continue;
    int64_t pixels = first.width;
    while (!is_dilated() && next != task.tiles.end() && counts(*next) && pixels < most && next->left > 0)
      pixels += next++->width;
    const int64_t together = width.dilation == 1 ? pixels : 1;
    for (int64_t y = 0; y < first.height; ++y) {
      for (int64_t x = 0; x < pixels; x += together)
        body({0,
              first.first_pixel + y * height.dilation * width.out + x * width.dilation,
              together,
              task.first_column,
              task.columns,
              {task.call.scratch<const void*>(table_, task.thread), kDirectPixels},
              task.thread});
    }
  }
}

void Winograd::locate(const Tile& tile, int64_t plane, const Operands& operands, const void** pixels) const {
  const auto& [planes, height, width] = window_.axes;
  const Tensor& x = operands.x;
  const int64_t z = planes.position(tile.top.z, plane);
  const int64_t left = width.position(tile.left, 0);
  const bool is_within_rows = left >= 0 && width.position(tile.left, kWinogradPoints - 1) < width.in;
  const int64_t step = width.dilation * x.strides[4] * element_bytes_;
  for (int64_t y = 0; y < kWinogradPoints; ++y) {
    const OutputRow row{tile.top.batch, z, height.position(tile.top.y, y)};
    const void** slots = pixels + y * kWinogradPoints;
    if (z < 0 || z >= planes.in || row.y < 0 || row.y >= height.in) {
      std::fill_n(slots, kWinogradPoints, operands.padding);
      continue;
    }
    const int64_t offset = (row.offset_in(x) + left * x.strides[4]) * element_bytes_;
    const std::byte* data = x.as<std::byte>();
    if (is_within_rows) {
      for (int64_t k = 0; k < kWinogradPoints; ++k) slots[k] = data + (offset + k * step);
      continue;
    }
    for (int64_t k = 0; k < kWinogradPoints; ++k) {
      const int64_t column = left + k * width.dilation;
      slots[k] = column >= 0 && column < width.in ? data + (offset + k * step) : operands.padding;
    }
  }
  // Every window holds one of the middle four, which move up to stay inside a tile that is cut short.
  for (int64_t k = 0; k < 4; ++k)
    pixels[kSquare + k] =
        pixels[std::min(2 + k / 2, tile.height) * kWinogradPoints + std::min(2 + k % 2, tile.width)];
}

void Winograd::transform_inputs(const Task& task, const Operands& operands) const {
  const int64_t line_stride = task.even_tiles() * kWinogradLine;
  const int64_t point_stride = input_words(task.even_tiles());
  const int64_t plane_stride = ceil_div(words_, kWinogradLine) * line_stride;
  for (uint32_t* out = task.words(inputs_); Tile & tile : task.tiles) {
    tile.is_even = true;
    for (int64_t plane = 0; plane < window_.axes[0].size; ++plane) {
      std::array<const void*, kSquare + 4> pixels;
      locate(tile, plane, operands, pixels.data());
      tile.is_even &= transform_inputs_({pixels.data(), shape_.depth, operands.zero_point,
                                         out + plane * plane_stride, point_stride, line_stride}) ||
                      is_even(tile, pixels.data(), operands.padding);
    }
    out += kWinogradLine;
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
  const bool has_bytes = element_bytes_ == 1;
  for (Piece piece{task.first_column, 0, 0}; piece.column == task.first_column;) {
    Piece next{piece.column, piece.plane, piece.word + piece_words_};
    if (next.word >= words_) next = {piece.column, piece.plane + 1, 0};
    const bool is_last = next.plane == window_.axes[0].size;
    if (is_last) next = {piece.column + task.columns, 0, 0};
    multiply(task, operands, piece, {next.column % shape_.columns, next.plane, next.word});
    if (has_bytes || is_last) write_results(task, operands, piece.plane == 0 && piece.word == 0, is_last);
    piece = next;
  }
  task.call.scratch<bool>(has_weights_, task.thread)[task.first_column / block_columns_] = keeps_weights_;
}

void Winograd::multiply(const Task& task, const Operands& operands, const Piece& piece,
                        const Piece& next) const {
  const int64_t word_bytes = shape_.depth / words_ * element_bytes_ * kPanel;
  const auto index_of = [&](const Piece& at, int64_t tap) {
    return (at.plane * kTaps + tap) * words_ + at.word;
  };
  const auto stored = [&](const Piece& at, int64_t panel, int64_t tap) {
    if (is_narrow_)
      return operands.format->address(operands.weights, at.column + panel * kPanel, index_of(at, tap));
    return static_cast<const std::byte*>(operands.weights) + (at.column / kPanel + panel) * panel_bytes_ +
           (at.plane * kTaps + tap) * tap_bytes_ + at.word * word_bytes;
  };
  const int64_t block = piece.column / block_columns_;
  const int64_t panel_stride = spread_out(piece_words_ * kPanel);
  const int64_t point_stride = block_columns_ / kPanel * panel_stride;
  const int64_t number = (block * window_.axes[0].size + piece.plane) * ceil_div(words_, piece_words_) +
                         piece.word / piece_words_;
  const bool has_weights = task.call.scratch<bool>(has_weights_, task.thread)[block];
  const int64_t line_stride = task.even_tiles() * kWinogradLine;
  const int64_t input_stride = input_words(task.even_tiles());
  const int64_t product_stride = task.product_stride();
  // The points share out the fetching of the next piece, whose taps and panels are streams of their own.
  const int64_t next_panels = ceil_div(std::min(block_columns_, shape_.columns - next.column), kPanel);
  const int64_t sharers = kSquare / kTaps / next_panels;
  const int64_t stored_bytes =
      is_narrow_ ? operands.format->upcoming(operands.weights, 0, 0, 0).step : word_bytes;
  const int64_t share = has_weights ? 0 : std::min(piece_words_, words_ - next.word) * stored_bytes / sharers;
  WinogradProducts products{
      .inputs = task.words(inputs_) +
                (piece.plane * ceil_div(words_, kWinogradLine) + piece.word / kWinogradLine) * line_stride,
      .line_stride = line_stride,
      .tiles = task.even_tiles(),
      .words = std::min(piece_words_, words_ - piece.word),
      .panel_stride = panel_stride,
      .panels = task.panels(),
      .products = task.words(products_),
      .adds = element_bytes_ != 1 && (piece.plane > 0 || piece.word > 0),
      .upcoming = stored(next, 0, 0),
      .upcoming_bytes = share};
  auto* widened = task.call.scratch<float>(widened_, task.thread);
  const int64_t tap_floats = products.words * kPanel;
  for (int64_t i = 0; is_narrow_ && !has_weights && i < products.panels * kTaps; ++i)
    operands.format->widen(operands.weights, piece.column + i / kTaps * kPanel, index_of(piece, i % kTaps),
                           products.words, widened + i * tap_floats);
  for (int row = 0, point = 0; row < kWinogradPoints; ++row) {
    uint32_t* weights =
        task.words(weights_) +
        (keeps_weights_ ? (number * kWinogradPoints + row) * kWinogradPoints * point_stride : 0);
    for (int64_t panel = 0; !has_weights && panel < products.panels; ++panel)
      transform_weights_({is_narrow_ ? reinterpret_cast<std::byte*>(widened + panel * kTaps * tap_floats)
                                     : stored(piece, panel, 0),
                          is_narrow_ ? tap_floats * kWordBytes : tap_bytes_, products.words, row,
                          weights + panel * panel_stride, point_stride});
    for (int x = 0; x < kWinogradPoints; ++x, ++point) {
      if (const int64_t turn = point / kTaps; !has_weights && turn < next_panels * sharers)
        products.upcoming = stored(next, turn / sharers, point % kTaps) + turn % sharers * share;
      products.weights = weights + x * point_stride;
      multiply_(products);
      products.inputs += input_stride;
      products.products += product_stride;
    }
  }
}

void Winograd::write_results(const Task& task, const Operands& operands, bool is_first_part,
                             bool is_last_part) const {
  const auto& [planes, height, width] = window_.axes;
  const int64_t point_stride = task.product_stride();
  for (int64_t i = 0; i < std::ssize(task.tiles); ++i) {
    const Tile& tile = task.tiles[i];
    if (!tile.is_even) continue;
    transform_results_(
        {task.words(products_) + i * task.panels() * kPanel, point_stride, tile.first_pixel, tile.height,
         tile.width, height.dilation * width.out, width.dilation, task.first_column, task.columns,
         task.words(carried_) + (element_bytes_ == 1 ? i * kWinogradTile * kWinogradTile * tile_columns_ : 0),
         is_first_part, is_last_part},
        operands.epilogue);
  }
}

}  // namespace rushlight::kernels
