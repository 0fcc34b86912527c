#include "host/program.h"

#include "base/letter_case.h"
#include "base/nearest.h"
#include "base/paths.h"
#include "base/size_op.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/identify.h"
#include "host/checksum.h"
#include "host/data_file.h"
#include "host/partitions.h"
#include "os/files.h"
#include "os/heap.h"
#include "os/mapping.h"

namespace rushlight {
namespace {

std::vector<Port> read_ports(const plan::Plan& plan,
                             const flatbuffers::Vector<flatbuffers::Offset<plan::Port>>& entries) {
  std::vector<Port> ports;
  for (const plan::Port* entry : entries) {
    const plan::View& view = *plan.views()->Get(entry->view());
    const std::vector<int64_t> shape = host::shape_of(plan, view);
    ports.push_back({entry->name()->str(), DType{view.dtype()}, shape, entry->shape_text()->str(),
                     entry->mutated(), entry->scale(), entry->zero_point()});
  }
  return ports;
}

std::shared_ptr<const Program::Contents> open(const Bytes& bytes, std::string_view name,
                                              const std::vector<host::DataSource>& data) {
  const format::Identity identity = format::identify(bytes.text());
  if (identity.kind != format::FileKind::kPte)
    malformed("cannot load {}: it is no .pte file; it is {}", name, identity.description);
  auto contents = std::make_shared<Program::Contents>();
  contents->bytes = os::aligned(bytes);
  format::Container& container = contents->container;
  if (const Status status = container.open(contents->bytes.span); !status.ok())
    fail(status.kind(), "cannot load {}: {}", name, status.message());
  const plan::Plan& first = container.plan(0);
  const os::Inputs data_files;
  const Bytes& weights = contents->weights = first.weights_id() != 0
                                                 ? host::find_weights(first.weights_id(), data)
                                                 : Bytes{container.weights(), contents->bytes.owner};
  const Status status = format::verify_weights(first, weights.span, host::checksum_of);
  os::throw_if_changed(bytes);
  contents->inputs = data_files.unchanged();
  if (!status.ok()) {
    fail(status.kind(), "cannot load {}{}: {}", name,
         contents->inputs.empty() ? "" : " with " + to_utf8(contents->inputs.back().path), status.message());
  }
  if (os::Mapping* mapping = os::Mapping::of(weights); mapping != nullptr && first.weights_checksum() != 0)
    mapping->confirm_with(
        [span = weights.span, sum = first.weights_checksum()] { return host::checksum_of(span) == sum; });
  for (size_t method = 0; method < container.method_count(); ++method) {
    const plan::Plan& plan = container.plan(method);
    contents->methods.push_back({std::string(container.method_name(method)), read_ports(plan, *plan.inputs()),
                                 read_ports(plan, *plan.outputs()), plan.structure()->str(),
                                 host::read_partitions(*contents, plan)});
  }
  return contents;
}

}  // namespace

Program::Program(const std::filesystem::path& path, const std::vector<std::filesystem::path>& data)
    : Program(host::open_program(os::map_file(path), to_utf8(path), data)) {}
// NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is released.
Program::Program(Bytes bytes, const std::vector<std::filesystem::path>& data)
    : Program(host::open_program(bytes, "the program", data)) {}

Program Program::from_descriptor(int descriptor, int64_t offset, int64_t size,
                                 const std::vector<std::filesystem::path>& data) {
  return Program(os::map_part(descriptor, offset, size), data);
}

const Bytes& Program::bytes() const {
  os::throw_if_changed(contents_->bytes);
  return contents_->is_foreign() ? contents_->foreign_file : contents_->bytes;
}

const std::vector<Signature>& Program::methods() const { return contents_->methods; }

void Program::save(const std::filesystem::path& path, const std::filesystem::path& data) const {
  const os::Inputs inputs(contents_->inputs);
  if (!data.empty()) return host::save_apart(*this, path, data);
  if (host::is_bare(path)) return host::save_bare_graph(*this, path);
  os::write_bytes(path, bytes());
}

void Program::save_statistics(const std::filesystem::path& path) const {
  if (contents_->findings.statistics.empty())
    fail(ErrorKind::kInput,
         "this program has no statistics; they come with compiling a model that Rushlight quantizes");
  if (ending_of(path) != ".json")
    fail(ErrorKind::kInput, "statistics are known by the ending .json, and {} lacks it", to_utf8(path));
  const os::Inputs inputs(contents_->inputs);
  os::write_file(path, contents_->findings.statistics);
}

std::vector<int64_t> host::shape_of(const plan::Plan& plan, const plan::View& view) {
  std::vector<int64_t> shape;
  for (uint32_t index : *view.sizes()) {
    const plan::Size& size = *plan.sizes()->Get(index);
    shape.push_back(SizeOp{size.op()} == SizeOp::kConstant ? size.a() : -1);
  }
  return shape;
}

Program host::open_program(const Bytes& bytes, std::string_view name,
                           const std::vector<std::filesystem::path>& data) {
  std::vector<DataSource> sources;
  sources.reserve(data.size());
  for (const std::filesystem::path& path : data) sources.push_back({path});
  return open_program(bytes, name, sources);
}

Program host::open_program(const Bytes& bytes, std::string_view name, const std::vector<DataSource>& data) {
  return Program(open(bytes, name, data));
}

Bytes host::DataSource::open() const { return bytes ? *bytes : os::map_file(path); }

size_t host::find_method(const Program& program, std::string_view name) {
  const std::vector<Signature>& methods = program.methods();
  if (name.empty() && methods.size() == 1) return 0;
  const std::string_view wanted = name.empty() ? "forward" : name;
  const auto found = std::ranges::find(methods, wanted, &Signature::name);
  if (found == methods.end()) {
    fail(ErrorKind::kInput, "there is no method '{}'; choose from {}{}", wanted,
         join(methods, ", ", [](const Signature& method) { return "'" + method.name + "'"; }),
         did_you_mean(wanted, names_in(methods, &Signature::name)));
  }
  return found - methods.begin();
}

void host::throw_if_failed(const Status& status, const runtime::Executor& executor) {
  if (status.ok()) return;
  const plan::Origin* origin = executor.failed_origin();
  if (origin == nullptr) return rushlight::throw_if_failed(status);
  const std::string_view source = format::text_of(origin->source());
  fail(status.kind(), "{}, in {} (node '{}'){}{}", status.message(), origin->op()->str(),
       origin->node()->str(), source.empty() ? "" : " at ", source);
}

}  // namespace rushlight
