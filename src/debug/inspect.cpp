#include "debug/inspect.h"

#include "backends/payload_files.h"
#include "base/paths.h"
#include "base/throw.h"
#include "driver/sources.h"
#include "format/identify.h"
#include "host/report.h"
#include "host/sizes.h"
#include "os/files.h"
#include "steps/external.h"

namespace rushlight::debug {
namespace {

constexpr const char* kNames = "names and source lines";
constexpr const char* kSamples = "samples for checks";

/// A piece of the file's weights, and the first step that reads it.
struct Constant {
  int64_t bytes;
  bool is_payload;
  StepName step;
  bool is_float32;
};

/// By offset.
void find_constants(const plan::Plan& plan, std::map<int64_t, Constant>& constants) {
  const host::Sizes sizes = host::Sizes::at_most(plan);
  for (uint32_t step = 0; step < plan.steps()->size(); ++step) {
    const plan::Kernel* kernel = plan.steps()->Get(step)->action_as_Kernel();
    if (kernel == nullptr) continue;
    for (uint32_t i = 0; i < kernel->inputs()->size(); ++i) {
      const int32_t view = kernel->inputs()->Get(i);
      if (view < 0 || format::buffer_of(plan, view).region() != plan::Region::Constant) continue;
      const plan::Buffer& buffer = format::buffer_of(plan, view);
      const int64_t bytes = std::clamp<int64_t>(sizes[buffer.bytes()].value_or(0), 0, int64_t{1} << 40);
      const bool is_payload =
          i == steps::Delegation::kPayload && kernel->name()->str() == steps::Delegation::kStep.name;
      constants.try_emplace(
          buffer.offset(), Constant{bytes,
                                    is_payload,
                                    {plan, step},
                                    static_cast<DType>(plan.views()->Get(view)->dtype()) == DType::kFloat32});
    }
  }
}

/// What stripping would save, leaving out the tables that hold the texts.
int64_t bytes_of_names(const plan::Plan& plan) {
  std::map<const void*, int64_t> texts;
  const auto add = [&](std::initializer_list<const flatbuffers::String*> some) {
    for (const flatbuffers::String* text : some) texts[text] = text->size() + sizeof(uint32_t);
  };
  for (const plan::Origin* each : *plan.origins())
    add({each->node(), each->op(), each->module_path(), each->module_type(), each->source()});
  for (const plan::Call* each : *plan.outline())
    add({each->results(), each->quantization(), each->weights()});
  for (const plan::Label* each : *plan.labels()) add({each->name()});
  int64_t sum = 0;
  for (const auto& [text, bytes] : texts) sum += bytes;
  return sum;
}

int64_t bytes_of_samples(const plan::Plan& plan) {
  int64_t sum = 0;
  for (const plan::Sample* sample : *plan.samples()) {
    for (const auto* arrays : {sample->inputs(), sample->outputs()}) {
      for (const plan::Array* array : *arrays) sum += array->content()->size();
    }
  }
  return sum;
}

Json add_largest(Report& report, const std::map<int64_t, Constant>& constants) {
  constexpr size_t kShown = 8;
  std::vector<Constant> sorted;
  sorted.reserve(constants.size());
  for (const auto& [offset, constant] : constants) sorted.push_back(constant);
  std::ranges::stable_sort(sorted, std::greater(), &Constant::bytes);
  const auto largest = std::span(sorted).first(std::min(sorted.size(), kShown));
  Table& table = report.add_table({"Largest weights", {"size", "kernel", "for"}, 1});
  for (const auto& [bytes, is_payload, step, is_float32] : largest)
    table.rows.push_back(
        {host::bytes_text(bytes), step.kernel, step.origin != nullptr ? describe(*step.origin) : ""});
  return Json::list(largest, [](const Constant& each) {
    return each.step.json().with({{"kernel", each.step.kernel}, {"bytes", each.bytes}});
  });
}

std::vector<Finding> judge_file(const Program& program, const std::map<int64_t, Constant>& constants,
                                const std::map<std::string, int64_t>& spending) {
  constexpr double kLeastShare = 0.1;
  std::vector<Finding> findings;
  for (const Signature& method : program.methods()) {
    if (method.partitions.size() > 1)
      findings.push_back(
          {fmt::format("{} partitions", method.partitions.size()),
           fmt::format("{} goes back and forth between the CPU and its delegates", method.name),
           "Each hand-over copies tensors. The summary says why each call stays on the CPU: change those "
           "calls, or keep a short partition on the CPU with `--keep-on-cpu`."});
  }
  int64_t floats = 0;
  for (const auto& [offset, constant] : constants) floats += constant.is_float32 ? constant.bytes : 0;
  const std::multimap<int64_t, std::pair<const char*, const char*>, std::greater<>> uses{
      {spending.contains("weights") ? floats : 0,
       {"weights in float32",
        "16 bits halve them, and 8 leave a quarter. `rushlight tune` shows what each format costs in "
        "accuracy."}},
      {spending.at(kNames),
       {kNames, "`--strip` leaves them out. Keep a file that has them, to read profiles against."}},
      {spending.at(kSamples), {kSamples, "Give `--check` fewer, or none in the file that you ship."}}};
  const auto whole = static_cast<double>(program.bytes().size());
  for (const auto& [bytes, use] : uses) {
    if (const auto part = static_cast<double>(bytes); part >= kLeastShare * whole)
      findings.push_back({percent(part, whole) + " of the file",
                          fmt::format("{} of {}", host::bytes_text(bytes), use.first), use.second});
  }
  return findings;
}

std::vector<Payload> payloads_of(const Program& program) {
  std::vector<Payload> payloads;
  for (const Signature& method : program.methods()) {
    for (const Partition& partition : method.partitions)
      payloads.push_back({method.name, partition.target, partition.payload});
  }
  return payloads;
}

std::string_view ending_for(std::string_view backend) {
  const auto* file = std::ranges::find(backends::kPayloadFiles, backend.substr(0, backend.find(':')),
                                       &backends::PayloadFile::family);
  return file != std::end(backends::kPayloadFiles) ? file->ending : ".bin";
}

/// As METHOD-NUMBER-BACKEND, with the ending of the back end's format.
void extract(const std::vector<Payload>& payloads, const std::filesystem::path& folder, Report& report) {
  if (folder.empty()) return;
  if (payloads.empty()) fail(ErrorKind::kInput, "the program has no partition to extract");
  const auto plain = [](std::string name) {
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    return name.substr(0, 100);
  };
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(folder, reported_by_the_write);
  std::map<std::string, int> counts;
  std::vector<std::string> written;
  for (const Payload& payload : payloads) {
    const std::string method = plain(payload.method);
    written.push_back(to_utf8(folder / fmt::format("{}-{}-{}{}", method, counts[method]++,
                                                   plain(payload.backend), ending_for(payload.backend))));
    os::write_bytes(to_path(written.back()), payload.bytes);
    report.summary += fmt::format("wrote {}\n", written.back());
  }
  report.json = std::move(report.json).with({{"extracted", Json::list(written)}});
}

/// A file that we cannot compile can still be looked into.
Report with_compiled(Report report, const std::filesystem::path& path,
                     const std::vector<std::filesystem::path>& data, const Options& options) {
  std::optional<Program> program;
  std::optional<std::string> failure;
  try {
    program = open_any(path, data);
  } catch (const Error& error) {
    if (!options.graph.empty() || !options.html.empty()) throw;
    failure = error.what();
  }
  report.summary += program ? "\ncompiled by Rushlight, it is a " + program->report()
                            : fmt::format("\nRushlight cannot compile it: {}\n", *failure);
  report.json = std::move(report.json)
                    .with({{"compiled", program ? host::json_of(*program) : Json()}, {"error", failure}});
  if (program) write_pictures(*program, options, {});
  return report;
}

}  // namespace

Report summarize(const Program& program) {
  const Program::Contents& contents = program.contents();
  std::map<int64_t, Constant> constants;
  std::map<std::string, int64_t> spending;
  for (size_t method = 0; method < program.methods().size(); ++method) {
    const plan::Plan& plan = contents.container.plan(method);
    find_constants(plan, constants);
    spending[kNames] += bytes_of_names(plan);
    spending[kSamples] += bytes_of_samples(plan);
    spending["the tokenizer"] += format::length_of(plan.language()) + format::length_of(plan.task());
  }
  if (contents.container.plan(0).weights_id() == 0) {
    for (const auto& [offset, constant] : constants)
      spending["payloads"] += constant.is_payload ? constant.bytes : 0;
    spending["weights"] = std::ssize(contents.container.weights()) - spending["payloads"];
  }
  Report report{"Summary", program.report()};
  report.json = host::json_of(program).with(
      {{"format", "rushlight"},
       {"bytes", add_spending(report, {spending.begin(), spending.end()}, "steps, tables and padding",
                              program.bytes().size())},
       {"largest_weights", add_largest(report, constants)}});
  int64_t arena = 0;
  for (size_t method = 0; method < program.methods().size(); ++method)
    arena = std::max<int64_t>(arena, contents.container.plan(method).arena_bytes());
  report.figures = {{"File", host::bytes_text(static_cast<int64_t>(program.bytes().size()))},
                    {"Arena", host::bytes_text(arena)}};
  report.set_findings(judge_file(program, constants, spending));
  return report;
}

Report inspect(const Program& program, const InspectOptions& options) {
  const Program::Contents& contents = program.contents();
  const os::Inputs inputs(contents.inputs);
  std::vector<Payload> payloads;
  Report report =
      contents.is_foreign() ? describe_executorchs(contents.foreign_file, {}, payloads) : summarize(program);
  extract(contents.is_foreign() ? payloads : payloads_of(program), options.extract, report);
  write_pictures(program, options, {});
  return report;
}

Report inspect(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data,
               const InspectOptions& options) {
  const os::Inputs inputs;
  const Bytes file = os::map_file(path);
  const bool is_exported = format::identify(file.text()).kind == format::FileKind::kPt2;
  if (driver::names_parts(path)) return inspect(open_any(path, data), options);
  if (!is_exported && !driver::is_executorchs(file))
    return inspect(host::open_program(file, to_utf8(path), data), options);
  std::vector<Payload> payloads;
  Report report = is_exported ? describe_exported(file) : describe_executorchs(file, data, payloads);
  extract(payloads, options.extract, report);
  return with_compiled(std::move(report), path, data, options);
}

}  // namespace rushlight::debug
