#include "debug/compare.h"

#include <set>

#include "base/arithmetic.h"
#include "base/throw.h"
#include "debug/profile.h"
#include "debug/value_keeper.h"
#include "host/copies.h"
#include "host/deviation.h"
#include "host/report.h"
#include "io/archives/npz.h"
#include "rushlight/compiler.h"

namespace rushlight::debug {
namespace {

/// Copying every value is slow, and a few samples say as much as many.
constexpr size_t kSamplesWithLayers = 16;

/// The error that comes into a call from those before it.
struct Flow {
  /// The lowest signal-to-noise ratio among the nearest values before it that were seen.
  double decibels = std::numeric_limits<double>::infinity();
  /// The calls with weights since those values, whose own results were not seen.
  std::vector<std::string> covers;
  /// The last of those that is not folded into the one before it.
  std::string main_call;
};

struct Layer {
  std::string name;
  const plan::Origin* origin;
  host::Deviation deviation;
  Flow given;
  /// The reference's largest value, as a multiple of the largest that our integers stand for; or 0.
  double reach = 0;

  double decibels() const { return deviation.decibels(); }
  /// Rounding to 8 bits leaves about 40 dB, so losing what is above that is no news.
  double drop() const { return std::min(given.decibels, 40.0) - decibels(); }

  std::string text() const {
    return fmt::format("{}{}, from {} to {}{}", name,
                       describe(*origin).substr(printable(origin->node()->str()).size()),
                       host::decibels_phrase(given.decibels), host::decibels_phrase(decibels()),
                       given.covers.empty() ? "" : "; it also covers " + join(given.covers));
  }
};

std::string advice_for(const Layer& layer) {
  constexpr double kClipped = 1.5;
  if (layer.reach > kClipped)
    return fmt::format(
        "Its values reach {:.1f} times the range that it was calibrated for. Calibrate on inputs like these.",
        layer.reach);
  // What is seen is often only the activation after a layer.
  const std::string module =
      layer.given.main_call.empty() ? layer.origin->module_path()->str() : layer.given.main_call;
  return fmt::format("Keep it wider with `--override {} float`.",
                     shell_word(module.empty() ? layer.origin->node()->str() : module));
}

/// The layers that lose most, if that shows in an output.
std::vector<Finding> judge_errors(std::vector<Layer> layers, double worst_output) {
  constexpr double kGoodOutput = 30;
  constexpr double kLeastDrop = 3;
  if (worst_output >= kGoodOutput) return {};
  std::erase_if(layers, [](const Layer& layer) { return !(layer.drop() >= kLeastDrop); });
  std::ranges::stable_sort(layers, std::greater(), &Layer::drop);
  std::vector<Finding> findings;
  for (const Layer& layer : std::span(layers).first(std::min(layers.size(), kMostFindings))) {
    findings.push_back(
        {std::isfinite(layer.drop()) ? fmt::format("{:.0f} dB of accuracy", layer.drop()) : "all accuracy",
         layer.text(), advice_for(layer)});
  }
  if (findings.empty())
    findings.push_back(
        {host::decibels_phrase(worst_output) + " in an output",
         "no layer that can be seen loses much by itself",
         "Ask for more accuracy with `--least-cosine 0.999`, or see more layers with `--intermediates`."});
  return findings;
}

Chart chart_errors(const std::vector<Layer>& layers, double least_db) {
  constexpr double kHighest = 60;
  Chart chart{"Error by layer",
              fmt::format("The signal-to-noise ratio after each layer, up to {} dB. Higher is better, and "
                          "under the line a layer has diverged.",
                          kHighest),
              {},
              "dB",
              least_db};
  for (const Layer& layer : layers) {
    const std::string module = layer.origin->module_path()->str();
    chart.items.push_back({module.empty() ? layer.name : module,
                           layer.decibels() > 0 ? std::min(layer.decibels(), kHighest) : 0,
                           host::decibels_phrase(layer.decibels())});
  }
  return chart;
}

/// The largest magnitude that its integers stand for.
double range_of(const plan::Label& label) {
  const auto type = static_cast<DType>(label.view()->dtype());
  const auto zero = static_cast<double>(label.zero_point());
  return label.scale() *
         std::max(static_cast<double>(greatest_of(type)) - zero, zero - static_cast<double>(least_of(type)));
}

/// One of the two programs, as it runs.
struct Side {
  Side(const Program& program, std::string_view name, const Options& options)
      : index(host::find_method(program, name)),
        plan(program.contents().container.plan(index)),
        model(program, {.threads = options.threads,
                        .delegates = builtin_delegates(),
                        .tracer = &keeper,
                        .seed = 0,
                        .gpu = options.gpu}),
        method(model.method(program.methods()[index].name)) {
    for (const plan::Label* label : *plan.labels()) {
      labels.emplace(label->name()->str(), plan.origins()->Get(label->origin()));
      if (label->scale() != 0) ranges.emplace(label->name()->str(), range_of(*label));
    }
  }

  const plan::Origin& origin_of(const plan::Call& call) const { return *plan.origins()->Get(call.origin()); }

  size_t index;
  const plan::Plan& plan;
  ValueKeeper keeper;
  Model model;
  Method& method;
  std::map<std::string, const plan::Origin*> labels;
  std::map<std::string, double> ranges;
  std::vector<io::Arrays> outputs;
};

bool is_batch_norm(const plan::Origin& origin) {
  return origin.op()->str().find("batch_norm") != std::string::npos;
}

/// For each of our labels, the reference's. PyTorch folds a batch norm before it quantizes, and the layer
/// before it then gives the batch norm's result under its own name.
std::map<std::string, std::string> pair_labels(const Side& ours, const Side& theirs) {
  std::map<std::string, std::string> pairs;
  std::set<std::string> known;
  for (const auto& [name, origin] : ours.labels) {
    known.insert(name);
    if (theirs.labels.contains(name) && theirs.labels.at(name)->op()->str() == origin->op()->str())
      pairs[name] = name;
  }
  for (const plan::Call* call : *ours.plan.outline()) known.insert(ours.origin_of(*call).node()->str());
  const uint32_t input_count = theirs.plan.inputs()->size();
  for (const plan::Call* call : *theirs.plan.outline()) {
    const plan::Origin& origin = theirs.origin_of(*call);
    if (!is_batch_norm(origin) || known.contains(origin.node()->str()) || call->inputs()->size() != 1 ||
        call->inputs()->Get(0) < input_count)
      continue;
    const plan::Call& before = *theirs.plan.outline()->Get(call->inputs()->Get(0) - input_count);
    if (const auto pair = pairs.find(theirs.origin_of(before).node()->str()); pair != pairs.end())
      pair->second = origin.node()->str();
  }
  return pairs;
}

class Comparison {
 public:
  Comparison(const Program& program, const Program& reference, const CompareOptions& options)
      : options_(options),
        ours_(program, options.method, options),
        theirs_(reference, reference.methods().size() > 1 ? options.method : "", options),
        pairs_(pair_labels(ours_, theirs_)),
        outputs_(ours_.plan.outputs()->size()) {
    const auto counts = [](const Side& side) {
      return fmt::format("{} inputs and {} outputs", side.plan.inputs()->size(), side.plan.outputs()->size());
    };
    if (counts(ours_) != counts(theirs_))
      fail(ErrorKind::kInput, "the program has {}, but the reference has {}", counts(ours_), counts(theirs_));
  }

  const Signature& signature() const { return theirs_.method.signature(); }

  io::Arrays run(const io::Arrays& inputs) {
    ours_.keeper.is_listening = theirs_.keeper.is_listening = samples_ < kSamplesWithLayers;
    const io::Arrays our_inputs = io::in_order_of(ours_.method.signature().inputs, inputs);
    io::Arrays got = host::run_on_copies(ours_.method, our_inputs);
    const io::Arrays wanted = run_reference(inputs);
    for (size_t i = 0; i < got.size(); ++i) {
      if (!std::ranges::equal(got[i].tensor.shape(), wanted[i].tensor.shape()))
        mismatch_ = fmt::format("{} has the shape [{}], but the reference's has [{}]\n", got[i].name,
                                join(got[i].tensor.shape()), join(wanted[i].tensor.shape()));
      outputs_[i].add(got[i].tensor, wanted[i].tensor);
    }
    if (!options_.metrics.empty()) {
      ours_.outputs.push_back(got);
      theirs_.outputs.push_back(wanted);
    }
    const io::Arrays our_values = ours_.keeper.take();
    const io::Arrays their_values = theirs_.keeper.take();
    add_layers(our_values, their_values);
    if (samples_++ == 0) keep_first(our_inputs, our_values, their_values);
    return got;
  }

  /// In the form that the program takes.
  io::Arrays first_inputs() const { return host::as_inputs_of(ours_.method.signature(), first_inputs_); }

  Report report() {
    Report report{"Errors"};
    order_layers();
    report.json = Json::object({{"samples", samples_},
                                {"outputs", add_outputs(report)},
                                {"metrics", add_metrics(report)},
                                {"layers", add_layer_table(report)}});
    add_verdict(report);
    report.summary.insert(0, mismatch_);
    double worst = HUGE_VAL;
    for (const host::Deviation& output : outputs_) worst = std::min(worst, output.decibels());
    report.figures = {{"Worst output", host::decibels_phrase(worst)}};
    report.charts = {chart_errors(layers_, options_.least_db)};
    report.set_findings(judge_errors(layers_, worst));
    if (!options_.values.empty()) io::write_arrays(options_.values, first_values_);
    return report;
  }

 private:
  io::Arrays run_reference(const io::Arrays& inputs) try {
    return host::run_on_copies(theirs_.method, inputs);
  } catch (const Error& error) {
    fail(error.kind(), "the program takes it, but the reference, which may need dynamic_shapes, does not: {}",
         error.what());
  }

  void add_layers(const io::Arrays& ours, const io::Arrays& theirs) {
    std::map<std::string_view, const Tensor*> wanted;
    for (const io::Array& value : theirs) wanted[value.name] = &value.tensor;
    for (const io::Array& value : ours) {
      const std::string name = value.name.substr(0, value.name.rfind('#'));
      const auto pair = pairs_.find(name);
      if (pair == pairs_.end()) continue;
      const auto other = wanted.find(pair->second + value.name.substr(name.size()));
      if (other == wanted.end()) continue;
      const auto [place, is_new] = places_.try_emplace(name, layers_.size());
      if (is_new) layers_.push_back({name, ours_.labels.at(name)});
      Layer& layer = layers_[place->second];
      layer.deviation.add(value.tensor, *other->second);
      if (ours_.ranges.contains(name)) layer.reach = layer.deviation.largest_wanted() / ours_.ranges.at(name);
    }
  }

  void keep_first(const io::Arrays& inputs, const io::Arrays& ours, const io::Arrays& theirs) {
    first_inputs_ = inputs;
    if (options_.values.empty()) return;
    first_values_ = ours;
    for (const io::Array& value : theirs) first_values_.emplace_back(value).name.insert(0, "reference/");
  }

  /// Puts them in the model's order, which a partition's outputs are not, and finds what each was given.
  void order_layers() {
    constexpr size_t kMostCovered = 4;
    std::multimap<const plan::Origin*, Layer> unplaced;
    for (Layer& layer : std::exchange(layers_, {})) {
      const plan::Origin* origin = theirs_.labels.at(pairs_.at(layer.name));
      unplaced.emplace(origin, std::move(layer));
    }
    // The reference has the calls that ours may have folded away.
    std::vector<Flow> flows;
    for (const plan::Port* port : *theirs_.plan.inputs()) {
      const auto label = theirs_.labels.find(port->name()->str());
      place(unplaced, label != theirs_.labels.end() ? label->second : nullptr, flows.emplace_back());
    }
    for (const plan::Call* call : *theirs_.plan.outline()) {
      // The first call in a loop has no known inputs.
      Flow flow = call->inputs()->size() == 0 && !flows.empty() ? flows.back() : Flow();
      for (const uint32_t input : *call->inputs()) {
        flow.decibels = std::min(flow.decibels, flows[input].decibels);
        if (!flows[input].main_call.empty()) flow.main_call = flows[input].main_call;
        for (const std::string& name : flows[input].covers) {
          if (std::ranges::count(flow.covers, name) == 0) flow.covers.push_back(name);
        }
      }
      const plan::Origin& origin = theirs_.origin_of(*call);
      if (!place(unplaced, &origin, flow) && call->weights()->size() > 0 &&
          flow.covers.size() < kMostCovered) {
        flow.covers.push_back(
            (origin.module_path()->size() > 0 ? origin.module_path() : origin.node())->str());
        if (!is_batch_norm(origin)) flow.main_call = flow.covers.back();
      }
      flows.push_back(std::move(flow));
    }
    for (auto& [origin, layer] : unplaced) layers_.push_back(std::move(layer));
  }

  /// Appends the layers of this origin, which `flow` then comes from. Returns whether there is one.
  bool place(std::multimap<const plan::Origin*, Layer>& unplaced, const plan::Origin* origin, Flow& flow) {
    if (!unplaced.contains(origin)) return false;
    const Flow given = std::exchange(flow, {});
    while (unplaced.contains(origin)) {
      Layer& layer = layers_.emplace_back(std::move(unplaced.extract(unplaced.lower_bound(origin)).mapped()));
      layer.given = given;
      flow.decibels = std::min(flow.decibels, layer.decibels());
    }
    return true;
  }

  static Json json_of(Json fields, const host::Deviation& deviation) {
    return std::move(fields).with({{"snr_db", host::decibels_json(deviation.decibels())},
                                   {"cosine", deviation.cosine()},
                                   {"largest_error", deviation.largest()}});
  }

  static std::vector<std::string> cells(const host::Deviation& deviation,
                                        std::initializer_list<std::string> more) {
    std::vector<std::string> all{host::decibels_text(deviation.decibels()),
                                 fmt::format("{:.5f}", deviation.cosine()),
                                 fmt::format("{:.3g}", deviation.largest())};
    all.insert(all.end(), more);
    return all;
  }

  Json add_outputs(Report& report) const {
    Table& table = report.add_table(
        {fmt::format("Outputs (samples: {})", samples_), {"dB", "cosine", "largest error", "output"}, 3});
    std::vector<Json> all;
    for (const Port& port : signature().outputs) {
      table.rows.push_back(cells(outputs_[all.size()], {port.name}));
      all.push_back(json_of(Json::object({{"name", port.name}}), outputs_[all.size()]));
    }
    return Json::list(all);
  }

  Json add_metrics(Report& report) const {
    Table& table = report.add_table({"Metrics", {"program", "reference", "metric"}, 2});
    std::vector<std::pair<std::string, Json>> all;
    for (const Metric& metric : options_.metrics) {
      const double ours = metric.measure(ours_.outputs);
      const double theirs = metric.measure(theirs_.outputs);
      table.rows.push_back({fmt::format("{:.4f}", ours), fmt::format("{:.4f}", theirs), metric.name});
      all.emplace_back(metric.name, Json::object({{"program", ours}, {"reference", theirs}}));
    }
    return Json::map(all);
  }

  Json add_layer_table(Report& report) const {
    Table& table = report.add_table(
        {fmt::format("Layers (samples: {})", std::min(samples_, kSamplesWithLayers)),
         {"dB", "cosine", "largest error", "inputs' dB", "node", "operator", "module", "also covers"},
         4});
    table.most_rows = 500;
    for (const Layer& layer : layers_) {
      table.rows.push_back(cells(
          layer.deviation, {host::decibels_text(layer.given.decibels), layer.name, layer.origin->op()->str(),
                            layer.origin->module_path()->str(), join(layer.given.covers)}));
      report.decibels[layer.name] = layer.decibels();
    }
    return Json::list(layers_, json_of_layer);
  }

  static Json json_of_layer(const Layer& layer) {
    return json_of(host::json_of(*layer.origin)
                       .with({{"name", layer.name},
                              {"covers", Json::list(layer.given.covers)},
                              {"inputs_snr_db", host::decibels_json(layer.given.decibels)}}),
                   layer.deviation);
  }

  void add_verdict(Report& report) const {
    const auto first = std::ranges::find_if(
        layers_, [this](const Layer& layer) { return layer.decibels() < options_.least_db; });
    auto steepest = std::ranges::max_element(layers_, {}, &Layer::drop);
    if (steepest != layers_.end() && !(steepest->drop() > 0)) steepest = layers_.end();
    if (first != layers_.end()) {
      report.diverging = first->origin->node()->str();
      report.summary = fmt::format("first below {:g} dB: {}\n", options_.least_db, first->text());
    } else if (layers_.empty()) {
      report.summary = "the two have no layer of the same name, so only the outputs are compared\n";
    } else {
      report.summary = fmt::format("no layer is below {:g} dB\n", options_.least_db);
    }
    if (steepest != layers_.end()) report.summary += fmt::format("steepest drop: {}\n", steepest->text());
    int64_t hidden = 0;
    for (const Partition& partition : ours_.method.signature().partitions)
      hidden += std::ranges::count_if(partition.nodes, [this](const std::string& node) {
        return theirs_.labels.contains(node) && !ours_.labels.contains(node);
      });
    if (hidden > 0)
      report.summary += fmt::format(
          "{} calls inside partitions were not seen; compiling with intermediates shows those that have a "
          "result of their own\n",
          hidden);
    const auto json_at = [this](auto layer) {
      return layer != layers_.end() ? json_of_layer(*layer) : Json();
    };
    report.json = std::move(report.json)
                      .with({{"first_diverging", json_at(first)}, {"steepest_drop", json_at(steepest)}});
  }

  const CompareOptions& options_;
  Side ours_;
  Side theirs_;
  std::map<std::string, std::string> pairs_;
  size_t samples_ = 0;
  std::string mismatch_;
  std::vector<host::Deviation> outputs_;
  std::vector<Layer> layers_;
  std::map<std::string, size_t> places_;
  io::Arrays first_inputs_;
  io::Arrays first_values_;
};

}  // namespace

Report compare(const Program& program, const Program& reference, const compiler::Sampler& samples,
               const CompareOptions& options) {
  Comparison comparison(program, reference, options);
  compiler::take_samples(samples, comparison.signature(), "comparison",
                         [&](const io::Arrays& inputs) { return comparison.run(inputs); });
  Report report = comparison.report();
  std::optional<Report> times;
  std::vector<const Report*> shown{&report};
  if (!options.html.empty())
    shown.push_back(
        &times.emplace(profile(program, comparison.first_inputs(),
                               {{"", options.method, options.threads, options.gpu, options.seconds}})));
  write_pictures(program, options, shown);
  return report;
}

}  // namespace rushlight::debug
