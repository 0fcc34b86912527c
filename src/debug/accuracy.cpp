#include "debug/compare.h"

namespace rushlight::debug {
namespace {

double accuracy(const std::vector<io::Arrays>& outputs, const std::vector<int64_t>& labels, int64_t k) {
  size_t rows = 0;
  double right = 0;
  for (const io::Arrays& sample : outputs) {
    if (sample.empty() || sample[0].tensor.rank == 0 || sample[0].tensor.dtype == DType::kComplex64)
      fail(ErrorKind::kInput, "labels need a first output whose last axis holds a score for each class");
    const int64_t classes = sample[0].tensor.shape().back();
    const std::vector<double> scores = compiler::numbers_of<double>(sample[0].tensor, DType::kFloat64);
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
      if (ahead < k && !std::isnan(own)) ++right;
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
  const std::vector<int64_t> classes = compiler::numbers_of<int64_t>(labels.tensor, DType::kInt64);
  const auto top = [&](int64_t k) {
    return Metric{fmt::format("top-{}", k),
                  [classes, k](const auto& outputs) { return accuracy(outputs, classes, k); }};
  };
  return {top(1), top(5)};
}

}  // namespace rushlight::debug
