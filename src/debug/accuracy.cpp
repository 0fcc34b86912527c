#include "base/dtype.h"
#include "base/throw.h"
#include "debug/compare.h"
#include "kernels/strided_span.h"

namespace rushlight::debug {
namespace {

template <class T>
std::vector<T> numbers_in(const Tensor& x, DType dtype) {
  std::vector<T> numbers(x.element_count());
  kernels::copy_span({x.data, x.dtype}, {numbers.data(), dtype}, std::ssize(numbers));
  return numbers;
}

double accuracy(const std::vector<io::Arrays>& outputs, const std::vector<int64_t>& labels, int64_t best) {
  size_t rows = 0;
  double right = 0;
  for (const io::Arrays& sample : outputs) {
    if (sample.empty() || sample[0].tensor.rank == 0 || sample[0].tensor.dtype == DType::kComplex64)
      fail(ErrorKind::kInput, "labels need a first output whose last axis holds a score for each class");
    const int64_t classes = sample[0].tensor.shape().back();
    const std::vector<double> scores = numbers_in<double>(sample[0].tensor, DType::kFloat64);
    for (auto row = scores.begin(); row != scores.end(); row += classes) {
      if (++rows > labels.size()) continue;
      const int64_t label = labels[rows - 1];
      if (label < 0 || label >= classes)
        fail(ErrorKind::kInput, "label {} is {}, but the model has {} classes", rows, label, classes);
      // Of equal scores the first wins, as in argmax. NaN never does.
      const double own = row[label];
      const int64_t ahead =
          std::count_if(row, row + label, [own](double other) { return !(other < own); }) +
          std::count_if(row + label, row + classes, [own](double other) { return other > own; });
      right += ahead < best && !std::isnan(own) ? 1 : 0;
    }
  }
  if (rows != labels.size())
    fail(ErrorKind::kInput, "there are {} labels, but the samples give {} rows of scores", labels.size(),
         rows);
  return right / static_cast<double>(rows);
}

}  // namespace

std::vector<Metric> accuracies(const io::Array& labels) {
  if (category_of(labels.tensor.dtype) != Category::kInteger)
    fail(ErrorKind::kInput, "the labels are {}, but must be the numbers of classes, as integers",
         name_of(labels.tensor.dtype));
  const std::vector<int64_t> classes = numbers_in<int64_t>(labels.tensor, DType::kInt64);
  const auto top = [&](int64_t best) {
    return Metric{fmt::format("top-{}", best),
                  [classes, best](const auto& outputs) { return accuracy(outputs, classes, best); }};
  };
  return {top(1), top(5)};
}

}  // namespace rushlight::debug
