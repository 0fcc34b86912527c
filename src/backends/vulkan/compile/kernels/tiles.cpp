// A product in which each invocation keeps a tile of sums in registers. Where tiles are few, a team splits
// the depth.

#include <bit>

#include "backends/vulkan/compile/kernels/families.h"
#include "backends/vulkan/compile/kernels/product.h"
#include "backends/vulkan/compile/kernels/walk.h"

namespace rushlight::vulkan {
namespace {

using ir::range;
using Rows = List<Product::Row>;
using Sums = List<Variables>;

constexpr int64_t kSide = 8;

enum class Arithmetic : uint8_t { kFloats, kHalves, kDotProducts };

struct Tiling {
  Arithmetic arithmetic = Arithmetic::kFloats;
  int64_t height = 1;
  int64_t width;
  /// So many tiles side by side are neighbours in a work group.
  int64_t abreast;
  Size down;
  Size across;
  int64_t parts = 1;

  Tiling(Kernel& kernel, const Product& product) {
    const Weights& weights = product.weights;
    const bool has_few_rows = kernel.may_assume(product.rows.low() > 2 ? Size(0) : less(product.rows, 3));
    if (product.has_bytes() && weights.allows_dot_products() && kernel.may_use(Feature::kDotProducts)) {
      arithmetic = Arithmetic::kDotProducts;
    } else if (!has_few_rows && weights.allows_halves() && kernel.may_use(Feature::kHalves)) {
      arithmetic = Arithmetic::kHalves;
    }
    const bool is_tall = !has_few_rows && product.rows.high() > kLanes && arithmetic == Arithmetic::kFloats &&
                         kernel.may_use(Feature::kManyRegisters);
    if (!has_few_rows) height = even_tile(product.rows, is_tall ? kSide : kLanes);
    width = static_cast<int64_t>(std::bit_ceil<uint64_t>(
        std::clamp<int64_t>(product.columns.high(), 1, has_few_rows ? kLanes : kSide)));
    const Size tiles = ceil_div(product.columns, width);
    abreast = even_tile(tiles, has_few_rows ? 2 * kSide : kSide);
    across = ceil_div(tiles, abreast);
    down = ceil_div(product.rows, height);

    // Each part must have enough to do, to pay for adding up the tiles.
    const int64_t count = (product.batches * across * abreast * (has_few_rows ? 1 : down)).example();
    const int64_t shares =
        (is_split_by_blocks(weights) ? floor_div(weights.units, weights.units_in_block) : weights.units)
            .example();
    const int64_t work = (weights.units * product.taps).example() * weights.unit_depth;
    const auto divides_well = [&](int64_t more) { return shares % more == 0 || shares / more >= kSide; };
    while (parts < kGroupSize / kLanes && count * parts < kBusy && divides_well(2 * parts) &&
           work / (2 * parts) >= 16 * height)
      parts *= 2;
  }

  bool is_split_by_blocks(const Weights& weights) const {
    return arithmetic == Arithmetic::kDotProducts && weights.units != weights.units_in_block;
  }
};

class Tile {
 public:
  Tile(Kernel& kernel, const Product& product)
      : product_(product),
        weights_(product.weights),
        tiling_(kernel, product),
        team_(kernel, product.batches * tiling_.across * tiling_.down * tiling_.abreast, tiling_.parts,
              false),
        sums_(make_sums(tiling_.width, 0.0)) {
    const Scalar stripe = team_.row / tiling_.abreast / tiling_.down;
    first_row_ = team_.row / tiling_.abreast % tiling_.down * tiling_.height;
    const Scalar tile = stripe % tiling_.across * tiling_.abreast + team_.row % tiling_.abreast;
    const Size tiles = ceil_div(product.columns, tiling_.width);
    const Scalar exists = tiles == tiling_.across * tiling_.abreast ? Scalar(true) : tile < tiles;
    is_wanted_ = team_.is_wanted & exists;
    columns_ = {.batch = product.batches == 1 ? Scalar(0) : stripe / tiling_.across,
                .first = where(exists, tile, 0) * tiling_.width,
                .count = tiling_.width};
  }

  void write() {
    const Rows rows =
        range(0, tiling_.height).map([&](int64_t i) { return product_.row(columns_.batch, row(i)); });
    loop(product_.taps, [&](Scalar tap) {
      columns_.tap = tap;
      const Rows moved = rows.map([&](const Product::Row& each) { return product_.at_tap(each, tap); });
      if (tiling_.arithmetic == Arithmetic::kHalves) return add_halves(moved);
      if (tiling_.arithmetic == Arithmetic::kDotProducts) return add_dot_products(moved);
      loop(team_.member, weights_.units, team_.size, [&](Scalar unit) { add_floats(moved, unit); });
    });
    if (team_.size > 1) return finish_together();
    for (int64_t i = 0; i < tiling_.height; ++i) finish(i, values_of(sums_[i]));
  }

 private:
  Sums make_sums(int64_t width, Scalar zero) const {
    return range(0, tiling_.height).map([&](int64_t /*row*/) { return variables(width, zero); });
  }

  Scalar exists(Scalar i) const {
    return i.is(0) || divides(tiling_.height, product_.rows) ? Scalar(true) : first_row_ + i < product_.rows;
  }
  Scalar row(Scalar i) const { return where(exists(i), first_row_ + i, first_row_); }
  void finish(Scalar i, const Scalars& sums) const {
    product_.finish(columns_.batch, row(i), columns_.first, sums, is_wanted_ & exists(i));
  }

  /// Adds one unit's products to the sums. `as_factor` prepares an element of `x` for the weights that `load`
  /// gives.
  void add_unit(const Sums& sums, const Rows& rows, Scalar unit,
                Scalars (Weights::*load)(const Weights::Columns&, Scalar, int64_t) const,
                FunctionRef<Scalar(Scalar)> as_factor) const {
    List<Scalars> held = sums.map(values_of);
    for (int64_t first = 0; first < weights_.unit_depth; first += kLanes) {
      const List<Scalars> x =
          rows.map([&](const Product::Row& each) { return product_.load(each, unit, first).map(as_factor); });
      for (int64_t next = 0; next < x[0].size(); ++next) {
        const Scalars factors = (weights_.*load)(columns_, unit, first + next);
        for (int64_t i = 0; i < rows.size(); ++i) {
          for (int64_t j = 0; j < factors.size(); ++j)
            held[i][j] = multiply_add(x[i][next], factors[j], held[i][j]);
        }
      }
    }
    for (int64_t i = 0; i < rows.size(); ++i) set(sums[i], held[i]);
  }

  void add_floats(const Rows& rows, Scalar unit) const {
    add_unit(sums_, rows, unit, &Weights::load, std::identity());
  }

  /// See `steps::WithArithmetic`.
  void add_halves(const Rows& rows) const {
    constexpr int64_t kUnitsInRun = 128 / kLanes;
    const int64_t run = kUnitsInRun * team_.size;
    const auto twice = [](Scalar x) {
      return compute(spv::OpCompositeConstruct, Scalar::kTwoHalves, {to_half(x), to_half(x)});
    };
    loop(ceil_div(weights_.units, run), [&](Scalar number) {
      const Sums halves = make_sums(tiling_.width / 2, twice(0.0));
      loop(number * run + team_.member, least((number + 1) * run, weights_.units), team_.size, kUnitsInRun,
           [&](Scalar unit) { add_unit(halves, rows, unit, &Weights::load_halves, twice); });
      for (int64_t i = 0; i < rows.size(); ++i) {
        for (int64_t j = 0; j < tiling_.width; ++j) {
          const Id half = Module::current().pure(spv::OpCompositeExtract, Scalar::type_of(Scalar::kHalf),
                                                 {halves[i][j / 2].get().id, static_cast<uint32_t>(j % 2)});
          sums_[i][j].add(to_float({Scalar::kHalf, half}));
        }
      }
    });
  }

  /// More GPUs have products of signed bytes than of mixed ones, so `x` is moved by 128.
  void add_dot_products(const Rows& rows) const {
    Module& code = Module::current();
    code.require(spv::CapabilityDotProductKHR, "SPV_KHR_integer_dot_product");
    code.require(spv::CapabilityDotProductInput4x8BitPackedKHR);
    const auto dot = [&](Scalar a, Scalar b) {
      return Scalar(Scalar::kInt,
                    code.pure(spv::OpSDotKHR, code.word_type(),
                              {a.id, b.id, spv::PackedVectorFormatPackedVectorFormat4x8BitKHR}));
    };
    const bool by_blocks = tiling_.is_split_by_blocks(weights_);
    const auto add_block = [&](Scalar block) {
      const Sums exact = make_sums(tiling_.width, 0);
      const Variables weight_sums = variables(tiling_.width, 0);
      loop(by_blocks ? Scalar(0) : team_.member, weights_.units_in_block, by_blocks ? 1 : team_.size,
           [&](Scalar inside) {
             const Scalar unit = block * weights_.units_in_block + inside;
             for (int64_t first = 0; first < weights_.unit_depth; first += kLanes) {
               const Scalars x = rows.map([&](const Product::Row& each) {
                 return product_.load_bytes(each, unit, first) ^ 0x80808080U;
               });
               const Scalars factors = weights_.load_bytes(columns_, unit, first);
               for (int64_t j = 0; j < tiling_.width; ++j) {
                 weight_sums[j].add(dot(0x01010101, factors[j]));
                 for (int64_t i = 0; i < rows.size(); ++i) exact[i][j].add(dot(x[i], factors[j]));
               }
             }
           });
      const Scalars scales = weights_.byte_scales(columns_, block);
      for (int64_t i = 0; i < rows.size(); ++i) {
        for (int64_t j = 0; j < tiling_.width; ++j)
          sums_[i][j].add(
              to_float(exact[i][j].get() - (rows[i].zero_point + INT8_MIN) * weight_sums[j].get()) *
              scales[j]);
      }
    };
    if (!by_blocks) return add_block(0);
    loop(team_.member, floor_div(weights_.units, weights_.units_in_block), team_.size, add_block);
  }

  /// Each member adds up some of the rows.
  void finish_together() const {
    const Shared shown(Scalar::kFloat, tiling_.height * tiling_.width * team_.group_size);
    const auto place = [&](Scalar i, int64_t j, Scalar local) {
      return (i * tiling_.width + j) * team_.group_size + local;
    };
    for (int64_t i = 0; i < tiling_.height; ++i) {
      for (int64_t j = 0; j < tiling_.width; ++j) shown.set(place(i, j, team_.local), sums_[i][j].get());
    }
    barrier();
    loop(team_.member, tiling_.height, team_.size, [&](Scalar i) {
      const Variables totals = variables(tiling_.width, 0.0);
      loop(team_.size, [&](Scalar other) {
        for (int64_t j = 0; j < tiling_.width; ++j)
          totals[j].add(shown.get(place(i, j, team_.local_of(other))));
      });
      finish(i, values_of(totals));
    });
  }

  const Product& product_;
  const Weights& weights_;
  Tiling tiling_;
  Team team_;
  Sums sums_;
  Scalar first_row_;
  Scalar is_wanted_;
  Weights::Columns columns_;
};

}  // namespace

void write_product(Kernel& kernel) {
  const Product product(kernel);
  // Those of NVIDIA and AMD, and of Mesa's software driver.
  constexpr std::pair<int64_t, int64_t> kMatrices[] = {{16, 32}, {16, 64}, {8, 8}};
  constexpr int64_t kManyRows = 32;
  if (product.weights.allows_halves() && !product.has_bytes() && product.rows.high() >= kManyRows) {
    for (const auto& [side, subgroup_size] : kMatrices) {
      if (!kernel.may_use_matrices(side, subgroup_size, less_equal(kManyRows, product.rows))) continue;
      return write_with_matrices(kernel, product, side, subgroup_size);
    }
  }
  Tile(kernel, product).write();
}

}  // namespace rushlight::vulkan
