#include "import/pte/instructions.h"

#include <utility>

#include "base/text.h"
#include "import/pte/delegates.h"
#include "import/pte/kernels.h"

namespace rushlight::import::pte {
namespace {

constexpr std::string_view kXnnpack = "XnnpackBackend";

/// The bare name of an operator that works on numbers or takes a view. Empty for any other.
std::string_view primitive_name(std::string_view op) {
  const std::vector<std::string_view> parts = split(op, ".");
  const List<std::string_view> others{"sym_size", "sym_numel", "_local_scalar_dense", "et_view",
                                      "et_copy_index"};
  const bool is_one = parts.size() == 3 && (others.contains(parts[1]) ||
                                            (parts[0] == "executorch_prim" && is_number_function(parts[1])));
  return is_one ? parts[1] : "";
}

constexpr std::string_view kAttentionWithUpdate = "llama.sdpa_with_kv_cache.out";
constexpr std::string_view kUpdateAtIndices = "llama.update_cache_with_indices.out";

bool updates_cache(std::string_view op) {
  return op == "llama.update_cache.out" || op == kUpdateAtIndices || op == kAttentionWithUpdate;
}

std::optional<aten::Match> match_of(const Kernel& kernel) {
  return aten::Table::get().find(kernel.op, kernel.parameters);
}

Number number_in(const Argument& argument) {
  if (!argument.number) malformed("an argument must be a number");
  return *argument.number;
}

}  // namespace

Instructions::Instructions(const File& file, const schema::Method& method, Values& values)
    : file_(file), method_(method), values_(values) {
  for (const schema::Chain* chain : items(method.chains()))
    code_ = std::move(code_) + items(chain->instructions());
  std::set<std::string> missing;
  for (int64_t position = 0; position < code_.size(); ++position) {
    if (const schema::JumpIfFalse* jump = jump_at(position); jump != nullptr && jump->to() <= position)
      loops_[jump->to()] = position;
    const std::string op = op_at(position);
    if (code_[position]->operation_as_DelegateCall() != nullptr && op != kXnnpack &&
        our_delegate_for(op).empty())
      unsupported(
          "it has a partition for the back end '{}', which Rushlight cannot read; compile the model itself, "
          "or lower it for XNNPACK, QNN, VGF, Ethos-U or none",
          op);
    const Kernel* kernel = find_kernel(op);
    if (code_[position]->operation_as_KernelCall() != nullptr && primitive_name(op).empty() &&
        !updates_cache(op) && (kernel == nullptr || !match_of(*kernel)))
      missing.insert(op);
  }
  if (!missing.empty())
    unsupported("it uses operators that Rushlight lacks: {}; compile the model itself", join(missing));
}

std::string Instructions::op_at(int64_t position) const {
  if (const schema::DelegateCall* call = code_[position]->operation_as_DelegateCall())
    return std::string(text_of(item(method_.delegates(), call->delegate())->backend()));
  const schema::KernelCall* call = code_[position]->operation_as_KernelCall();
  if (call == nullptr) return {};
  const schema::Operator& op = *item(method_.operators(), call->op());
  return fmt::format("{}.{}", join(split(text_of(op.name()), "::"), "."),
                     format::length_of(op.overload()) > 0 ? text_of(op.overload()) : "default");
}

void Instructions::run(int64_t begin, int64_t end) {
  if (++depth_ > format::kMaxNesting)
    unsupported("branches and loops nest more than {} deep", format::kMaxNesting);
  for (int64_t position = begin; position < end;) {
    if (loops_.contains(position) && loops_.at(position) < end) {
      position = run_loop(position, loops_.at(position));
    } else if (jump_at(position) != nullptr) {
      position = run_branch(position, end);
    } else {
      run_call(position++);
    }
  }
  --depth_;
}

void Instructions::run_call(int64_t position) {
  const schema::Instruction& instruction = *code_[position];
  if (const schema::Move* move = instruction.operation_as_Move())
    return values_.write(move->to(), values_.read(move->from()));
  if (instruction.operation_type() == schema::Operation::Free) return;
  const std::string op = op_at(position);
  if (op.empty()) unsupported("it has a kind of instruction that is newer than ExecuTorch 1.6");
  const Kernel* kernel = find_kernel(op);
  ir::Cursor::current().origin = std::make_shared<const ir::Origin>(ir::Origin{
      .node = fmt::format("{}_{}", kernel != nullptr ? split(op, ".")[1] : "instruction", position),
      .op = op,
      .sharing = kernel != nullptr ? match_of(*kernel)->definition->sharing : ir::Sharing::kNone});
  try {
    if (const schema::DelegateCall* call = instruction.operation_as_DelegateCall()) {
      if (op != kXnnpack) return import_partition(file_, method_, *call, values_);
      const Bytes payload = file_.payload(*item(method_.delegates(), call->delegate()));
      return import_xnnpack(file_, payload, items(call->values()), values_);
    }
    const ir::Ints arguments = items(instruction.operation_as_KernelCall()->values());
    if (updates_cache(op)) return update_caches(op, arguments);
    if (kernel != nullptr) return call_kernel(op, arguments);
    call_primitive(primitive_name(op), arguments);
  } catch (const Error& error) {
    fail(error.kind(), "{} (instruction {} of '{}'): {}", op, position, text_of(method_.name()),
         error.what());
  }
}

/// A KV cache is [batch, positions, heads, depth].
void Instructions::update_caches(std::string_view op, const ir::Ints& arguments) {
  const auto tensor = [&](int64_t position) { return values_.read(arguments[position]).tensor; };
  const auto write = [&](int64_t fresh, int64_t cache, int64_t start) {
    const Value x = tensor(fresh);
    const Value updated =
        op == kUpdateAtIndices
            ? scatter(tensor(cache), 1,
                      expand(reshape(tensor(3), tensor(3).shape() + ir::Shape{1, 1}), x.shape()), x)
            : put(tensor(cache), 1, ir::iota(x.size(1), number_in(values_.read(arguments[start])).integer()),
                  x);
    updated_.insert(arguments[cache]);
    values_.write_tensor(arguments[cache], updated);
  };
  if (op != kAttentionWithUpdate) return write(0, 1, 2);
  write(1, 3, 5);
  write(2, 4, 5);
  call_kernel("llama.custom_sdpa.out", arguments.before(1) + arguments.before(6).from(3) + arguments.from(7));
}

void Instructions::call_kernel(const std::string& op, const ir::Ints& arguments) {
  const Kernel& kernel = *find_kernel(op);
  const aten::Match match = *match_of(kernel);
  if (op == "aten.copy_.default") {
    // What it overwrites may hold nothing yet, and must not be taken for state.
    Value source = values_.read(arguments[1]).tensor;
    updated_.insert(arguments[0]);
    if (values_.is_static(arguments[0])) source = expand(source, values_.type(arguments[0]).shape);
    return values_.write_tensor(arguments[0], source);
  }
  aten::NamedArguments named;
  for (const std::string& name : kernel.parameters)
    named.emplace_back(name, values_.read(arguments[named.size()]));
  ir::Ints results =
      match.destination.empty() ? arguments.before(-1).from(named.size()) : arguments.before(1);
  if (!match.destination.empty()) updated_.insert(results[0]);
  if (const schema::Tensors* list = values_.entry(results[0]).content_as_Tensors())
    results = items(list->values());
  if (results.empty()) return;

  const ir::Values made = match.lower(named,
                                      {.dtype = values_.type(results[0]).dtype,
                                       .shape = [&] { return result_shape(op, named, results[0]); },
                                       .result_count = results.size()},
                                      false);
  for (int64_t i = 0; i < results.size(); ++i) {
    // Results that only training needs are left out.
    if (i < made.size() && made[i]) {
      values_.write_tensor(results[i], made[i]);
    } else {
      values_.write(results[i], {});
    }
  }
}

/// Only the few definitions whose sizes come from rounding ask for their result's shape.
ir::Shape Instructions::result_shape(const std::string& op, const aten::NamedArguments& arguments,
                                     int64_t result) {
  if (values_.is_static(result)) return values_.type(result).shape;
  const List<Argument> given = arguments.map([](const auto& entry) { return entry.second; });
  if (op == "aten.arange.out") return {call_function("ceil", {number_in(given[0])}).integer()};
  if (op == "aten.arange.start_out") {
    const Number span = call_function("sub", {number_in(given[1]), number_in(given[0])});
    return {max(call_function("ceil", {call_function("truediv", {span, number_in(given[2])})}).integer(), 0)};
  }
  if (!op.starts_with("aten.upsample") || !given[-1].items)
    unsupported("the sizes of its result cannot be worked out");
  ir::Shape shape = given[0].tensor.shape();
  for (int64_t axis = 2; axis < shape.size(); ++axis) {
    const Number factor = number_in((*given[-1].items)[axis - 2]);
    const Number scaled = call_function("mul", {Number::of_integer(shape[axis]), factor});
    shape[axis] = call_function("floor", {scaled}).integer();
  }
  return shape;
}

/// Where ExecuTorch truncates a quotient, we round it down, as the model's own Python did.
void Instructions::call_primitive(std::string_view name, const ir::Ints& arguments) {
  if (name == "et_copy_index") {
    const Value row = values_.read(arguments[1]).tensor;
    if (!row_counts_.contains(arguments[0])) unsupported("it stands outside a loop");
    const ir::Shape shape = ir::Shape{row_counts_.at(arguments[0])} + row.shape();
    const auto known = values_.memory.find(values_.address(arguments[0]));
    const bool has_begun = known != values_.memory.end() && known->second.writer == arguments[0];
    const Value rows = has_begun ? known->second.content.tensor : full(shape, 0, row.dtype());
    updated_.insert(arguments[0]);
    return values_.write(arguments[0],
                         {.tensor = put(rows, 0, number_in(values_.read(arguments[2])).value(), row)});
  }
  const List<Argument> given =
      arguments.before(-1).map([this](int64_t index) { return values_.read(index); });
  const Value x = given[0].tensor;
  if (name == "et_view") {
    const aten::Match view = aten::Table::get().find("aten.view.default", {"self", "size"}).value();
    return values_.write_tensor(
        arguments[-1], view.lower({{"self", given[0]}, {"size", given[1]}}, {.dtype = x.dtype()}, false)[0]);
  }
  const auto compute = [&] {
    if (name == "sym_size") return Number::of_integer(x.size(number_in(given[1]).integer().constant()));
    if (name == "sym_numel") return Number::of_integer(x.count());
    return name == "_local_scalar_dense" ? Number::of_tensor(x) : call_function(name, given.map(number_in));
  };
  values_.write(arguments[-1], {.number = compute()});
}

std::set<int64_t> Instructions::written(int64_t begin, int64_t end) const {
  std::set<int64_t> indices;
  for (int64_t position = begin; position < end; ++position) {
    if (const schema::Move* move = code_[position]->operation_as_Move()) indices.insert(move->to());
    const schema::KernelCall* call = code_[position]->operation_as_KernelCall();
    if (call == nullptr) continue;
    const int64_t last = items(call->values())[-1];
    const schema::Tensors* list = values_.entry(last).content_as_Tensors();
    const ir::Ints results = list != nullptr ? items(list->values()) : ir::Ints{last};
    for (const int64_t index : results) {
      if (values_.entry(index).content_as_Tensor() != nullptr) indices.insert(index);
    }
  }
  return indices;
}

/// A jump past one branch, which ends in a jump past the other. The results are the values that both write.
int64_t Instructions::run_branch(int64_t start, int64_t end) {
  const int64_t middle = jump_at(start)->to();
  const schema::JumpIfFalse* skip = start + 1 < middle && middle <= end ? jump_at(middle - 1) : nullptr;
  if (skip == nullptr || skip->to() < middle || skip->to() > end)
    unsupported("its jumps are not those of a branch or a loop");
  const std::set<int64_t> in_first = written(start + 1, middle - 1);
  const std::set<int64_t> in_second = written(middle, skip->to());
  ir::Ints results;
  ir::Ints temporaries;
  std::ranges::set_intersection(in_first, in_second, std::back_inserter(results));
  std::ranges::set_symmetric_difference(in_first, in_second, std::back_inserter(temporaries));

  Value condition;
  aten::load(values_.read(jump_at(start)->condition()), condition);
  const Values::Memory before = values_.memory;
  const auto lower = [&](int64_t first, int64_t last) {
    run(first, last);
    ir::Values made;
    for (const int64_t index : results) aten::load(values_.read(index), made.emplace_back());
    values_.memory = before;
    return made.map([](Value x) { return x.weak(false); });
  };
  const ir::Values made = branch(
      condition, [&] { return lower(start + 1, middle - 1); }, [&] { return lower(middle, skip->to()); });
  for (const int64_t index : temporaries) values_.write(index, {});
  for (int64_t i = 0; i < results.size(); ++i) {
    const bool is_tensor = values_.entry(results[i]).content_as_Tensor() != nullptr;
    values_.write(results[i],
                  is_tensor ? Argument{.tensor = made[i]} : Argument{.number = Number::of_tensor(made[i])});
  }
  return skip->to();
}

/// A loop ends with `i += 1`, `i == n` and the jump. The carried values are those that it updates in place.
int64_t Instructions::run_loop(int64_t start, int64_t last) {
  const int64_t body_end = last - 2;
  if (body_end <= start || primitive_name(op_at(body_end)) != "add" ||
      primitive_name(op_at(last - 1)) != "eq")
    unsupported("its jumps are not those of a branch or a loop");
  const ir::Ints test = items(code_[last - 1]->operation_as_KernelCall()->values());
  const int64_t counter = test[0];
  const ir::Size count = number_in(values_.read(test[1])).integer();
  for (int64_t position = start; position < body_end; ++position) {
    if (primitive_name(op_at(position)) != "et_copy_index") continue;
    // An inner loop sets its own later.
    const int64_t rows = item(code_[position]->operation_as_KernelCall()->values(), 0);
    row_counts_[rows] = count;
    values_.memory.erase(values_.address(rows));
  }

  const Values::Memory before = values_.memory;
  const auto lower = [&](Value position, const ir::Ints& carried, const ir::Values& contents) {
    values_.memory = before;
    for (int64_t i = 0; i < carried.size(); ++i) values_.write(carried[i], {.tensor = contents[i]});
    values_.write(counter, {.number = Number::of_tensor(position, 0, count.high())});
    run(start, body_end);
  };
  // A trial round, which is thrown away, shows what it carries and how large that is.
  std::set<int64_t> outer = std::exchange(updated_, {});
  ir::Ints carried;
  List<ir::Type> types;
  {
    ir::Block discarded;
    const ir::Cursor cursor(discarded);
    lower(ir::convert(0, DType::kInt64), {}, {});
    for (const int64_t index : updated_) {
      const auto cell = values_.memory.find(values_.address(index));
      const bool is_ours = before.contains(values_.address(index))
                               ? before.at(values_.address(index)).writer == index
                               : row_counts_.contains(index);
      if (cell == values_.memory.end() || cell->second.writer != index || !is_ours) continue;
      carried.push_back(index);
      types.push_back(cell->second.content.tensor.type());
    }
  }
  values_.memory = before;
  const ir::Values initial = ir::range(0, carried.size()).map([&](int64_t i) {
    return row_counts_.contains(carried[i]) ? full(types[i].shape, 0, types[i].dtype)
                                            : values_.read(carried[i]).tensor;
  });
  const ir::Values made = ir::loop(
      initial + ir::Values{0}, [&](const ir::Values& given) { return given[-1] < count; },
      [&](const ir::Values& given) {
        lower(given[-1], carried, given);
        return carried.map([this](int64_t index) { return values_.read(index).tensor; }) +
               ir::Values{given[-1] + 1};
      });
  values_.memory = before;
  for (int64_t i = 0; i < carried.size(); ++i) values_.write(carried[i], {.tensor = made[i]});
  values_.write(counter, {.number = Number::of_integer(count)});
  updated_.merge(outer);
  return last + 1;
}

}  // namespace rushlight::import::pte
