#include "import/aten/common.h"

namespace rushlight::import::aten {

void define_assertions(Table& t) {
  t.exact("_assert_scalar|_assert_async(self, assert_msg='An assertion failed')",
          [](const Argument& condition, std::string_view message) {
            const Number truth = condition.tensor ? Number::of_tensor(to_bool(condition.tensor))
                                                  : condition.number.value_or(Number());
            require(truth.integer(), std::string(message));
          });
  t.exact(
      "sym_constrain_range|sym_constrain_range_for_size(size, min=None, max=None)",
      [](const Size& size, const std::optional<Size>& low, const std::optional<Size>& high) {
        if (low)
          require(less_equal(*low, size), fmt::format("{} must be at least {}", size.text(), low->text()));
        if (high)
          require(less_equal(size, *high), fmt::format("{} must be at most {}", size.text(), high->text()));
      });
  t.exact("_is_all_true(self)", [](Value x) { return equal(sum(to_index(logical_not(x)), all_axes(x)), 0); });
  t.exact("_is_any_true(self)", [](Value x) { return sum(to_index(x), all_axes(x)) > 0; });
  // Each tensor has been checked against its record already.
  t.exact("_assert_tensor_metadata(a; size, stride)", [](Value) {});
}

}  // namespace rushlight::import::aten
