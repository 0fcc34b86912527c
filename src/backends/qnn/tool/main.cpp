// rushlight-qnn [KEY=VALUE ...] MODEL.onnx ...
//
// Compiles models into one context binary. It is a program of its own because Qualcomm's compiler may crash,
// prints as it likes, and writes other bytes each time that it runs in one process.

#include <cstdio>
#include <deque>

#include "backends/qnn/run/libraries.h"
#include "base/throw.h"
#include "os/files.h"

int main(int argc, char** argv) try {
  using namespace rushlight;  // NOLINT(google-build-using-namespace)
  qnn::Settings settings{{"ep.context_enable", "1"}};
  std::vector<std::string> models;
  for (const std::string word : std::span(argv, argc).subspan(1)) {
    if (const size_t mark = word.find('='); mark != std::string::npos) {
      settings[word.substr(0, mark)] = word.substr(mark + 1);
    } else {
      models.push_back(word);
    }
  }
  if (models.empty())
    fail(ErrorKind::kInput, "this program is for `rushlight compile --target qnn:SM8650` to start");
  std::deque<qnn::Network> graphs;
  for (const std::string& model : models) {
    settings["ep.context_file_path"] = "compiled_" + model;
    if (models.size() > 1) settings.insert_or_assign("ep.share_ep_contexts", "1");
    if (models.size() > 1 && &model == &models.back()) settings["ep.stop_share_ep_contexts"] = "1";
    graphs.emplace_back(os::map_file(model).text(), settings);
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
