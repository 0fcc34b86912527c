#include "compiler/quantize/parts.h"

namespace rushlight::compiler {
namespace {

using ir::Ints;
using ir::List;

/// A ratio of powers: a range is very different if it is a sixteenth of another.
constexpr double kVeryDifferent = 256;
/// A channel this far under the largest is dead, and float32 could not add the two.
constexpr double kDead = 1e-14;
/// An offset that all of a part's numbers have counts for at most this many times their variance.
constexpr double kMostOffset = 50;
constexpr double kLeastShare = 1e-6;
/// With less variance than this share of its power, a part is a constant.
constexpr double kConstant = 1e-10;
constexpr double kFewestForVariance = 8;
/// A sample counts as at least this share of the usual power, so that silence need not be exact.
constexpr double kQuietest = 0.01;
/// Stands for any larger error, since an infinite one means an overflow.
constexpr double kRuined = 1e6;

double ratio(double noise, double signal) {
  if (noise == 0) return 0;
  return std::isfinite(noise) ? std::min(noise / signal, kRuined) : HUGE_VAL;
}

/// Numbers that a mask has pushed far under all the others would hide any error in those, so they become NaN,
/// which is not judged.
void drop_masked(std::vector<float>& numbers) {
  constexpr float kMasked = -1000;
  constexpr float kGap = 16;
  float least = 0;
  for (const float x : numbers) least = std::isfinite(x) ? std::min(least, x) : least;
  const auto is_masked = [&](float x) { return x < least / 2; };
  const auto is_clear = [&](float x) { return is_masked(x) || !(std::abs(x) > -least / kGap); };
  if (least < kMasked && std::ranges::all_of(numbers, is_clear) && !std::ranges::all_of(numbers, is_masked))
    std::ranges::replace_if(numbers, is_masked, NAN);
}

}  // namespace

/// Some class logits are near zero by chance, but they vary as much as the others do, and no gap sets them
/// apart. And a channel that is mostly zero is a rare feature, and has no range of its own.
List<Ints> Parts::split_by_range(Ints channels, const List<Sums>& sums) {
  std::ranges::stable_sort(channels, std::greater(), [&](int64_t each) { return sums[each].mean_power(); });
  // With this many numbers, chance sets a channel apart in under one model in a hundred.
  const double fewest = 1 + std::log(100.0 * static_cast<double>(channels.size())) / std::log(16);
  const double dead = kDead * sums[channels[0]].mean_power();
  List<Ints> parts;
  while (!channels.empty()) {
    double power = 0;
    double variance = 0;
    Ints& part = parts.emplace_back();
    Ints apart;
    bool is_past_gap = false;
    for (int64_t i = 0; i < channels.size(); ++i) {
      const Sums& its = sums[channels[i]];
      const double raised = kVeryDifferent * static_cast<double>(part.size());
      is_past_gap |= i > 0 && kVeryDifferent * its.mean_power() < sums[channels[i - 1]].mean_power();
      const bool has_range = its.count >= fewest && its.nonzero >= its.count / 2 && its.mean_power() > dead;
      if (has_range && raised * its.mean_power() < power &&
          (is_past_gap || raised * its.variance() < variance)) {
        apart.push_back(channels[i]);
        continue;
      }
      part.push_back(channels[i]);
      power += its.mean_power();
      variance += its.variance();
    }
    channels = std::move(apart);
  }
  return parts;
}

Parts::Parts(const std::string& name, const List<Producer>& producers, List<Sample> samples)
    : samples_(std::move(samples)) {
  const auto sums_by_place = [](const Sample& sample, List<Sums>& sums) {
    for (size_t i = 0; i < sample.numbers.size(); ++i) {
      const double x = sample.numbers[i];
      if (std::isfinite(x)) sums[sample.places[i]].add({1, x != 0 ? 1.0 : 0.0, x, x * x});
    }
  };
  List<Sums> sums(producers[-1].first_channel + producers[-1].channels);
  for (Sample& sample : samples_) {
    drop_masked(sample.numbers);
    sums_by_place(sample, sums);
  }

  List<int32_t> part_of(sums.size());
  List<Producer> used;
  std::ranges::copy_if(producers, std::back_inserter(used), [&](const Producer& each) {
    const auto first = sums.begin() + each.first_channel;
    return std::any_of(first, first + each.channels, [](const Sums& its) { return its.count > 0; });
  });
  for (const Producer& producer : used) {
    const List<Ints> ranges =
        split_by_range(ir::range(producer.first_channel, producer.first_channel + producer.channels), sums);
    for (const Ints& channels : ranges) {
      Part part{used.size() > 1 ? fmt::format("what '{}' gives to {}", producer.name, name) : name};
      if (&channels != &ranges[0]) part.name = "the small channels of " + part.name;
      for (const int64_t channel : channels) {
        part_of[channel] = static_cast<int32_t>(parts_.size());
        part.whole.add(sums[channel]);
      }
      if (!producer.has_natural_scale && part.whole.count >= kFewestForVariance &&
          part.whole.variance() > kConstant * part.whole.mean_power())
        part.share =
            std::clamp(kMostOffset * part.whole.variance() / part.whole.mean_power(), kLeastShare, 1.0);
      part.has_natural_scale = producer.has_natural_scale;
      parts_.push_back(std::move(part));
    }
  }

  for (Sample& sample : samples_) {
    for (int32_t& place : sample.places) place = part_of[place];
    List<Sums> own(parts_.size());
    sums_by_place(sample, own);
    for (int64_t part = 0; part < own.size(); ++part) parts_[part].by_sample.push_back(own[part]);
  }
  for (Part& part : parts_) {
    List<double> powers = part.by_sample.map([](const Sums& own) { return own.mean_power(); });
    std::ranges::sort(powers);
    const double mean = part.whole.mean_power();
    part.usual =
        part.has_natural_scale ? mean : std::clamp(powers[powers.size() / 2], kQuietest * mean, mean);
  }
}

List<double> Parts::noise_of(int64_t sample, std::span<const float> numbers) const {
  const Sample& wanted = samples_[sample];
  // Where the size depends on the data, it may have come out differently.
  if (numbers.size() != wanted.numbers.size())
    return parts_.map([&](const Part& part) { return part.by_sample[sample].power; });
  List<double> noise(parts_.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    const double error = static_cast<double>(numbers[i]) - wanted.numbers[i];
    if (std::isfinite(wanted.numbers[i])) noise[wanted.places[i]] += error * error;
  }
  return noise;
}

Verdict Parts::judge(const std::map<int64_t, List<double>>& noise, double slack) const {
  Verdict worst;
  for (int64_t index = 0; index < parts_.size(); ++index) {
    const Part& part = parts_[index];
    double error = 0;
    double all_noise = 0;
    double all_count = 0;
    for (const auto& [sample, by_part] : noise) {
      const Sums& own = part.by_sample[sample];
      // A few numbers may be small by chance.
      const double least =
          part.usual * std::max(kQuietest * own.count, std::min(own.count, kFewestForVariance));
      error = std::max(error, ratio(by_part[index], part.share * std::max(own.power, least)) / slack);
      all_noise += by_part[index];
      all_count += own.count;
    }
    error = std::max(error, ratio(all_noise, part.share * part.whole.mean_power() * all_count));
    if (error >= worst.error) worst = {error, part.name};
  }
  return worst;
}

}  // namespace rushlight::compiler
