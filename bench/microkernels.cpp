// Times each row of each table of microkernels that this CPU runs, on one thread and on data that stays in
// the caches. Work is multiply-adds for the products and windows, and else elements.
//
// Usage: microkernel_bench [MILLISECONDS_FOR_EACH_ROW]

#include <fmt/format.h>

#include <chrono>
#include <cmath>
#include <functional>
#include <map>

#include "host/isa.h"
#include "kernels/row_op.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kCount = 1024;  ///< Of a row's elements.
constexpr int64_t kDepth = 64;
constexpr int64_t kWidth = 16;  ///< Of a row of pixels.

struct Memory {
  static constexpr size_t kFloats = 1 << 16;

  alignas(kAlignment) float x[kFloats];
  alignas(kAlignment) float zeros[kFloats]{};
  alignas(kAlignment) float out[kFloats]{};
  alignas(kAlignment) float scratch[kFloats]{};
  std::array<const void*, 128> rows;

  Memory() {
    std::ranges::fill(x, 0.5f);
    rows.fill(x);
  }
};

template <class T>
T* as(float* floats) {
  return reinterpret_cast<T*>(floats);
}

/// Calls a row's function once, and returns the work that it did.
using Drivers = std::map<std::string_view, std::function<int64_t(const MicrokernelRow&)>>;

template <class F, class Body>
void add(Drivers& drivers, Operation<F> operation, Body body) {
  drivers[operation.name] = [body](const MicrokernelRow& row) -> int64_t {
    return body(*static_cast<F* const*>(row.function), row);
  };
}

/// For a function that walks along `kCount` elements.
template <class F, class... Arguments>
void add_walk(Drivers& drivers, Operation<F> operation, Arguments... arguments) {
  add(drivers, operation, [=](F* function, const MicrokernelRow&) {
    function(arguments...);
    return kCount;
  });
}

Epilogue epilogue(Memory& m, const MicrokernelRow& row) {
  return {.scale = m.x,
          .out = m.out,
          .out_stride = kDepth,
          .rounds_to_bytes = row.types.input == DType::kUint8,
          .low = 0,
          .high = UINT8_MAX};
}

void add_gemms(Drivers& drivers, Memory& m) {
  for (const auto operation : {micro::kGemm, micro::kHalfGemm})
    add(drivers, operation, [&](auto function, const MicrokernelRow& row) {
      function({.rows = m.rows.data(),
                .taps = 1,
                .depth = kDepth,
                .weights = m.zeros,
                .panel_stride = kDepth * row.packing.panel,
                .prefetch = m.zeros,
                .out = m.out,
                .out_stride = row.tile.columns,
                .row_count = row.tile.rows,
                .columns = row.tile.columns,
                .low = -HUGE_VALF,
                .high = HUGE_VALF});
      return kDepth * (row.types.input == DType::kBfloat16 ? 2 : 1) * row.tile.rows * row.tile.columns;
    });
  for (const auto operation : {micro::kIntegerGemm, micro::kSafePairGemm, micro::kSafeOctetGemm}) {
    add(drivers, operation, [&](auto function, const MicrokernelRow& row) {
      const int64_t rows = int64_t{8} * row.tile.rows;
      function({.rows = m.rows.data(),
                .row_count = rows,
                .taps = 1,
                .quads = kDepth,
                .weights = as<int8_t>(m.zeros),
                .panel_stride = kDepth * row.packing.panel * row.packing.group,
                .prefetch = as<int8_t>(m.zeros),
                .column_sums = as<int32_t>(m.zeros),
                .repacked = as<int8_t>(m.scratch),
                .columns = row.tile.columns,
                .epilogue = epilogue(m, row)});
      return kDepth * row.packing.group * rows * row.tile.columns;
    });
  }
  add(drivers, micro::kCacheGemm, [&](auto function, const MicrokernelRow& row) {
    function({m.x, row.tile.rows, kDepth, kDepth, m.zeros, row.packing.panel, kDepth * row.packing.panel,
              kDepth, m.out, kDepth});
    return kDepth * kDepth * row.tile.rows;
  });
  for (const auto operation : {micro::kBlockGemv, micro::kBlockGemm}) {
    add(drivers, operation, [&](auto function, const MicrokernelRow& row) {
      constexpr int64_t kBlocks = 16;
      const int64_t tiles = row.tile.rows > 1 ? 8 : 1;
      function({as<uint8_t>(m.zeros), as<int8_t>(m.zeros), kBlocks, as<InputBlock>(m.zeros), m.out, tiles,
                kBlocks * row.tile.rows, false, as<OpenBlock>(m.scratch)});
      return kBlocks * kBlockDepth * row.packing.panel * tiles * row.tile.rows;
    });
  }
}

void add_windows(Drivers& drivers, Memory& m) {
  constexpr int64_t kSquare = int64_t{kWinogradPoints} * kWinogradPoints;
  for (const auto operation : {micro::kDepthwise, micro::kMaxPool, micro::kSumPool}) {
    add(drivers, operation, [&](auto function, const MicrokernelRow& row) {
      function({.rows = m.rows.data(),
                .weights = m.rows.data(),
                .weight_stride = kDepth,
                .row_count = 3,
                .in_width = kWidth,
                .in_stride = kDepth,
                .size = 3,
                .stride = 1,
                .dilation = 1,
                .padding = 1,
                .channels = kDepth,
                .out_width = kWidth,
                .epilogue = epilogue(m, row)});
      return 9 * kWidth * kDepth;
    });
  }
  add(drivers, micro::kWinogradInputs, [&](auto function, const MicrokernelRow&) {
    function({m.rows.data(), kDepth, 0, as<uint32_t>(m.out), kDepth, kWinogradLine});
    return kSquare * kDepth;
  });
  add(drivers, micro::kWinogradWeights, [&](auto function, const MicrokernelRow&) {
    function({as<std::byte>(m.zeros), kWidth * kAlignment, kWidth, 1, as<uint32_t>(m.out), kWidth * kPanel});
    return kWinogradPoints * kWidth * kPanel;
  });
  add(drivers, micro::kWinogradProducts, [&](auto function, const MicrokernelRow& row) {
    constexpr int64_t kTiles = 24;
    function({as<uint32_t>(m.x), kTiles * kWinogradLine, kTiles, kDepth, as<uint32_t>(m.zeros),
              kDepth * kPanel, row.tile.columns / kPanel, as<uint32_t>(m.out)});
    const int64_t channels_in_word = row.types.input == DType::kUint8 ? 2 : 1;
    return kTiles * kDepth * channels_in_word * row.tile.columns;
  });
  add(drivers, micro::kWinogradResults, [&](auto function, const MicrokernelRow& row) {
    function({as<uint32_t>(m.zeros), kPanel, 0, kWinogradTile, kWinogradTile, kWidth, 1, 0, kPanel, nullptr,
              true, true},
             epilogue(m, row));
    return kPanel * kWinogradTile * kWinogradTile;
  });
  add(drivers, micro::kPlanarProduct, [&](auto function, const MicrokernelRow& row) {
    function({as<uint32_t>(m.x) + 1, as<int32_t>(m.zeros), kDepth, as<std::byte>(m.zeros), kAlignment,
              row.tile.rows, row.tile.columns, as<int32_t>(m.zeros), 0, epilogue(m, row)});
    return kDepth * (row.types.input == DType::kUint8 ? kQuad : 1) * row.tile.rows * row.tile.columns;
  });
}

void add_walks(Drivers& drivers, Memory& m) {
  const ByteRow bytes{as<uint8_t>(m.x), 1, 0};
  const ByteResults results{as<uint8_t>(m.out), 0, 0, UINT8_MAX};
  for (const auto kinds : {unary_kinds(), binary_kinds()}) {
    for (const RowKind& kind : kinds)
      add_walk(drivers, micro::elementwise(kind.name), RowArguments{m.x, m.x, m.out, kCount, 0, 1});
  }
  add_walk(drivers, micro::kSelect, m.x, m.x, m.zeros, m.out, kCount);
  add_walk(drivers, micro::kFindLargest, m.x, kCount / kDepth, kDepth, 1.0f, as<int32_t>(m.out));
  add_walk(drivers, micro::kRoundBlocks, m.x, kCount / kBlockDepth, 4, as<InputBlock>(m.out), 1);
  add_walk(drivers, micro::kInterleave, m.x, kCount, m.out, kCount);
  const RowBlock rows{m.x, kDepth, m.out, kDepth, kCount / kDepth, kDepth, false};
  add_walk(drivers, micro::kNormalize, rows, NormParameters{m.x, m.x, 1e-5f, true});
  add_walk(drivers, micro::kSoftmax, rows, false);
  add_walk(drivers, micro::kColumnMoments, m.x, kCount / kDepth, kDepth, kDepth, m.out, m.scratch);
  add_walk(drivers, micro::kExpAndSum, m.x, 1.0f, m.out, kCount);
  add_walk(drivers, micro::kOnlineSoftmax,
           ScoreBlock{m.out, kCount / 4, 4, kCount / 4, m.scratch, m.scratch + 4, m.scratch + 8});
  add_walk(drivers, micro::kSumRows, m.x, kCount / kDepth, kDepth, m.out, kDepth);
  add_walk(drivers, micro::kScale, m.x, 2.0f, m.out, kCount);
  add_walk(drivers, micro::kToFloat16, m.x, as<uint16_t>(m.out), kCount);
  add_walk(drivers, micro::kWiden, NarrowLines{as<std::byte>(m.zeros), 0, kCount / kPanel, m.x, m.x, m.out});
  add_walk(drivers, micro::kPairRows,
           PairedRows{m.rows.data(), kCount / kDepth, 0, kDepth, as<uint32_t>(m.out), kDepth});
  add_walk(drivers, micro::kPairLines, m.x, kCount / kPanel, as<uint32_t>(m.out));
  add_walk(drivers, micro::kRope, m.x, m.x, m.x, m.out, kCount / 2);
  add_walk(drivers, micro::kQuantize, m.x, 2.0f, results, kCount);
  add_walk(drivers, micro::kDequantize, bytes, m.out, kCount);
  add_walk(drivers, micro::kFindRange, m.x, kCount, std::ref(m.out[0]), std::ref(m.out[1]));
  add_walk(drivers, micro::kIntegerAdd, bytes, bytes, results, kCount);
  add_walk(drivers, micro::kIntegerMul, bytes, bytes, results, kCount);
  add_walk(drivers, micro::kLookUp, bytes.bytes, bytes.bytes, results.bytes, kCount);
}

void time_row(std::string_view isa, const MicrokernelRow& row, const Drivers& drivers, int milliseconds) {
  using Clock = std::chrono::steady_clock;
  constexpr int kCalls = 50;
  const auto driver = drivers.find(row.operation);
  if (driver == drivers.end()) throw std::runtime_error(fmt::format("'{}' has no driver", row.operation));
  const auto end = Clock::now() + std::chrono::milliseconds(milliseconds);
  double least = HUGE_VAL;
  int64_t work = 0;
  do {
    const auto start = Clock::now();
    for (int i = 0; i < kCalls; ++i) work = driver->second(row);
    least = std::min(least, std::chrono::duration<double, std::nano>(Clock::now() - start).count() / kCalls);
  } while (Clock::now() < end);
  const std::string weights = row.types.weight_bits != 0 ? fmt::format("{}-bit", row.types.weight_bits)
                                                         : std::string(name_of(row.types.weights));
  const std::string tile = row.tile.rows != 0 ? fmt::format("{}x{}", row.tile.rows, row.tile.columns) : "-";
  fmt::print("{:<11}{:<19}{:<9}{:<9}{:<7}{:>9.0f}{:>10.2f}\n", isa, row.operation, name_of(row.types.input),
             weights, tile, least, static_cast<double>(work) / least);
}

void time_all(int milliseconds) {
  const auto memory = std::make_unique<Memory>();
  Drivers drivers;
  add_gemms(drivers, *memory);
  add_windows(drivers, *memory);
  add_walks(drivers, *memory);
  fmt::print("{:<11}{:<19}{:<9}{:<9}{:<7}{:>9}{:>10}\n", "isa", "operation", "input", "weights", "tile",
             "ns/call", "work/ns");
  for (const host::Isa& isa : host::all_isas()) {
    for (const MicrokernelRow& row : isa.usable) {
      // What the row before left there may be subnormal, and so slow.
      std::ranges::fill(memory->out, 0.f);
      std::ranges::fill(memory->scratch, 0.f);
      time_row(isa.name, row, drivers, milliseconds);
    }
    if (const size_t left = isa.built.size() - isa.usable.size(); left > 0)
      fmt::print("{:<11}skipped {} rows that this CPU cannot run\n", isa.name, left);
  }
}

}  // namespace
}  // namespace rushlight::kernels

int main(int argc, char** argv) try {
  rushlight::kernels::time_all(argc > 1 ? std::stoi(argv[1]) : 20);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
