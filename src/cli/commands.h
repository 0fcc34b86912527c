#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "rushlight/compiler.h"
#include "rushlight/quantization.h"
#include "rushlight/tasks.h"
#include "serve/web/server.h"

namespace rushlight::cli {

/// The command line. Each command reads its part.
struct Request {
  std::string model;
  std::string reference;
  std::vector<std::filesystem::path> inputs;
  std::string output;
  std::vector<std::string> targets;
  /// The options that need no conversion.
  CompileOptions compiling;
  std::string save_data;
  std::string dump;
  std::vector<std::filesystem::path> data;
  std::vector<std::pair<std::string, std::string>> custom_ops;
  std::vector<std::pair<std::string, std::string>> shaders;
  NumberFormat format;
  std::vector<std::pair<std::string, std::string>> overrides;
  std::string calibration;
  std::string statistics;
  std::optional<double> least_cosine;
  std::string check_inputs;
  std::string check_outputs;
  std::optional<double> least_db;
  bool checks = false;
  bool intermediates = false;
  std::string method;
  std::string device;
  std::string runner;
  ModelOptions running{.delegates = builtin_delegates()};
  double seconds = 1;
  bool json = false;
  std::string html;
  std::string graph;
  std::string extract;
  std::string trace;
  std::string recording;
  std::string labels;
  std::vector<std::string> formats;
  std::optional<double> most_drop;
  std::string values;
  std::optional<std::string> prompt;
  Sampling sampling;
  ChatOptions chat;
  std::string chat_file;
  bool is_raw = false;
  bool keeps_cache = false;
  // Files.
  std::string schema;
  std::string tools;
  std::string messages;
  std::string adapter;
  std::string draft;
  std::vector<std::string> template_options;
  /// More models, and adapters.
  std::vector<std::filesystem::path> others;
  serve::Options serving;
  std::vector<std::filesystem::path> images;
  /// What to embed, rank or classify, or the files of sound.
  std::vector<std::string> texts;
  std::string prompt_name;
  std::string transcript_format;
  Transcription transcription;
};

/// To the standard output. Throws if that fails.
void print_result(std::string_view text);
/// To the standard error.
void print_error(std::string_view message);
/// The next line of the standard input, or nothing at its end.
std::optional<std::string> read_line();
/// The text of a file, which is known to be JSON. An empty path gives an empty text.
std::string read_json(const std::string& path);

/// With the request's weights and options, and its draft model if `has_draft`.
Task open_task(const std::filesystem::path& path, const Request& request, bool has_draft = false);

// Each returns what to print.
std::string compile_command(const Request& request);
std::string run_command(const Request& request);
std::string bench_command(const Request& request);
std::string inspect_command(const Request& request);
std::string profile_command(const Request& request);
std::string compare_command(const Request& request);
std::string tune_command(const Request& request);
/// It prints its text as it comes.
std::string generate_command(const Request& given);
std::string transcribe_command(const Request& request);
std::string embed_command(const Request& request);
std::string rank_command(const Request& request);
std::string classify_command(const Request& request);
/// It ends only by throwing.
std::string serve_command(const Request& request);

/// Whether it is a folder of transformers' or PEFT's, or looks like a name on the Hugging Face hub.
bool is_language_source(const std::string& model);
/// This process becomes the Python package's compiler, which gets these arguments.
[[noreturn]] void compile_language_model(std::vector<std::string> arguments);
/// This process becomes Python.
[[noreturn]] void run_python(const std::string& code, std::vector<std::string> arguments);
/// Prints the folder of the CMake package that came with this program.
void print_cmake_folder();

}  // namespace rushlight::cli
