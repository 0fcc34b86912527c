// A partition on a device: its memory, and a recording for each set of sizes that it has lately had.

#include "backends/vulkan/run/partition.h"

#include <list>

#include "backends/vulkan/run/recording.h"
#include "base/fingerprint.h"
#include "base/text.h"
#include "base/throw.h"
#include "io/arrays/array.h"

namespace rushlight::vulkan {
namespace {

using plan::Region;

constexpr size_t kMostRecordings = 32;
// Every device can allocate four times as much at once.
constexpr int64_t kChunkBytes = 256 << 20;

format::Container open_payload(const DelegateCall& call) {
  format::Container payload;
  throw_if_failed(payload.open(call.payload));
  if (payload.method_count() != 1 || payload.plan(0).inputs()->size() != call.inputs.size() ||
      payload.plan(0).outputs()->size() + call.state_count != call.outputs.size())
    malformed("a partition for the GPU has other inputs or outputs than the program gives it");
  return payload;
}

std::span<std::byte> bytes_of(const Tensor& x) { return {x.as<std::byte>(), x.byte_count()}; }

[[noreturn]] void report(const Fault& fault, const plan::Origin* origin) {
  const std::string place = origin == nullptr ? ""
                                              : fmt::format(" (in node '{}' at {})", origin->node()->str(),
                                                            origin->source()->str());
  if (fault.kind == Fault::kIndex)
    fail(ErrorKind::kInput, "index {} is out of range for an axis of size {}{}", fault.value, fault.limit,
         place);
  const std::string_view cause =
      fault.kind == Fault::kDivision ? "integer division by zero"
      : fault.kind == Fault::kNan    ? "a NaN cannot be quantized"
      : fault.kind == Fault::kCache ? "attention met a number that is not finite; if it is too large for the "
                                      "float16 cache, compile with one in float32"
                                    : "an int64 does not fit the GPU's 32 bits; name its call in keep_on_cpu";
  fail(ErrorKind::kInput, "{}{}", cause, place);
}

class LoadedPartition final : public Loaded {
 public:
  LoadedPartition(std::shared_ptr<Device> device, const DelegateCall& call)
      : device_(std::move(device)),
        payload_(open_payload(call)),
        plan_(payload_.plan(0)),
        alignment_(std::max<int64_t>(
            static_cast<int64_t>(device_->properties.limits.minStorageBufferOffsetAlignment), kAlignment)),
        pipelines_(*device_, Fingerprint::of(payload_.plan_bytes(0))) {
    if (plan_.symbols()->size() == 0) prepare(call);
  }

  void run(const DelegateCall& call) override {
    device_->refuse_if_inherited();
    Sized& sized = prepare(call);
    const size_t inputs = call.inputs.size() - call.state_count;
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      const Spot& spot = port(sized, *plan_.inputs()->Get(i), *call.inputs[i]);
      if (i < inputs || call.is_state_new) spot.buffer->write(spot.offset, bytes_of(*call.inputs[i]));
    }
    Fault fault{};
    const std::span<std::byte> fault_bytes = std::as_writable_bytes(std::span(&fault, 1));
    const Spot& faults = sized.outside[sized.tasks.fault];
    if (faults.buffer != nullptr) faults.buffer->write(faults.offset, fault_bytes);
    if (call.tracer == nullptr) {
      sized.recording->run();
    } else {
      sized.recording->run_timed(
          [&](const Task& task, int64_t time) { trace(sized, task, time, *call.tracer); });
    }
    if (faults.buffer != nullptr) faults.buffer->read(faults.offset, fault_bytes);
    if (fault.kind != Fault::kNone)
      report(fault, fault.task < sized.tasks.all.size() ? origin_of(sized.tasks.all[fault.task]) : nullptr);
    for (size_t i = 0; i < call.outputs.size() - call.state_count; ++i) {
      const Spot& spot = port(sized, *plan_.outputs()->Get(i), *call.outputs[i]);
      spot.buffer->read(spot.offset, bytes_of(*call.outputs[i]));
    }
  }

  void store_state(const DelegateCall& call) override {
    for (size_t i = call.inputs.size() - call.state_count; i < call.inputs.size(); ++i) {
      const Spot& spot = lasting_.at({Region::Input, i, call.inputs[i]->byte_count()});
      spot.buffer->read(spot.offset, bytes_of(*call.inputs[i]));
    }
  }

 private:
  /// A constant by its offset, or state by its input's number; and then its bytes.
  using Lasting = std::tuple<Region, int64_t, int64_t>;

  struct Spot {
    const Buffer* buffer = nullptr;
    int64_t offset = 0;
  };

  struct Sized {
    std::vector<int64_t> symbols;
    Tasks tasks;
    /// For each place, where shaders have it, and where the host has it.
    std::vector<Spot> inside;
    std::vector<Spot> outside;
    std::unique_ptr<Recording> recording;
  };

  const plan::Origin* origin_of(const Task& task) const {
    const int32_t origin = plan_.steps()->Get(task.step)->origin();
    return origin >= 0 ? plan_.origins()->Get(origin) : nullptr;
  }

  static const Spot& port(const Sized& sized, const plan::Port& port, const Tensor& given) {
    const Operand own = sized.tasks.operand(port);
    const Spot& spot = sized.outside[own.buffer];
    if (spot.buffer == nullptr || own.dtype != given.dtype ||
        !std::ranges::equal(own.shape(), given.shape()) ||
        sized.tasks.places[own.buffer].bytes != static_cast<int64_t>(given.byte_count()))
      malformed("the GPU's partition has a tensor of shape [{}], but the program's is [{}]",
                join(own.shape()), join(given.shape()));
    return spot;
  }

  std::string obstacle(const Task& form) {
    if (form.is_large && device_->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU)
      return "it has too few registers";
    if (!form.matrices.empty() && !device_->features.has_matrices(form.matrices[0], form.matrices[1]))
      return "it has no such cooperative matrices";
    return pipelines_.obstacle(form.code, form.binding_count);
  }

  Sized& prepare(const DelegateCall& call) {
    const auto known = std::ranges::find_if(
        recent_, [&](const Sized& each) { return std::ranges::equal(each.symbols, call.sizes); });
    if (known != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, known);
      return recent_.front();
    }
    std::list<Sized> made;
    made.push_back({{call.sizes.begin(), call.sizes.end()},
                    Tasks(payload_, call.sizes, [this](const Task& form) { return obstacle(form); })});
    place(made.front(), call);
    record(made.front(), call.tracer != nullptr);
    pipelines_.save();
    if (recent_.size() == kMostRecordings) recent_.pop_back();
    recent_.splice(recent_.begin(), made);
    return recent_.front();
  }

  /// Gives room to the constants and the state that have none yet, and copies the constants there.
  void place_lasting(Sized& sized, size_t first_state) {
    std::map<Lasting, std::vector<size_t>> wanted;
    for (size_t i = 0; i < plan_.buffers()->size(); ++i) {
      const plan::Buffer& buffer = *plan_.buffers()->Get(i);
      const Place& place = sized.tasks.places[i];
      if (place.region == Region::Constant && place.last >= 0)
        wanted[{Region::Constant, buffer.offset(), place.bytes}].push_back(i);
      if (place.region == Region::Input && buffer.index() >= first_state)
        wanted[{Region::Input, buffer.index(), place.bytes}].push_back(i);
    }
    std::vector<Lasting> chunk;
    int64_t bytes = 0;
    for (const auto& [key, buffers] : wanted) {
      if (lasting_.contains(key)) continue;
      if (bytes > 0 && bytes + std::get<2>(key) > kChunkBytes)
        add_chunk(std::exchange(chunk, {}), std::exchange(bytes, 0));
      chunk.push_back(key);
      bytes += room_for(std::get<2>(key));
    }
    if (bytes > 0) add_chunk(chunk, bytes);
    for (const auto& [key, buffers] : wanted) {
      for (const size_t i : buffers) sized.inside[i] = sized.outside[i] = lasting_.at(key);
    }
  }

  int64_t room_for(int64_t bytes) const { return round_up(padded(bytes), alignment_); }

  void add_chunk(const std::vector<Lasting>& keys, int64_t bytes) {
    Spot next{&chunks_.emplace_back(*device_, bytes, false)};
    for (const Lasting& key : keys) {
      const auto [region, position, count] = key;
      if (region == Region::Constant)
        next.buffer->write(next.offset, payload_.weights().subspan(position, count));
      lasting_[key] = next;
      next.offset += room_for(count);
    }
  }

  void place(Sized& sized, const DelegateCall& call) {
    std::vector<Place>& places = sized.tasks.places;
    sized.inside.resize(places.size());
    sized.outside.resize(places.size());
    place_lasting(sized, call.inputs.size() - call.state_count);
    const auto is_waiting = [&](const Place& place) {
      return place.last >= 0 && sized.inside[&place - places.data()].buffer == nullptr;
    };
    const auto is_port = [](const Place& place) {
      return place.region == Region::Input || place.region == Region::Output;
    };
    // A card reads the host's memory slowly, so it works on copies.
    const auto is_in_arena = [&](const Place& place) {
      return is_waiting(place) && !(is_port(place) && device_->shares_memory());
    };
    int64_t port_bytes = 0;
    for (const Place& place : places)
      port_bytes += is_waiting(place) && is_port(place) ? room_for(place.bytes) : 0;
    grow(arena_, sized.tasks.plan_arena(alignment_, is_in_arena), false);
    grow(ports_, port_bytes, true);
    Spot next{ports_.get()};
    for (size_t i = 0; i < places.size(); ++i) {
      if (!is_waiting(places[i])) continue;
      if (is_port(places[i])) {
        sized.outside[i] = next;
        next.offset += room_for(places[i].bytes);
      }
      sized.inside[i] = is_in_arena(places[i]) ? Spot{arena_.get(), places[i].offset} : sized.outside[i];
    }
  }

  void grow(std::unique_ptr<Buffer>& buffer, int64_t bytes, bool for_host) {
    if (buffer && buffer->bytes() >= bytes) return;
    recent_.clear();
    buffer.reset();
    buffer = std::make_unique<Buffer>(*device_, bytes, for_host);
  }

  void record(Sized& sized, bool is_timed) {
    const std::vector<Place>& places = sized.tasks.places;
    const auto range = [&](const std::vector<Spot>& spots, size_t i) {
      return spots[i].buffer != nullptr ? spots[i].buffer->range(spots[i].offset, padded(places[i].bytes))
                                        : Range{};
    };
    std::vector<Range> ranges(places.size());
    for (size_t i = 0; i < places.size(); ++i) ranges[i] = range(sized.inside, i);
    sized.recording = std::make_unique<Recording>(*device_, pipelines_, sized.tasks, ranges, is_timed);
    const auto is_copied = [&](size_t i, Region region) {
      return places[i].region == region && sized.inside[i].buffer != sized.outside[i].buffer;
    };
    for (size_t i = 0; i < places.size(); ++i) {
      if (is_copied(i, Region::Input)) sized.recording->copy(range(sized.outside, i), ranges[i]);
    }
    sized.recording->add_tasks();
    for (size_t i = 0; i < places.size(); ++i) {
      if (is_copied(i, i == sized.tasks.fault ? Region::Input : Region::Output))
        sized.recording->copy(ranges[i], range(sized.outside, i));
    }
    sized.recording->finish();
  }

  void trace(const Sized& sized, const Task& task, int64_t nanoseconds, Tracer& tracer) const {
    const plan::Origin* origin = origin_of(task);
    if (nanoseconds >= 0)
      tracer.event(origin != nullptr ? format::text_of(origin->node()) : "", nanoseconds, "nanoseconds");
    for (const plan::Label* label : *plan_.labels()) {
      if (label->step() != task.step) continue;
      Operand seen = sized.tasks.operand(*label->view());
      const Spot& spot = sized.inside[seen.buffer];
      if (spot.buffer == nullptr || seen.element_count() == 0) continue;
      std::vector<std::byte> content(sized.tasks.places[seen.buffer].bytes);
      spot.buffer->read(spot.offset, content);
      seen.data = content.data() + seen.offset * size_of(seen.dtype);
      tracer.value(format::text_of(label->name()),
                   io::copy_array("", seen, {label->scale(), label->zero_point()}).tensor);
    }
  }

  std::shared_ptr<Device> device_;
  format::Container payload_;
  const plan::Plan& plan_;
  int64_t alignment_;
  Pipelines pipelines_;
  std::deque<Buffer> chunks_;
  std::map<Lasting, Spot> lasting_;
  std::unique_ptr<Buffer> arena_;
  std::unique_ptr<Buffer> ports_;
  /// The latest is first.
  std::list<Sized> recent_;
};

}  // namespace

std::unique_ptr<Loaded> load_partition(std::shared_ptr<Device> device, const DelegateCall& call) {
  return std::make_unique<LoadedPartition>(std::move(device), call);
}

}  // namespace rushlight::vulkan
