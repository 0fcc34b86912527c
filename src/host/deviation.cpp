#include "host/deviation.h"

#include "kernels/strided_span.h"

namespace rushlight::host {
namespace {

/// A complex number counts as two.
std::pair<kernels::StridedSpan, int64_t> numbers_of(const Tensor& x) {
  const bool is_complex = x.dtype == DType::kComplex64;
  return {{x.data, is_complex ? DType::kFloat32 : x.dtype}, x.element_count() * (is_complex ? 2 : 1)};
}

}  // namespace

void Deviation::add(const Tensor& got, const Tensor& wanted) {
  constexpr int64_t kChunk = 1024;
  const auto [ours, count] = numbers_of(got);
  const auto [theirs, wanted_count] = numbers_of(wanted);
  if (count != wanted_count) noise_ = largest_ = HUGE_VAL;
  count_ += static_cast<double>(std::max(count, wanted_count));
  std::array<double, kChunk> a;
  std::array<double, kChunk> b;
  if (count == wanted_count) {
    for (int64_t start = 0; start < count; start += kChunk) {
      const int64_t length = std::min(kChunk, count - start);
      kernels::copy_span(ours.at(start), {a.data(), DType::kFloat64}, length);
      kernels::copy_span(theirs.at(start), {b.data(), DType::kFloat64}, length);
      for (int64_t i = 0; i < length; ++i) {
        const double error = std::abs(a[i] - b[i]);
        equal_ += error == 0 ? 1 : 0;
        if (std::isfinite(error)) {
          wanted_power_ += b[i] * b[i];
          got_power_ += a[i] * a[i];
          product_ += a[i] * b[i];
          noise_ += error * error;
          largest_ = std::max(largest_, error);
          largest_wanted_ = std::max(largest_wanted_, std::abs(b[i]));
        } else if (a[i] != b[i] && !(std::isnan(a[i]) && std::isnan(b[i]))) {
          noise_ = largest_ = HUGE_VAL;
        }
      }
    }
  }
}

double Deviation::decibels() const {
  return noise_ == 0 ? HUGE_VAL : std::isinf(noise_) ? -HUGE_VAL : 10 * std::log10(wanted_power_ / noise_);
}

double Deviation::cosine() const {
  const double lengths = std::sqrt(wanted_power_) * std::sqrt(got_power_);
  return noise_ == 0 ? 1 : std::isinf(noise_) || lengths == 0 ? 0 : product_ / lengths;
}

std::string decibels_text(double decibels) {
  return std::isnan(decibels) ? "-" : decibels == HUGE_VAL ? "exact" : fmt::format("{:.1f}", decibels);
}

std::string decibels_phrase(double decibels) {
  return decibels_text(decibels) + (std::isinf(decibels) && decibels > 0 ? "" : " dB");
}

Json decibels_json(double decibels) { return std::isinf(decibels) ? std::copysign(999, decibels) : decibels; }

}  // namespace rushlight::host
