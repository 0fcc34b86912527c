#include "compiler/partition/partition.h"

#include <set>

#include "base/text.h"
#include "compiler/partition/groups.h"
#include "compiler/partition/region.h"
#include "compiler/passes/passes.h"
#include "compiler/selector.h"

namespace rushlight::compiler {
namespace {

using namespace ir;  // NOLINT(google-build-using-namespace)
using Groups = List<const Group*>;

/// Why no back end could take it, or empty.
std::string general_obstacle(const Group& group, bool may_vary) {
  for (const Node* node : group.nodes) {
    if (node->origin && !node->origin->held_because.empty() && !node->is(kQuantize))
      return node->origin->held_because;
    if (node->is(kDelegate)) return "it came compiled for a delegate";
    if (!node->blocks.empty()) return "the CPU steers branches and loops";
    if (node->primitive->role == Role::kEffect) return "it checks or reads a size at run time";

    const auto varies = [&](const Shape& sizes) {
      return !may_vary && !std::ranges::all_of(sizes, &Size::is_constant);
    };
    for (const Type& type : node->outputs + sources_of(*node).map([](Value x) { return x.type(); })) {
      if (varies(type.shape)) return fmt::format("the shape {} varies", text_of(type.shape));
      if (type.shape.contains(0)) return "it has an empty tensor";
    }
    if (varies(sizes_in(*node))) return "it depends on a size that varies";
  }
  return {};
}

/// The reason that a back end gives, if it finds the work unsupported.
std::optional<std::string> refusal_of(FunctionRef<void()> work) try {
  work();
  return std::nullopt;
} catch (const Error& error) {
  if (error.kind() != ErrorKind::kUnsupported) throw;
  return error.what();
}

/// For balancing shards: mostly how many weights it has. Its results count a little, so that a model with
/// none divides evenly too.
double weight_of(const Group& group) {
  constexpr double kShareOfResults = 1e-3;
  double count = 0;
  for (const Node* node : group.nodes) {
    count += kShareOfResults * static_cast<double>(product(node->outputs[0].shape).example());
    for (const Value x : node->inputs) {
      if (x && x.node().is_static) count += static_cast<double>(unexpanded(x).count().constant());
    }
  }
  return count;
}

bool computes(const Group* group) {
  return std::ranges::any_of(group->nodes,
                             [](const Node* node) { return !node->is(kReshape) && !node->is(kQuantize); });
}

/// Reorders a block. Each `dequantize` goes just before its first reader.
class Reorderer {
 public:
  explicit Reorderer(Block& block) : block_(block) {
    for (auto node = block.nodes.begin(); node != block.nodes.end(); ++node) {
      if (node->is(kDequantize) && !node->is_static) waiting_[&*node] = node;
    }
  }

  void move_to_end(std::list<Node>::iterator node) {
    fetch_inputs(*node);
    for (const Block& inner : node->blocks)
      for_each_node(inner, [this](const Node& each) { fetch_inputs(each); });
    block_.nodes.splice(std::prev(block_.nodes.end()), block_.nodes, node);
  }

  void fetch_inputs(const Node& node) {
    for (const Value input : node.inputs) {
      if (input && waiting_.contains(&input.node())) move_to_end(waiting_.extract(&input.node()).mapped());
    }
  }

 private:
  Block& block_;
  std::unordered_map<const Node*, std::list<Node>::iterator> waiting_;
};

/// Every region is cut from the method as it was. Only then are the nodes swapped for the delegates' results.
class Partitioner {
 public:
  Partitioner(Graph& graph, const List<Accelerator>& accelerators, const Dump& dump)
      : graph_(graph), accelerators_(accelerators), dump_(dump), readers_(find_readers(graph)) {}

  void run() {
    visit(graph_.body);
    replace_uses(graph_, replacements_, Merge::kWithinCalls);
  }

 private:
  /// A delegated group, or one node for the CPU.
  struct Work {
    const Group* group;
    List<std::list<Node>::iterator> nodes;
  };

  void visit(Block& block) {
    const List<Group> groups = find_groups(graph_, block, readers_);
    for (const Group& group : groups) place(group);
    const bool only_reshapes =
        std::ranges::none_of(groups, [](const Group& group) { return computes(&group); });
    const auto end = std::prev(block.nodes.end());
    Reorderer reorderer(block);
    const List<Work> work = divide_work(block, groups);
    for (const Ints& run : order_in_runs(tasks_of(work))) {
      const int64_t device = device_of(*work[run[0]].nodes[0]);
      const auto weight = [&](int64_t task) { return weight_of(*work[task].group); };
      const List<Ints> shards = device == kCpu
                                    ? List<Ints>{run}
                                    : cut_into_shards(run, run.map(weight), accelerators_[device].shards);
      for (int64_t number = 0; const Ints& shard : shards) {
        for (const int64_t task : shard) {
          for (const auto& node : work[task].nodes) {
            reorderer.move_to_end(node);
            for (Block& inner : node->blocks) visit(inner);
          }
        }
        if (device == kCpu) continue;
        const Groups members = shard.map([&](int64_t task) { return work[task].group; });
        const Cursor cursor(graph_, block, end, members[0]->nodes[0]->origin);
        if (std::ranges::any_of(members, computes) || (only_reshapes && &block == &graph_.body)) {
          delegate(members, accelerators_[device], number++);
        } else {
          for (const Group* group : members) leave(*group, "a partition of its own would have nothing to do");
        }
      }
    }
    reorderer.fetch_inputs(*end);
  }

  void place(const Group& group) {
    throw_if_interrupted();
    for (Node* node : group.nodes) node->is_in_integers = group.is_in_integers;
    if (const std::string obstacle = general_obstacle(group, may_vary_); !obstacle.empty()) {
      // Such a check is no work of the model's.
      if (may_vary_ && group.nodes.size() == 1 && group.nodes[0]->is(kCheck)) return;
      return leave(group, obstacle);
    }
    List<std::string> reasons;
    for (int64_t device = 0; device < accelerators_.size(); ++device) {
      // Converting on an accelerator pays only where the floats are there already.
      if (group.is_conversion() && !group.is_in_integers &&
          device != device_of(group.nodes[0]->inputs[steps::Quantize::kX].node()))
        continue;
      const std::optional<std::string> refusal = check(group, accelerators_[device]);
      if (!refusal) {
        for (const Node* node : group.nodes) devices_[node] = device;
        return;
      }
      reasons.push_back(accelerators_.size() == 1
                            ? *refusal
                            : fmt::format("{} ({})", *refusal, accelerators_[device].name));
    }
    leave(group, join(reasons, "; "));
  }

  /// Why the accelerator cannot take the group, if it cannot.
  std::optional<std::string> check(const Group& group, const Accelerator& accelerator) const {
    for (const Node* node : group.nodes) {
      if (node->is(kCustom) && !accelerator.accepts.contains(node->get(kKernelName)))
        return "it is a native kernel";
    }
    if (std::string obstacle = general_obstacle(group, accelerator.backend->has_sizes_and_state());
        !obstacle.empty())
      return obstacle;
    return refusal_of(
        [&] { accelerator.backend->check(Region(graph_, readers_, {&group}, accelerator).graph); });
  }

  int64_t device_of(const Node& node) const { return devices_.contains(&node) ? devices_.at(&node) : kCpu; }

  void leave(const Group& group, const std::string& reason) {
    for (const auto& origin : group.calls()) graph_.cpu_calls.push_back({origin, reason});
  }

  List<Work> divide_work(Block& block, const List<Group>& groups) const {
    List<Work> work;
    std::unordered_map<const Node*, const Group*> group_of;
    std::unordered_map<const Group*, int64_t> places;
    for (const Group& group : groups) {
      for (const Node* node : group.nodes) group_of[node] = &group;
    }
    for (auto node = block.nodes.begin(); !node->is(kYield); ++node) {
      if (!group_of.contains(&*node)) continue;
      const Group* group = device_of(*node) != kCpu ? group_of.at(&*node) : nullptr;
      int64_t place = work.size();
      if (group != nullptr) place = places.try_emplace(group, place).first->second;
      if (place == work.size()) work.push_back({group});
      work[place].nodes.push_back(node);
    }
    return work;
  }

  /// The device for scheduling. An accelerator that keeps floats apart from integers counts as two. Groups
  /// without floats go with integers.
  int64_t unit_of(const Group* group) const {
    if (group == nullptr) return kCpu;
    const int64_t device = device_of(*group->nodes[0]);
    const bool has_floats = std::ranges::any_of(group->nodes, [](const Node* node) {
      return is_float(node->outputs[0].dtype) ||
             std::ranges::any_of(node->inputs, [](Value x) { return x && is_float(x.dtype()); });
    });
    const bool keeps_apart = is_quantized_ && !accelerators_[device].backend->mixes_floats();
    return 2 * device + (keeps_apart && has_floats && !group->is_in_integers ? 1 : 0);
  }

  List<Task> tasks_of(const List<Work>& work) const {
    std::unordered_map<const Node*, int64_t> task_of;
    for (int64_t task = 0; task < work.size(); ++task) {
      for (const auto& node : work[task].nodes) task_of[&*node] = task;
    }
    // A check guards the CPU's later steps, and a `read` sets their sizes, though no value links them.
    Ints last_effect;
    return range(0, work.size()).map([&](int64_t index) {
      const Node& first = *work[index].nodes[0];
      Task task{unit_of(work[index].group)};
      for (const auto& node : work[index].nodes) {
        for (const Value source : sources_of(*node)) {
          const auto found = task_of.find(&source.node());
          if (found != task_of.end() && found->second != index) task.after.push_back(found->second);
        }
      }
      const bool feeds_delegates =
          first.is(kQuantize) && std::ranges::all_of(first.outputs[0].shape, &Size::is_constant);
      const bool needs_read = std::ranges::any_of(work[index].nodes, [](const auto& node) {
        return std::ranges::any_of(sizes_in(*node), &Size::depends_on_data);
      });
      if ((task.device == kCpu && !feeds_delegates) || needs_read) task.after = task.after + last_effect;
      if (first.primitive->role == Role::kEffect || !first.blocks.empty()) last_effect = {index};
      return task;
    });
  }

  void delegate(const Groups& groups, const Accelerator& accelerator, int64_t shard) {
    Region region(graph_, readers_, groups, accelerator,
                  accelerator.backend->has_sizes_and_state() && &Cursor::current().block == &graph_.body);
    const int64_t number = graph_.partitions.size();
    const Dump numbered = [&](std::string_view extension, std::string_view content) {
      dump_(fmt::format("{}.{}", number, extension), content);
    };
    numbered("txt", text_of(region.graph));
    Payload payload;
    if (const auto refusal =
            refusal_of([&] { payload = accelerator.backend->compile(region.graph, numbered); }))
      blame(groups, accelerator, *refusal);
    region.partition.target = accelerator.name;
    region.partition.estimates = payload.estimates;
    region.partition.shard = shard;
    graph_.partitions.push_back(region.partition);
    const Values results = region.call(constant(payload.bytes, {DType::kUint8, {payload.bytes.size()}}),
                                       {{steps::Delegation::kBackend, accelerator.backend->delegate()},
                                        {steps::Delegation::kOptions, payload.options},
                                        {kPartitionNumber, number}});
    for (int64_t i = 0; i < results.size(); ++i) replacements_.emplace(region.outputs[i], results[i]);
  }

  /// Bisects the groups, to name the fewest calls that the back end refuses.
  [[noreturn]] void blame(const Groups& groups, const Accelerator& accelerator,
                          const std::string& refusal) const {
    for (const Groups& half : {groups.before(groups.size() / 2), groups.from(groups.size() / 2)}) {
      if (groups.size() == 1) break;
      const auto compile = [&] {
        accelerator.backend->compile(Region(graph_, readers_, half, accelerator).graph, [](auto...) {});
      };
      if (const auto own = refusal_of(compile)) blame(half, accelerator, *own);
    }
    const auto describe = [](const Group* group) {
      const std::shared_ptr<const Origin>& origin = group->nodes[0]->origin;
      return origin ? fmt::format("{} ({})", origin->op, place_of(*origin)) : "a conversion";
    };
    unsupported("{} cannot compile {}{}: {}\nkeep_on_cpu can leave a call to the CPU", accelerator.name,
                describe(groups[0]), groups.size() == 1 ? "" : " and the calls up to " + describe(groups[-1]),
                refusal);
  }

  Graph& graph_;
  const List<Accelerator>& accelerators_;
  const Dump& dump_;
  Readers readers_;
  bool is_quantized_ = has_conversions(graph_);
  bool may_vary_ = std::ranges::any_of(
      accelerators_, [](const Accelerator& each) { return each.backend->has_sizes_and_state(); });
  std::unordered_map<const Node*, int64_t> devices_;
  ValueMap<Value> replacements_;
};

/// A call that was decomposed has many origins.
template <class Item, class Key>
void drop_repeats(List<Item>& items, Key key_of) {
  std::set<decltype(key_of(items[0]))> seen;
  std::erase_if(items, [&](const Item& item) { return !seen.insert(key_of(item)).second; });
}

}  // namespace

void hold_calls(Graph& method, FunctionRef<std::string(const Node&)> reason_for) {
  std::unordered_map<std::shared_ptr<const Origin>, std::shared_ptr<Origin>> held;
  for_each_node(method.body, [&](const Node& node) {
    std::string reason = node.origin ? reason_for(node) : "";
    if (!reason.empty()) held[node.origin] = held_on_cpu(*node.origin, std::move(reason));
  });
  for_each_node(method.body, [&](Node& node) {
    if (held.contains(node.origin)) node.origin = held.at(node.origin);
  });
}

void hold_on_cpu(std::list<Graph>& methods, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const Selector selector(name, origins_of(methods), "keep_on_cpu's");
    const auto reason_for = [&](const Node& node) {
      return selector.strength(*node.origin) > 0 ? fmt::format("keep_on_cpu names '{}'", name) : "";
    };
    for (Graph& method : methods) hold_calls(method, reason_for);
  }
}

void partition(Graph& method, const List<Accelerator>& accelerators, const Dump& dump) {
  rewrite(method,
          {identity_dropping(), round_trip_cancelling(),
           norm_folding([](const Origin&, const Origin&) { return true; })},
          Merge::kWithinCalls);
  for (const Accelerator& accelerator : accelerators) accelerator.backend->prepare(method);
  Partitioner(method, accelerators, dump).run();
  for (Partition& each : method.partitions)
    drop_repeats(each.calls, [](const auto& origin) { return identity_of(*origin); });
  for (List<Note>* notes : {&method.cpu_calls, &method.float_calls})
    drop_repeats(*notes, [](const Note& note) { return std::pair(identity_of(*note.origin), note.text); });
}

}  // namespace rushlight::compiler
