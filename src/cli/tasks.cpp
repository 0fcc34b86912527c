// The commands that transcribe, embed, rank and classify.

#include "base/letter_case.h"
#include "base/paths.h"
#include "base/throw.h"
#include "cli/commands.h"
#include "driver/spelling.h"
#include "io/arrays/npy.h"
#include "os/console.h"
#include "os/files.h"
#include "tasks/json.h"
#include "text/unicode.h"

namespace rushlight::cli {
namespace {

void refuse_overwriting(const Request& request, const std::filesystem::path& input) {
  std::vector<std::filesystem::path> inputs = request.data;
  inputs.insert(inputs.end(), {request.model, input});
  os::refuse_overwriting({request.output}, inputs);
}

std::vector<std::string> texts_of(const Request& request) {
  std::vector<std::string> texts = request.texts;
  while (const std::optional<std::string> line = request.texts.empty() ? read_line() : std::nullopt) {
    text::expect_utf8(*line, fmt::format("line {} of the input", texts.size() + 1));
    texts.push_back(*line);
  }
  return texts;
}

/// The names of files would give results that look right.
void refuse_paths(const Request& request) {
  const auto is_path = [](const std::string& text) {
    std::error_code absent;
    return text.find_first_of("./") != std::string::npos && text != "." && text != ".." &&
           std::filesystem::exists(text, absent);
  };
  if (!request.texts.empty() && std::ranges::all_of(request.texts, is_path))
    fail(ErrorKind::kInput,
         "'{}' is a path, but this model takes the texts themselves; give a file's lines with `< FILE`",
         request.texts[0]);
}

std::string format_of(const Request& request) {
  const std::string ending = ending_of(request.output);
  if (!request.transcript_format.empty()) return lower_case(request.transcript_format);
  if (ending == ".json" || ending == ".srt" || ending == ".vtt") return ending.substr(1);
  if (!ending.empty() && ending != ".txt")
    fail(ErrorKind::kInput, "{} ends in none of .txt, .json, .srt and .vtt; rename it, or give --format",
         request.output);
  return "text";
}

/// `show` is told of each new segment, while no progress is on the terminal.
void hear_all(Transcript& transcript, FunctionRef<void(const Transcript::Segment&)> show) {
  size_t shown = 0;
  for (bool goes_on = true; goes_on;) {
    {
      os::Progress progress;
      const auto seconds = static_cast<int64_t>(transcript.seconds());
      progress.show_bar(fmt::format("transcribing at {}:{:02}", seconds / 60, seconds % 60),
                        transcript.progress());
      goes_on = transcript.next();
    }
    while (shown < transcript.segments().size()) show(transcript.segments()[shown++]);
  }
}

std::string lines_of(std::span<const Label> labels, std::string_view text) {
  constexpr size_t kMostClasses = 5;
  if (!labels.empty() && labels[0].end == 0) labels = labels.first(std::min(labels.size(), kMostClasses));
  return join(labels, "", [&](const Label& each) {
    return fmt::format("{:.4f}  {}{}{}\n", each.score, printable(each.label), each.end > 0 ? "  " : "",
                       printable(text.substr(each.start, each.end - each.start)));
  });
}

}  // namespace

Task open_task(const std::filesystem::path& path, const Request& request, bool has_draft) {
  return Task(Program(path, request.data), request.running,
              has_draft && !request.draft.empty() ? std::optional(Program(request.draft, request.data))
                                                  : std::nullopt);
}

std::string transcribe_command(const Request& request) {
  const std::filesystem::path sound =
      request.texts[0] == "-" ? "/dev/stdin" : driver::with_home(request.texts[0]);
  const std::string format = format_of(request);
  refuse_overwriting(request, sound);
  const std::filesystem::path folder =
      std::filesystem::absolute(request.output.empty() ? "." : request.output).parent_path();
  if (!is_directory(folder)) fail(ErrorKind::kInput, "there is no folder {} to write in", to_utf8(folder));
  Transcript transcript =
      open_task(request.model, request).transcribe(Audio::open(sound), request.transcription);
  const bool streams = format == "text" && request.output.empty();
  const auto write = [&](const std::string& all) {
    if (!request.output.empty()) return os::write_file(request.output, all);
    if (!streams) print_result(all);
  };
  // A wrong name is refused before the work.
  transcript.format(format);
  try {
    hear_all(transcript, [&](const Transcript::Segment& segment) {
      if (streams) print_result(segment.text + "\n");
    });
  } catch (const Error&) {
    // What came before a damaged place is kept, but does not replace an earlier file.
    if (!transcript.segments().empty() && !std::filesystem::exists(request.output))
      write(transcript.format(format));
    throw;
  }
  write(transcript.format(format));
  return {};
}

std::string embed_command(const Request& request) {
  refuse_overwriting(request, request.texts.empty() ? "/dev/stdin" : "");
  if (!request.output.empty() && ending_of(request.output) != ".npy")
    fail(ErrorKind::kInput, "{} does not end in .npy, which is what embed writes", request.output);
  refuse_paths(request);
  const Task task = open_task(request.model, request);
  const std::vector<std::string> texts = texts_of(request);
  Embeddings all = task.embed(texts, request.prompt_name);
  const std::array<int64_t, 2> shape{std::ssize(texts), static_cast<int64_t>(all.width)};
  if (!request.output.empty())
    os::write_file(request.output,
                   io::write_npy(Tensor::contiguous(all.numbers.data(), DType::kFloat32, shape)));
  for (size_t i = 0; request.output.empty() && i < texts.size(); ++i)
    print_result(Json::list(all.row(i)).text() + "\n");
  return {};
}

std::string rank_command(const Request& request) {
  refuse_paths(request);
  const Task task = open_task(request.model, request);
  const std::vector<std::string> texts = texts_of(request);
  return join(task.rank(request.prompt.value_or(""), texts), "", [&](const Ranked& each) {
    if (text::trim_front(texts[each.index]).empty()) return std::string();
    return request.json
               ? Json::object({{"position", each.index}, {"score", each.score}, {"text", texts[each.index]}})
                         .text() +
                     "\n"
               : fmt::format("{:.4f}  {}\n", each.score, printable(texts[each.index]));
  });
}

std::string classify_command(const Request& request) {
  const Task task = open_task(request.model, request);
  if (!task.reads_images()) refuse_paths(request);
  const std::vector<std::string> inputs = texts_of(request);
  const auto all = task.reads_images() ? std::vector<std::vector<Label>>() : task.classify(inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::vector<Label> labels =
        task.reads_images() ? task.classify(Image::open(driver::with_home(inputs[i]))) : all[i];
    print_result(request.json
                     ? tasks::json_of(labels, inputs[i]).text() + "\n"
                     : (inputs.size() > 1 ? printable(inputs[i]) + "\n" : "") + lines_of(labels, inputs[i]));
  }
  return {};
}

}  // namespace rushlight::cli
