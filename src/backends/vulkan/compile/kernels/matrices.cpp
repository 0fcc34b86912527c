// A product by cooperative matrices. A work group is one subgroup, which passes its operands through shared
// memory.

#include "backends/vulkan/compile/kernels/product.h"
#include "backends/vulkan/run/device_features.h"

namespace rushlight::vulkan {
namespace {

using ir::range;

// Of SPV_KHR_cooperative_matrix, which Debian's header lacks.
enum Op : uint16_t { kType = 4456, kLoad, kStore, kMultiplyAdd };
enum Use : uint8_t { kLeft, kRight, kAccumulator };
constexpr uint32_t kRowMajor = 0;

// A work group's tile, in matrices.
constexpr int64_t kDown = 2;
constexpr int64_t kAcross = 4;

/// The grid of a work group's matrices, in shared memory.
class Staged {
 public:
  Staged(Scalar::Kind kind, Use use, int64_t side, int64_t down, int64_t across)
      : elements_(kind, down * across * side * side), side_(side), width_(across * side) {
    Module& code = Module::current();
    type = code.type(kType, {Scalar::type_of(kind), code.word(spv::ScopeSubgroup), code.word(side),
                             code.word(side), code.word(use)});
  }

  Scalar get(Scalar row, Scalar column) const { return elements_.get(row * width_ + column); }
  void set(Scalar row, Scalar column, Scalar x) const { elements_.set(row * width_ + column, to_half(x)); }

  Id load(int64_t i, int64_t j) const { return Module::current().impure(kLoad, type, operands(i, j)); }
  void store(int64_t i, int64_t j, Id matrix) const {
    Words all = operands(i, j);
    all.insert(all.begin() + 1, matrix);
    Module::current().emit(kStore, all);
  }

  Id type;

 private:
  Words operands(int64_t i, int64_t j) const {
    Module& code = Module::current();
    return {elements_.pointer((i * width_ + j) * side_), code.word(kRowMajor), code.word(width_),
            Shared::access().at(0)};
  }

  Shared elements_;
  int64_t side_;
  int64_t width_;
};

/// `sums` are the variables of the tile's matrices, row by row.
void add_products(const Staged& left, const Staged& right, Id type, const List<Id>& sums) {
  Module& code = Module::current();
  const List<Id> lefts = range(0, kDown).map([&](int64_t i) { return left.load(i, 0); });
  for (int64_t j = 0; j < kAcross; ++j) {
    const Id factor = right.load(0, j);
    for (int64_t i = 0; i < kDown; ++i) {
      const Id sum = sums[i * kAcross + j];
      const Id before = code.impure(spv::OpLoad, type, {sum});
      code.emit(spv::OpStore, {sum, code.impure(kMultiplyAdd, type, {lefts[i], factor, before})});
    }
  }
}

}  // namespace

void write_with_matrices(Kernel& kernel, const Product& product, int64_t side, int64_t subgroup_size) {
  Module& code = Module::current();
  code.require(kCapabilityCooperativeMatrix, "SPV_KHR_cooperative_matrix");
  const Weights& weights = product.weights;
  const int64_t height = kDown * side;
  const int64_t vectors = kAcross * side / kLanes;
  const int64_t units = side / kLanes;
  const Size down = ceil_div(product.rows, height);
  const Size across = ceil_div(product.columns, kAcross * side);
  const Kernel::Invocation me = kernel.launch(product.batches * across * down, subgroup_size);
  const Scalar batch = me.group / down / across;
  const auto row_of = [&](Scalar i) { return me.group % down * height + i; };
  const auto column_of = [&](Scalar vector) {
    return (me.group / down % across * vectors + vector) * kLanes;
  };
  const auto inside = [](Scalar index, const Size& size) { return where(index < size, index, 0); };
  // The invocations take turns.
  const auto share = [&](int64_t count) {
    return range(0, count / subgroup_size).map([&](int64_t turn) { return me.local + turn * subgroup_size; });
  };

  const Staged left(Scalar::kHalf, kLeft, side, kDown, 1);
  const Staged right(Scalar::kHalf, kRight, side, 1, kAcross);
  const Staged results(Scalar::kFloat, kAccumulator, side, kDown, kAcross);
  const List<Id> sums = range(0, kDown * kAcross).map([&](int64_t /*index*/) {
    const Id variable = code.variable(results.type, spv::StorageClassFunction);
    code.emit(spv::OpStore,
              {variable, code.constant(results.type, spv::OpConstantComposite, {Scalar(0.0).id})});
    return variable;
  });
  const Scalars items = share(height * units);
  const List<Product::Row> rows =
      items.map([&](Scalar item) { return product.row(batch, inside(row_of(item / units), product.rows)); });

  loop(product.taps, [&](Scalar tap) {
    const List<Product::Row> moved =
        rows.map([&](const Product::Row& row) { return product.at_tap(row, tap); });
    loop(0, weights.units, units, [&](Scalar first) {
      const auto or_zero = [&](Scalar unit, Scalar x) {
        return divides(units, weights.units) ? x : where(unit < weights.units, x, 0.0);
      };
      for (int64_t turn = 0; turn < items.size(); ++turn) {
        const Scalar own = items[turn] % units;
        const Scalars x = product.load(moved[turn], inside(first + own, weights.units), 0);
        for (int64_t i = 0; i < kLanes; ++i)
          left.set(items[turn] / units, own * kLanes + i, or_zero(first + own, x[i]));
      }
      for (const Scalar& item : share(units * vectors)) {
        const Scalar own = item / vectors;
        for (int64_t i = 0; i < kLanes; ++i) {
          const Scalars factors =
              weights.load({batch, tap, inside(column_of(item % vectors), product.columns), kLanes},
                           inside(first + own, weights.units), i);
          for (int64_t j = 0; j < kLanes; ++j)
            right.set(own * kLanes + i, item % vectors * kLanes + j, or_zero(first + own, factors[j]));
        }
      }
      barrier();
      add_products(left, right, results.type, sums);
      barrier();
    });
  });

  for (int64_t i = 0; i < sums.size(); ++i)
    results.store(i / kAcross, i % kAcross, code.impure(spv::OpLoad, results.type, {sums[i]}));
  barrier();
  loop(me.local, height * vectors, subgroup_size, [&](Scalar item) {
    const Scalar row = row_of(item / vectors);
    const Scalar column = column_of(item % vectors);
    when((row < product.rows) & (column < product.columns), [&] {
      product.finish(batch, row, column, range(0, kLanes).map([&](int64_t j) {
        return results.get(item / vectors, item % vectors * kLanes + j);
      }),
                     true);
    });
  });
}

}  // namespace rushlight::vulkan
