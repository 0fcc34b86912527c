#include "format/plan.h"

#include <algorithm>

#include "base/size_op.h"
#include "format/container.h"

namespace rushlight::format {
namespace {

bool is_count(int64_t count) { return 0 <= count && count <= kMaxCount; }

class PlanVerifier {
 public:
  explicit PlanVerifier(const plan::Plan& plan) : plan_(plan) {}

  Status verify() const {
    RL_EXPECT(is_aligned(plan_.sizes()) && is_aligned(plan_.buffers()) && is_aligned(plan_.initial_state()));
    RL_EXPECT(is_count(plan_.arena_bytes()) && is_count(plan_.state_bytes()) &&
              plan_.heap_slots() <= plan_.buffers()->size());
    RL_TRY(verify_sizes());
    RL_TRY(verify_memory());
    for (const plan::Port* input : *plan_.inputs()) RL_EXPECT(is_view(input->view()));
    for (const plan::Port* output : *plan_.outputs()) RL_EXPECT(is_view(output->view()));
    for (const auto* notes : {plan_.float_calls(), plan_.cpu_calls()}) {
      for (const plan::Note* note : *notes) RL_EXPECT(note->origin() < plan_.origins()->size());
    }
    for (const plan::Partition* partition : *plan_.partitions()) RL_TRY(verify_partition(*partition));
    RL_TRY(verify_descriptions());
    for (const plan::Symbol* symbol : *plan_.symbols()) {
      if (symbol->input() < 0) continue;
      RL_EXPECT(static_cast<uint32_t>(symbol->input()) < plan_.inputs()->size() && symbol->axis() < kMaxRank);
      RL_EXPECT(symbol->scale() > 0 && Checked(symbol->offset()).within(-kMaxCount, kMaxCount));
    }
    return verify_steps(0, plan_.steps()->size(), 0);
  }

 private:
  bool is_size(uint32_t size) const { return size < plan_.sizes()->size(); }
  bool is_view(int64_t view) const { return 0 <= view && view < plan_.views()->size(); }

  bool are_sizes(const flatbuffers::Vector<uint32_t>* sizes) const {
    return sizes == nullptr ||
           std::all_of(sizes->begin(), sizes->end(), [&](uint32_t size) { return is_size(size); });
  }

  bool is_number(uint32_t view, DType dtype) const {
    return is_view(view) && plan_.views()->Get(view)->sizes()->size() == 0 &&
           DType{plan_.views()->Get(view)->dtype()} == dtype;
  }

  bool is_writable(int32_t view) const {
    const plan::Buffer& buffer = buffer_of(plan_, view);
    if (buffer.region() == plan::Region::Input) return plan_.inputs()->Get(buffer.index())->mutated();
    return buffer.region() != plan::Region::Constant;
  }

  Status verify_partition(const plan::Partition& partition) const {
    RL_EXPECT(partition.step() < plan_.steps()->size());
    const plan::Kernel* step = plan_.steps()->Get(partition.step())->action_as_Kernel();
    RL_EXPECT(step != nullptr && step->inputs()->size() == partition.inputs()->size() + 1 &&
              step->outputs()->size() == partition.outputs()->size());
    for (int32_t input : *step->inputs()) RL_EXPECT(is_view(input));
    for (uint32_t origin : *partition.calls()) RL_EXPECT(origin < plan_.origins()->size());
    for (const plan::Link* link : *partition.inputs())
      RL_EXPECT(link->position() < int64_t{plan_.inputs()->size()});
    for (const plan::Link* link : *partition.outputs())
      RL_EXPECT(link->position() < int64_t{plan_.outputs()->size()});
    return {};
  }

  Status verify_descriptions() const {
    int64_t sources = plan_.inputs()->size();
    for (const plan::Call* call : *plan_.outline()) {
      RL_EXPECT(call->origin() < plan_.origins()->size());
      for (uint32_t input : *call->inputs()) RL_EXPECT(input < sources);
      ++sources;
    }
    for (const plan::Port* output : *plan_.outputs()) RL_EXPECT(output->source() < sources);
    for (const plan::Label* label : *plan_.labels()) {
      RL_EXPECT(label->origin() < plan_.origins()->size() && label->step() < plan_.steps()->size());
      RL_TRY(verify_view(*label->view()));
    }
    for (const plan::Sample* sample : *plan_.samples()) {
      RL_EXPECT(sample->inputs()->size() == plan_.inputs()->size() &&
                sample->outputs()->size() == plan_.outputs()->size() &&
                sample->limits()->size() == plan_.outputs()->size());
    }
    return {};
  }

  Status verify_view(const plan::View& view) const {
    RL_EXPECT(view.buffer() < plan_.buffers()->size() && size_of(DType{view.dtype()}) > 0);
    RL_EXPECT(view.sizes()->size() <= kMaxRank && view.strides()->size() == view.sizes()->size());
    RL_EXPECT(are_sizes(view.sizes()) && are_sizes(view.strides()) && is_size(view.offset()));
    return {};
  }

  Status verify_sizes() const {
    for (uint32_t i = 0; i < plan_.sizes()->size(); ++i) {
      const plan::Size& size = *plan_.sizes()->Get(i);
      const auto op = SizeOp{size.op()};
      RL_EXPECT(op <= SizeOp::kLess);
      if (op == SizeOp::kSymbol) RL_EXPECT(0 <= size.a() && size.a() < plan_.symbols()->size());
      if (op > SizeOp::kSymbol) RL_EXPECT(0 <= size.a() && size.a() < i && size.b() < i);
    }
    return {};
  }

  Status verify_memory() const {
    for (const plan::Buffer* buffer : *plan_.buffers()) {
      const plan::Region region = buffer->region();
      const uint32_t choices = region == plan::Region::Heap     ? plan_.heap_slots()
                               : region == plan::Region::Input  ? plan_.inputs()->size()
                               : region == plan::Region::Output ? plan_.outputs()->size()
                                                                : 1;
      RL_EXPECT(region <= plan::Region::MAX && buffer->index() < choices && is_size(buffer->bytes()));
      RL_EXPECT(is_count(buffer->offset()) && buffer->offset() % kAlignment == 0);
    }
    for (const plan::View* view : *plan_.views()) RL_TRY(verify_view(*view));
    for (const plan::InitialState* part : *plan_.initial_state()) {
      RL_EXPECT(is_count(part->state_offset()) && is_count(part->weights_offset()) &&
                is_count(part->bytes()));
      RL_EXPECT(part->state_offset() + part->bytes() <= plan_.state_bytes());
    }
    return {};
  }

  Status verify_steps(int64_t begin, int64_t end, int depth) const {
    RL_REQUIRE(depth <= kMaxNesting, kUnsupported, "branches and loops nest more than {} deep", kMaxNesting);
    while (begin < end) {
      const plan::Step& step = *plan_.steps()->Get(begin++);
      RL_EXPECT(step.origin() < static_cast<int64_t>(plan_.origins()->size()));
      std::array<int64_t, 2> parts{};
      RL_TRY(verify_action(step, parts));
      for (int64_t length : parts) {
        RL_EXPECT(begin + length <= end);
        if (length > 0) RL_TRY(verify_steps(begin, begin + length, depth + 1));
        begin += length;
      }
    }
    return {};
  }

  Status verify_action(const plan::Step& step, std::array<int64_t, 2>& parts) const {
    if (const plan::Kernel* kernel = step.action_as_Kernel()) {
      for (int32_t input : *kernel->inputs()) RL_EXPECT(input == -1 || is_view(input));
      for (int32_t output : *kernel->outputs()) RL_EXPECT(is_view(output) && is_writable(output));
      for (const plan::Attribute* attribute : *kernel->attributes())
        RL_EXPECT(are_sizes(attribute->integers()) && is_aligned(attribute->reals()));
    } else if (const plan::If* branch = step.action_as_If()) {
      RL_EXPECT(is_number(branch->condition(), DType::kBool));
      parts = {branch->then_steps(), branch->else_steps()};
    } else if (const plan::While* loop = step.action_as_While()) {
      RL_EXPECT(is_number(loop->condition(), DType::kBool));
      parts = {loop->condition_steps(), loop->body_steps()};
    } else if (const plan::Read* read = step.action_as_Read()) {
      RL_EXPECT(is_number(read->view(), DType::kInt64) && read->symbol() < plan_.symbols()->size());
    } else if (const plan::Check* check = step.action_as_Check()) {
      RL_EXPECT(is_size(check->condition()));
    } else {
      return failure(ErrorKind::kUnsupported,
                     "it has a kind of step that this release lacks; upgrade Rushlight");
    }
    return {};
  }

  const plan::Plan& plan_;
};

}  // namespace

Status open_plan(std::span<const std::byte> bytes, const plan::Plan*& opened) {
  RL_EXPECT(bytes.size() >= 8 && reinterpret_cast<uintptr_t>(bytes.data()) % alignof(int64_t) == 0);
  // Every table takes at least four bytes, so only a plan that refers to one many times can pass this count.
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(), 64,
                                 bytes.size() / 4);
  RL_REQUIRE(plan::VerifyPlanBuffer(verifier), kFormat, "its plan is damaged; copy it again");
  opened = plan::GetPlan(bytes.data());
  RL_REQUIRE(opened->version() <= kPlanVersion, kUnsupported,
             "it has format version {}, and this release reads up to {}; upgrade Rushlight",
             opened->version(), kPlanVersion);
  return PlanVerifier(*opened).verify();
}

}  // namespace rushlight::format
