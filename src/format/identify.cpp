#include "format/identify.h"

#include <algorithm>
#include <cstring>

#include "format/container.h"
#include "format/data_file.h"

#define RL_EXPORT_ADVICE                                                                           \
  "; Rushlight starts from the PyTorch module: pass it to rushlight.compile, or save a .pt2 with " \
  "torch.export.save(torch.export.export(model, inputs), path)"

namespace rushlight::format {
namespace {

Identity other(std::string_view description) { return {FileKind::kOther, description}; }

Identity identify_zip(std::string_view content) {
  // The names of the entries are listed at the end.
  const std::string_view tail(content.end() - std::min<size_t>(content.size(), 1 << 22), content.end());
  const auto has = [&](std::string_view name) { return tail.find(name) != std::string_view::npos; };
  // Its end record has 22 bytes and a comment. One further from the end is that of an archive inside.
  const size_t end = tail.rfind("PK\5\6");
  const size_t left = end < tail.size() ? tail.size() - end : 0;
  if (left < 22 || left - 22 != static_cast<unsigned char>(tail[end + 20]) +
                                    256 * static_cast<unsigned char>(tail[end + 21]))
    return other("a truncated zip archive; copy or export it again");
  if (has("/archive_format"))
    return {FileKind::kPt2,
            "an exported program; turn it into a .pte with `rushlight compile` or rushlight.compile"};
  if (has("serialized_exported_program.json"))
    return other("a program exported by PyTorch 2.7 or older; export it again with 2.13 or newer");
  if (has("/constants.pkl")) return other("a TorchScript archive" RL_EXPORT_ADVICE);
  if (has("/data.pkl")) return other("a torch.save checkpoint" RL_EXPORT_ADVICE);
  return other(has(".npy") ? "a NumPy archive" : "a zip archive of something else");
}

template <class Header>
bool read_header(std::string_view content, Header& header) {
  if (content.size() < Header::kPosition + sizeof header) return false;
  std::memcpy(&header, &content[Header::kPosition], sizeof header);
  return header.magic == Header::kMagic;
}

}  // namespace

size_t table_bytes(std::string_view content) {
  if (ExtendedHeader header; read_header(content, header)) return header.program_bytes;
  if (DataHeader header; read_header(content, header)) return header.table_start + header.table_bytes;
  return 0;
}

Identity identify(std::string_view content) {
  const auto has_at = [&](size_t at, std::string_view magic) {
    return content.size() >= at && std::string_view(content.begin() + at, content.end()).starts_with(magic);
  };
  if (content.empty()) return other("empty");
  if (has_at(4, "ET12"))
    return {FileKind::kPte, "a compiled .pte program; run it with `rushlight run` or rushlight.load"};
  if (has_at(4, "RLlo")) return other("a LoRA adapter; give it as the adapter of its model");
  if (has_at(4, "RLch")) return other("a saved chat");
  if (has_at(0, "PK")) return identify_zip(content);
  if (has_at(0, "\x80\x02\x8a\x0a")) return other("a torch.save checkpoint" RL_EXPORT_ADVICE);
  if (has_at(0, "\x93NUMPY")) return other("a NumPy array");
  if (has_at(4, "TFL3")) return other("a LiteRT model" RL_EXPORT_ADVICE);
  if (has_at(0, "GGUF")) return other("a GGUF model" RL_EXPORT_ADVICE);
  if (has_at(8, "{\"") && content[7] == 0)
    return other("a safetensors checkpoint; of a language model, compile the whole folder" RL_EXPORT_ADVICE);
  if (has_at(0, "version https://git-lfs"))
    return other("a Git LFS pointer; fetch the real file with `git lfs pull`");
  // ONNX has no magic number, but starts with its version and then the producer or the graph.
  if (has_at(0, "\x08") && (has_at(2, "\x12") || has_at(2, "\x3a")))
    return other("an ONNX model" RL_EXPORT_ADVICE);
  return other("of no kind that Rushlight knows");
}

}  // namespace rushlight::format
