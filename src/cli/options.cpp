#include "cli/options.h"

#include "base/paths.h"
#include "driver/spelling.h"

namespace rushlight::cli {
namespace {

/// An option that takes one value each time that it is given, and so leaves the positional arguments alone.
CLI::Option* add_repeated(CLI::App& app, const char* name, auto& values, const char* help) {
  return app.add_option(name, values, help)->allow_extra_args(false);
}

void add_quantization_options(CLI::App& compile, Request& request) {
  NumberFormat& format = request.format;
  CLI::App* group = compile.add_option_group("Quantization");
  CLI::Option* quantize = group->add_option(
      "--quantize", format.format,
      "int8, a16w8, a16w16, a16w4, a8w4, da8w8, da8w8-b32, da8w6, da8w4, or float with overrides");
  const std::array for_any_rounding{
      group->add_option("--calibration", request.calibration,
                        "Samples in a .npy or .npz file or a folder of them, or statistics in a .json file"),
      group->add_option("--save-statistics", request.statistics,
                        "A .json file for the ranges that calibration chose"),
      add_repeated(*group, "--override", request.overrides,
                   "A module, node, operator or module type, and its format or 'float'")
          ->type_name("NAME FORMAT"),
      group->add_option(
          "--least-cosine", request.least_cosine,
          "The accuracy guard's floor: by default 0.995, or 0.9995 for 16-bit floats; 0 turns it off")};
  group->callback([=, &compile, &request] {
    if (is_language_source(request.model)) return;
    for (const CLI::Option* option : for_any_rounding) {
      if (option->count() > 0 && quantize->count() + compile.count("--precision") == 0)
        throw CLI::RequiresError(option->get_name(), "--quantize or --precision");
    }
  });
  const std::array details{
      group->add_option("--observer", format.observer, "min_max (the default), histogram or moving_average"),
      group->add_option("--rounding", format.rounding, "Of weights: nearest or balanced"),
      group->add_option("--block-size", format.block_size, "How many input channels share a weight scale"),
      group->add_flag_callback(
          "--per-tensor", [&format] { format.per_channel = false; },
          "One scale for all of a layer's weights"),
      group->add_flag_callback(
          "--unsigned", [&format] { format.is_signed = false; }, "Unsigned activations"),
      group->add_flag_callback(
          "--no-limit-pairs", [&format] { format.limit_pairs = false; },
          "Finer weights, which are slower on x86")};
  for (CLI::Option* detail : details) detail->needs(quantize);
  add_repeated(*group, "--quantized-io", request.compiling.quantized_io,
               "Inputs and outputs to make integers, with commas between; 'inputs,outputs' for all")
      ->delimiter(',');
}

void add_shipping_options(CLI::App& compile, Request& request) {
  CLI::App* group = compile.add_option_group("Checks and debugging");
  CLI::Option* check =
      group->add_option("--check", request.check_inputs,
                        "Samples, as for --calibration, to keep in the file for `run --check`");
  const std::array details{
      group->add_option("--expect", request.check_outputs, "Their outputs; by default the float model's"),
      group->add_option("--least-db", request.least_db,
                        "The lowest signal-to-noise ratio that passes the check"),
      group->add_option("--method", request.method, "That the samples are for")};
  for (CLI::Option* detail : details) detail->needs(check);
  // Bound to the optional itself, the flag would set it to false when absent.
  group->add_flag_function(
      "--checksum,!--no-checksum", [&request](int64_t count) { request.compiling.checksum = count > 0; },
      "Make each load refuse a damaged file, which is the default");
  group->add_flag("--strip", request.compiling.strip,
                  "Leave the names of nodes and modules, and source lines, out");
  group->add_flag("--intermediates", request.intermediates,
                  "Let `compare` see the result of every call, inside delegates too");
  group->add_option("--dump", request.dump, "A folder for the graph after each stage");
}

void add_processors(CLI::App& runs, ModelOptions& options) {
  runs.add_option("--gpu", options.gpu,
                  "For the target vulkan: a number from 0, or a part of a name; by default the best");
  runs.add_option("--threads", options.threads, "By default one for each fast core, up to 8")
      ->check(CLI::NonNegativeNumber);
}

void add_running_options(CLI::App& runs, Request& request) {
  runs.add_option("inputs", request.inputs,
                  ".npy or .npz files, by the names of the model's inputs or in their order");
  runs.add_option("--method", request.method, "By default forward, or the only one");
  add_processors(runs, request.running);
}

void add_device_options(CLI::App& runs, Request& request) {
  CLI::Option* device =
      runs.add_option("--device", request.device, "ssh:HOST or adb:SERIAL, to run there")->excludes("--gpu");
  runs.add_option("--runner", request.runner,
                  "A rushlight-runner built for the device; by default rushlight-runner-MACHINE on the PATH")
      ->needs(device);
}

void add_limits(CLI::App& runs, ModelOptions& options) {
  const std::array limits{
      runs.add_option("--memory-limit", options.memory_limit,
                      "The most bytes of state and working memory to take"),
      runs.add_option("--loop-budget", options.loop_budget, "How many times one run may go round its loops")};
  for (CLI::Option* limit : limits) {
    limit->check(CLI::NonNegativeNumber);
    if (CLI::Option* device = runs.get_option_no_throw("--device")) limit->excludes(device);
  }
}

void add_generation_options(CLI::App& generate, Request& request) {
  Sampling& sampling = request.sampling;
  CLI::Option* prompt = generate.add_option(
      "prompt", request.prompt,
      "A message, or - for all of the standard input. Without one, each line there is a message of a chat");
  generate.add_option("--max-tokens", sampling.max_tokens,
                      "By default the model's own limit, or until it stops");
  generate.add_option("--min-tokens", sampling.min_tokens, "The model does not stop before so many");
  generate.add_option("--num-beams", sampling.num_beams,
                      "Follow so many replies at once, and give the likeliest");
  generate.add_option("--length-penalty", sampling.length_penalty,
                      "A beam's log-probability is divided by its length to this power");
  generate.add_option("--temperature", sampling.temperature,
                      "0 takes the likeliest token. This and the next three are by default the model's own");
  generate.add_option("--top-k", sampling.top_k, "Draw from so many of the likeliest tokens");
  generate.add_option("--top-p", sampling.top_p,
                      "Draw from the likeliest tokens that have this probability together");
  generate.add_option("--repetition-penalty", sampling.repetition_penalty,
                      "Above 1, it makes earlier tokens less likely");
  generate.add_option("--min-p", sampling.min_p,
                      "Draw no token that has less than this share of the likeliest one's probability");
  generate.add_option("--presence-penalty", sampling.presence_penalty,
                      "Taken from the logit of each token that the reply has");
  generate.add_option("--frequency-penalty", sampling.frequency_penalty,
                      "The same, for each time that it has it");
  generate.add_option("--seed", sampling.seed, "For draws that can be repeated");
  add_repeated(generate, "--stop", sampling.stop, "The answer ends before this text");
  generate.add_option("--schema", request.schema, "A file with a JSON Schema that the answer must satisfy");
  add_repeated(generate, "--choice", sampling.choices, "The answer must be one of these");
  generate.add_option("--tools", request.tools,
                      "A file with a JSON list of the functions that the model may call");
  generate.add_option("--tool-choice", sampling.tool_choice,
                      "auto, none, required, or the name of the tool that must be called");
  add_repeated(generate, "--set", request.template_options,
               "A variable of the chat template, such as enable_thinking=false")
      ->type_name("NAME=VALUE");
  generate.add_option("--adapter", request.adapter, "A .lora file");
  generate.add_flag("!--no-speculation", sampling.speculate,
                    "Guess no tokens ahead, which changes only the speed");
  CLI::Option* json =
      generate.add_flag("--json", request.json, "Print each reply as one line of JSON, once it has ended");
  generate
      .add_option("--logprobs", sampling.logprobs,
                  "Add each token's log-probability, and so many of the likeliest")
      ->needs(json);
  const std::array chat{
      generate.add_option("--system", request.chat.system, "The system prompt"),
      generate.add_option("--chat", request.chat_file, "A file that keeps the chat, to go on with it later"),
      generate
          .add_option("--messages", request.messages,
                      "A file with a JSON list of messages, in place of the prompt")
          ->excludes(prompt),
      generate.add_flag("--drop-oldest", request.chat.drop_oldest,
                        "Forget the oldest turns when the context is full")};
  CLI::Option* raw =
      generate.add_flag("--raw", request.is_raw, "Continue the prompt, in no chat format")->needs(prompt);
  for (CLI::Option* option : chat) raw->excludes(option);
  add_repeated(generate, "--image", request.images, "A PNG or JPEG file that the first message holds")
      ->excludes(raw, "--messages");
  generate
      .add_flag("--keep-cache", request.keeps_cache,
                "Keep the KV cache in the chat's file, so that it need not be read again")
      ->needs("--chat");
}

void add_serving_options(CLI::App& serve, Request& request) {
  serve::Options& options = request.serving;
  serve.add_option("others", request.others, "More .pte files, and .lora files for the model before them");
  serve.add_option("--host", options.host, "Any but a loopback address needs the key in RUSHLIGHT_API_KEY")
      ->capture_default_str();
  serve.add_option("--port", options.port, "0 takes any that is free")->capture_default_str();
  serve.add_option("--parallel", options.parallel, "How many replies to generate at once")
      ->check(CLI::Range(1, 128))
      ->capture_default_str();
  serve.add_option("--queue", options.queue, "How many more requests may wait")
      ->check(CLI::Range(0, 128))
      ->capture_default_str();
}

void add_task_options(CLI::App& app, Request& request) {
  constexpr const char* kTexts = "Without any, each line of the standard input is one";
  CLI::App& transcribe = *app.get_subcommand("transcribe");
  Transcription& options = request.transcription;
  transcribe.add_option("sound", request.texts, "A WAV, FLAC, Ogg or MP3 file, or - for the standard input")
      ->required()
      ->expected(1);
  transcribe.add_option("-o,--output", request.output, "A .txt, .json, .srt or .vtt file");
  transcribe.add_option("--format", request.transcript_format,
                        "text, json, srt or vtt; by default as the file's name ends");
  transcribe.add_option("--language", options.language,
                        "A code such as de, or an English name; by default it is detected");
  transcribe.add_flag("--translate", options.translate, "Write English, whatever is spoken");
  transcribe.add_option("--prompt", options.prompt,
                        "Text in the style that is wanted, with names as they are to be spelled");
  CLI::App& embed = *app.get_subcommand("embed");
  embed.add_option("texts", request.texts, kTexts);
  embed.add_option("-o,--output", request.output,
                   "A .npy file with a row for each; by default each is a line of JSON");
  embed.add_option("--prompt", request.prompt_name, "The name of one of the model's own, such as query");
  CLI::App& rank = *app.get_subcommand("rank");
  rank.add_option("query", request.prompt)->required();
  rank.add_option("texts", request.texts, kTexts);
  CLI::App& classify = *app.get_subcommand("classify");
  classify.add_option("inputs", request.texts, std::string("Texts, or PNG and JPEG files. ") + kTexts);
  for (CLI::App* any : {&rank, &classify})
    any->add_flag("--json", request.json, "Print a line of JSON for each");
  for (CLI::App* any : {&transcribe, &embed, &rank, &classify}) {
    add_processors(*any, request.running);
    add_limits(*any, request.running);
  }
}

/// The Python package reads these from the command line itself.
void add_language_options(CLI::App& compile, const Request& request) {
  CLI::App* group = compile.add_option_group("Models of transformers");
  group->add_option("--context")
      ->description("Tokens of a prompt and its reply together; by default the model's limit")
      ->type_name("INT");
  group->add_option("--cache")
      ->description("float32, float16 (the default if quantized) or int8")
      ->type_name("TEXT");
  group->add_flag("--no-verify")->description("Skip the check against transformers");
  group->add_flag("--report")->description("Print what was chosen and measured");
  group->callback([group, &request] {
    for (const CLI::Option* option : group->get_options()) {
      if (option->count() > 0 && !is_language_source(request.model))
        throw CLI::RequiresError(option->get_name(), "a model of transformers");
    }
  });
}

void add_compiling_options(CLI::App& compile, Request& request) {
  compile.add_option(
      "-o,--output", request.output,
      "The .pte file to write, by default beside the model; or a bare .tosa, .vgf or .bin file");
  add_repeated(compile, "--target", request.targets,
               "cpu, vgf, vulkan, or one such as qnn:SM8650, tosa:TOSA-1.0+INT or "
               "ethos-u55-128,shards=2; repeat it in order of preference");
  add_repeated(compile, "--keep-on-cpu", request.compiling.keep_on_cpu,
               "A module, node, operator or module type that no delegate may take");
  compile.add_option("--runtime", request.compiling.runtime,
                     "rushlight, or executorch for a file that a stock ExecuTorch runs");
  compile.add_option("--precision", request.compiling.precision, "Of float layers: fp32, bf16 or fp16");
  compile.add_option("--save-data", request.save_data,
                     "A .ptd file for the weights, which programs can share");
  add_repeated(compile, "--custom-op", request.custom_ops,
               "An operator, and the name of the native kernel that runs it")
      ->type_name("OP KERNEL");
  add_repeated(compile, "--shader", request.shaders,
               "An operator, and the GLSL or SPIR-V file that runs it, such as blur.comp,filter=linear")
      ->type_name("OP FILE");
  add_quantization_options(compile, request);
  add_shipping_options(compile, request);
  add_language_options(compile, request);
}

void add_debugging_options(CLI::App& inspect, CLI::App& profile, CLI::App& compare, Request& request) {
  inspect.add_option("--method", request.method, "The one to draw; by default forward, or the only one");
  inspect.add_option("--extract", request.extract, "A folder for the delegates' payloads");
  profile.add_option("--trace", request.trace, "A .json file for a Chrome trace, which Perfetto opens");
  profile
      .add_option("--recording", request.recording,
                  "Read what rushlight_start_recording made, and run nothing")
      ->excludes("--device");
  compare.get_option("inputs")->required()->description(".npy or .npz files of samples, or a folder of them");
  compare.add_option("--labels", request.labels, "A .npy file of each sample's class, for top-1 and top-5");
  compare.add_option("--least-db", request.least_db, "A layer below this has diverged; by default 20");
  compare.add_option("--values", request.values, "A .npz file for both programs' values on the first sample");
  for (CLI::App* any : {&inspect, &profile, &compare}) {
    any->add_option("--html", request.html, "A file for a page with all of it, which needs no network");
    any->add_option("--graph", request.graph, "A .svg or .dot file for a drawing of the graph");
  }
}

void add_tuning_options(CLI::App& tune, Request& request) {
  tune.add_option("samples", request.inputs, ".npy or .npz files of real inputs, or a folder of them")
      ->required();
  tune.add_option("-o,--output", request.output, "The .pte file to write, by default beside the model");
  tune.add_option("--least-cosine", request.least_cosine,
                  "Of each output with the float model's; by default 0.995, unless there are labels");
  CLI::Option* labels =
      tune.add_option("--labels", request.labels, "A .npy file of each sample's class, for top-1 and top-5");
  tune.add_option("--most-drop", request.most_drop, "How far those may fall; by default 0.01")->needs(labels);
  add_repeated(tune, "--formats", request.formats, "Those to try, such as bf16,int8,da8w8; by default eight")
      ->delimiter(',');
  add_repeated(tune, "--target", request.targets, "As for compile");
  add_processors(tune, request.running);
}

}  // namespace

void add_options(CLI::App& app, Request& request) {
  const auto command = [&](const char* name) -> CLI::App& { return *app.get_subcommand(name); };
  add_compiling_options(command("compile"), request);
  add_generation_options(command("generate"), request);
  add_serving_options(command("serve"), request);
  add_task_options(app, request);
  for (const char* name : {"generate", "serve"}) {
    add_processors(command(name), request.running);
    command(name).add_option("--draft", request.draft,
                             "A smaller model with the same tokenizer, which guesses tokens ahead");
  }
  command("compare")
      .add_option("reference", request.reference, "Its float source, a .pt2 file; or another .pte file")
      ->required();
  for (const char* name : {"run", "bench", "profile", "compare"}) add_running_options(command(name), request);
  add_tuning_options(command("tune"), request);
  for (const char* name : {"run", "bench", "profile", "tune"}) add_device_options(command(name), request);
  for (const char* name : {"run", "bench", "generate", "serve"}) add_limits(command(name), request.running);
  command("run")
      .add_option("--seed", request.running.seed, "For a model that draws random numbers, to repeat a run")
      ->check(CLI::NonNegativeNumber)
      ->excludes("--device");
  for (const char* name : {"bench", "profile", "tune"})
    command(name)
        .add_option("--seconds", request.seconds, "How long to keep running")
        ->check(CLI::Range(0.0, 86400.0))
        ->capture_default_str();
  CLI::App& run = command("run");
  run.add_option("-o,--output", request.output,
                 "A .npz file for the outputs, or a .npy file for the only one");
  run.add_flag("--intermediates", request.intermediates, "Also give each value that can be seen on the way")
      ->excludes("--device");
  run.add_flag("--check", request.checks, "Run the samples that the file holds, and fail unless all pass")
      ->excludes("inputs", "--output", "--intermediates", "--method");
  add_debugging_options(command("inspect"), command("profile"), command("compare"), request);
  for (const char* name : {"bench", "inspect", "profile", "compare", "tune"})
    command(name).add_flag("--json", request.json, "Print JSON");
  for (CLI::App* any : app.get_subcommands(nullptr))
    add_repeated(*any, "--data", request.data, "A .ptd file with the program's weights");
}

void expand_home(Request& request) {
  for (std::string* path :
       {&request.model,         &request.reference,   &request.output,     &request.save_data,
        &request.dump,          &request.calibration, &request.statistics, &request.check_inputs,
        &request.check_outputs, &request.runner,      &request.html,       &request.graph,
        &request.extract,       &request.trace,       &request.recording,  &request.labels,
        &request.values,        &request.chat_file,   &request.schema,     &request.tools,
        &request.messages,      &request.adapter,     &request.draft})
    *path = driver::with_home(*path);
  for (auto* paths : {&request.inputs, &request.data, &request.others, &request.images}) {
    for (std::filesystem::path& path : *paths) path = driver::with_home(to_utf8(path));
  }
}

}  // namespace rushlight::cli
