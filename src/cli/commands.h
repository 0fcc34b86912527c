#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "rushlight/quantization.h"
#include "rushlight/text.h"

namespace rushlight::cli {

/// The command line. Each command reads its part.
struct Request {
  std::string model;
  std::vector<std::string> inputs;
  std::string output;
  std::vector<std::string> targets;
  std::string runtime = "rushlight";
  std::string precision = "fp32";
  std::string save_data;
  std::vector<std::string> keep_on_cpu;
  std::string dump;
  std::vector<std::filesystem::path> data;
  std::vector<std::pair<std::string, std::string>> custom_ops;
  std::vector<std::pair<std::string, std::string>> shaders;
  NumberFormat format;
  std::vector<std::pair<std::string, std::string>> overrides;
  std::string calibration;
  std::string statistics;
  std::vector<std::string> quantized_io;
  std::string method;
  std::string device;
  std::string runner;
  int threads = 0;
  double seconds = 1;
  bool json = false;
  bool traces = false;
  std::optional<std::string> prompt;
  Sampling sampling;
  ChatOptions chat;
  std::string chat_file;
  bool is_raw = false;
};

// Each returns what to print.
std::string compile_command(const Request& request);
std::string run_command(const Request& request);
std::string bench_command(const Request& request);
std::string inspect_command(const Request& request);
/// It prints its text as it comes.
std::string generate_command(const Request& request);

}  // namespace rushlight::cli
