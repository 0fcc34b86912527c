#include "backends/vulkan/run/recording.h"

#include <cmath>
#include <set>

#include "base/throw.h"

namespace rushlight::vulkan {
namespace {

// Systems reset a GPU after about two seconds. So many instructions take the slowest GPUs a tenth of that.
constexpr int64_t kWorkOfPiece = int64_t{1} << 31;
constexpr int64_t kWorkOfPieceOnCard = int64_t{1} << 35;

bool any_overlap(std::span<const Range> some, std::span<const Range> others) {
  return std::ranges::any_of(some, [&](const Range& a) {
    return std::ranges::any_of(others, [&](const Range& b) {
      return a.buffer == b.buffer && a.offset < b.offset + b.range && b.offset < a.offset + a.range;
    });
  });
}

VkDescriptorPool make_descriptors(Objects& objects, const Tasks& tasks) {
  VkDescriptorPoolSize size{VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
  for (const Task& task : tasks.all) size.descriptorCount += task.binding_count;
  return objects.make<VkDescriptorPool>(
      "DescriptorPool", VkDescriptorPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                   .maxSets = static_cast<uint32_t>(tasks.all.size() + 1),
                                                   .poolSizeCount = 1,
                                                   .pPoolSizes = &size});
}

}  // namespace

Recording::Recording(Device& device, Pipelines& pipelines, const Tasks& tasks, std::vector<Range> ranges,
                     bool is_timed)
    : device_(device),
      pipelines_(pipelines),
      tasks_(tasks),
      ranges_(std::move(ranges)),
      is_timed_(is_timed),
      objects_(device),
      descriptors_(make_descriptors(objects_, tasks)),
      commands_(device) {
  if (is_timed && device.properties.limits.timestampComputeAndGraphics == VK_TRUE)
    timestamps_ = objects_.make<VkQueryPool>(
        "QueryPool", VkQueryPoolCreateInfo{.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                           .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                           .queryCount = 2});
}

void Recording::add_barrier() {
  record_barrier(device_, commands_.current());
  read_.clear();
  written_.clear();
}

void Recording::use(std::span<const Range> read, std::span<const Range> written) {
  constexpr size_t kMostRemembered = 256;
  if (any_overlap(read, written_) || any_overlap(written, written_) || any_overlap(written, read_) ||
      read_.size() + written_.size() > kMostRemembered)
    add_barrier();
  read_.insert(read_.end(), read.begin(), read.end());
  written_.insert(written_.end(), written.begin(), written.end());
}

void Recording::copy(const Range& from, const Range& to) {
  use({&from, 1}, {&to, 1});
  record_copy(device_, commands_.current(), from, to);
}

void Recording::add_tasks() {
  const auto stamp = [this](uint32_t query) {
    RL_VK(device_, vkCmdWriteTimestamp)
    (commands_.current(), VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps_, query);
  };
  for (const Task& task : tasks_.all) {
    if (timestamps_ != VK_NULL_HANDLE) {
      RL_VK(device_, vkCmdResetQueryPool)(commands_.current(), timestamps_, 0, 2);
      stamp(0);
    }
    if (task.is_users) {
      add_shader(task);
    } else if (task.groups > 0) {
      add_dispatch(task);
    }
    if (!is_timed_) continue;
    if (timestamps_ != VK_NULL_HANDLE) stamp(1);
    finish();
    ends_.push_back(commands_.count());
  }
}

void Recording::finish() {
  add_barrier();
  commands_.cut();
}

Range Recording::elements_of(const Operand& x) const {
  if (!x.is_contiguous()) malformed("a partition for the GPU is damaged");
  return {ranges_[x.buffer].buffer, ranges_[x.buffer].offset + x.offset * size_of(x.dtype), x.byte_count()};
}

void Recording::add_shader(const Task& task) {
  std::vector<const Tensor*> tensors(task.operands.size());
  std::ranges::transform(task.operands, tensors.begin(), [](const Operand& x) { return &x; });
  Executor& shader =
      shaders_.emplace_back(device_, read_shaders(task.code), std::span(tensors).first(task.first_written),
                            std::span(tensors).subspan(task.first_written), false);
  for (size_t i = 0; i < task.first_written; ++i)
    copy(elements_of(task.operands[i]), shader.input(i).packed());
  add_barrier();
  shader.record(commands_.current());
  for (size_t i = task.first_written; i < tensors.size(); ++i)
    copy(shader.output(i - task.first_written).packed(), elements_of(task.operands[i]));
}

std::vector<Range> Recording::bind(const Task& task) {
  std::vector<Range> bound(task.binding_count);
  std::set<uint32_t> sharing;
  for (size_t i = 0; i < task.operands.size(); ++i) {
    bound[task.bindings[i]] = ranges_[task.operands[i].buffer];
    if (task.bindings[i] == task.shared_binding) sharing.insert(task.operands[i].buffer);
  }
  if (task.fault_binding >= 0) bound[task.fault_binding] = ranges_[tasks_.fault];
  if (task.shared_buffer >= 0) {
    Range next = bound[task.shared_binding] = ranges_[task.shared_buffer];
    for (const uint32_t buffer : sharing) {
      next.range = ranges_[buffer].range;
      copy(ranges_[buffer], next);
      next.offset += next.range;
    }
  }
  for (const Range& range : bound) {
    if (range.range > device_.properties.limits.maxStorageBufferRange)
      unsupported("a tensor has {} bytes, and this GPU binds up to {}; give a smaller input", range.range,
                  device_.properties.limits.maxStorageBufferRange);
  }
  return bound;
}

void Recording::add_dispatch(const Task& task) {
  const Pipelines::Pipeline& pipeline = pipelines_.get(task.code, task.binding_count);
  const std::vector<Range> bound = bind(task);
  const VkDescriptorSetAllocateInfo info{VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, nullptr,
                                         descriptors_, 1, &pipeline.bindings};
  VkWriteDescriptorSet write{.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                             .descriptorCount = static_cast<uint32_t>(bound.size()),
                             .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
                             .pBufferInfo = bound.data()};
  RL_VK_CHECKED(device_, vkAllocateDescriptorSets, &info, &write.dstSet);
  RL_VK(device_, vkUpdateDescriptorSets)(device_.handle, 1, &write, 0, nullptr);

  std::vector<Range> written;
  for (size_t i = task.first_written; i < task.operands.size(); ++i)
    written.push_back(bound[task.bindings[i]]);
  if (task.fault_binding >= 0) written.push_back(bound[task.fault_binding]);
  std::array<int32_t, kPushWords> constants{};
  constants.back() = static_cast<int32_t>(&task - tasks_.all.data());
  std::ranges::transform(task.constants, constants.begin() + 1,
                         [](int64_t each) { return static_cast<int32_t>(each); });
  const int64_t budget = device_.shares_memory() ? kWorkOfPiece : kWorkOfPieceOnCard;
  const int64_t work = std::min(task.work, budget);
  const int64_t most =
      std::min<int64_t>(device_.properties.limits.maxComputeWorkGroupCount[0], budget / work);
  for (int64_t first = 0; first < task.groups; first += most) {
    const int64_t count = std::min(most, task.groups - first);
    if (work_ + count * work > budget) {
      commands_.cut();
      work_ = 0;
    }
    work_ += count * work;
    use(bound, written);
    constants[0] = static_cast<int32_t>(first);
    VkCommandBuffer commands = commands_.current();
    RL_VK(device_, vkCmdBindPipeline)(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.handle);
    const auto bind_set = RL_VK(device_, vkCmdBindDescriptorSets);
    bind_set(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline.layout, 0, 1, &write.dstSet, 0, nullptr);
    const auto push = RL_VK(device_, vkCmdPushConstants);
    push(commands, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof constants, constants.data());
    RL_VK(device_, vkCmdDispatch)(commands, count, 1, 1);
  }
}

void Recording::run_timed(FunctionRef<void(const Task&, int64_t)> after) {
  size_t done = 0;
  for (size_t i = 0; i < ends_.size(); ++i) {
    commands_.run(std::exchange(done, ends_[i]), ends_[i]);
    std::array<uint64_t, 2> ticks{1, 0};
    if (timestamps_ != VK_NULL_HANDLE)
      RL_VK_CHECKED(device_, vkGetQueryPoolResults, timestamps_, 0, 2, sizeof ticks, ticks.data(),
                    sizeof ticks[0], VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    const double nanoseconds =
        static_cast<double>(ticks[1] - ticks[0]) * device_.properties.limits.timestampPeriod;
    after(tasks_.all[i], ticks[1] >= ticks[0] ? std::llround(nanoseconds) : -1);
  }
  commands_.run(done, commands_.count());
}

}  // namespace rushlight::vulkan
