#include "base/text.h"
#include "import/pt2/archive.h"

namespace rushlight::import::pt2 {
namespace {

std::string_view after_last(std::string_view text, std::string_view mark) {
  const size_t at = text.rfind(mark);
  return at == std::string_view::npos ? text : text.substr(at + mark.size());
}

std::string source_line(std::string_view stack_trace) {
  constexpr std::string_view kStart = "File \"";
  constexpr std::string_view kMiddle = "\", line ";
  std::string innermost;
  std::string innermost_outside;
  for (std::string_view line : split(stack_trace, "\n")) {
    line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
    const size_t middle = line.find(kMiddle);
    if (!line.starts_with(kStart) || middle == std::string_view::npos || middle < kStart.size()) continue;
    std::string path(line.substr(kStart.size(), middle - kStart.size()));
    if (path.starts_with("<eval_with_key>")) continue;
    std::ranges::replace(path, '\\', '/');
    // Our own package stands in for some of PyTorch's functions.
    const bool is_ours = after_last(path, "/rushlight/").starts_with('_');
    const std::string_view file =
        after_last(path, path.find("-packages/") != std::string::npos ? "-packages/" : "/");
    const std::string_view number = line.substr(middle + kMiddle.size());
    innermost = fmt::format("{}:{}", file, number.substr(0, number.find(',')));
    if (!file.starts_with("torch/") && !is_ours) innermost_outside = innermost;
  }
  return innermost_outside.empty() ? innermost : innermost_outside;
}

/// From "key,path". Both may hold commas, and then the key is a number or ends with the path.
std::string_view path_in(std::string_view head) {
  size_t comma = head.find(',');
  for (size_t next = comma; next != std::string_view::npos; next = head.find(',', next + 1)) {
    if (head.substr(0, next).ends_with(head.substr(next + 1)) && next + 1 < head.size()) comma = next;
  }
  return head.substr(comma + 1);
}

}  // namespace

ir::Origin make_origin(std::string_view node, std::string_view target, std::string_view module_stack,
                       std::string_view stack_trace) {
  ir::Origin origin{.node = std::string(node),
                    .op = std::string(after_last(target, "torch.ops.")),
                    .source = source_line(stack_trace)};
  // Each entry is "key,path,module.Type", with semicolons between, which a path may hold too.
  for (size_t start = 0, end = 0; end < module_stack.size(); ++end) {
    end = std::min(module_stack.find(';', end), module_stack.size());
    const std::string_view entry = module_stack.substr(start, end - start);
    const std::string_view type = after_last(entry, ",");
    if (entry.find(',') == entry.rfind(',') || type.find('.') == std::string_view::npos ||
        type.find_first_of(";&'\"()= ") != std::string_view::npos)
      continue;
    if (!origin.module_type.empty()) origin.outer_module_types.push_back(origin.module_type);
    origin.module_path = path_in(entry.substr(0, entry.rfind(',')));
    origin.module_type = type;
    start = end + 1;
  }
  return origin;
}

}  // namespace rushlight::import::pt2
