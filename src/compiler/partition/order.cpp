#include "compiler/partition/groups.h"

#include <map>
#include <numeric>
#include <set>

namespace rushlight::compiler {
namespace {

using ir::Ints;
using ir::List;

/// `choose` picks the device of each run from those with a task that is ready.
template <class Choose>
List<Ints> run_all(const List<Task>& tasks, const List<Ints>& followers, Choose choose) {
  Ints waits = tasks.map([](const Task& task) { return task.after.size(); });
  std::map<int64_t, std::set<int64_t>> ready;
  for (int64_t task = 0; task < tasks.size(); ++task) {
    if (waits[task] == 0) ready[tasks[task].device].insert(task);
  }
  List<Ints> runs;
  while (!ready.empty()) {
    const int64_t device = choose(ready);
    Ints& run = runs.emplace_back();
    for (std::set<int64_t>& ours = ready[device]; !ours.empty();) {
      run.push_back(ours.extract(ours.begin()).value());
      for (const int64_t follower : followers[run.back()]) {
        if (--waits[follower] == 0) ready[tasks[follower].device].insert(follower);
      }
    }
    ready.erase(device);
  }
  if (std::ranges::count(waits, 0) != waits.size())
    fail(ErrorKind::kFailure, "the groups of nodes form a cycle");
  return runs;
}

}  // namespace

List<Ints> order_in_runs(const List<Task>& tasks) {
  List<Ints> followers(tasks.size());
  for (int64_t task = 0; task < tasks.size(); ++task) {
    for (const int64_t before : tasks[task].after) followers[before].push_back(task);
  }

  // How many more runs off the CPU must come after a task's own.
  Ints runs_left(tasks.size());
  Ints backwards;
  for (const Ints& run : run_all(tasks, followers, [](const auto& ready) { return ready.begin()->first; }))
    backwards = std::move(backwards) + run;
  std::ranges::reverse(backwards);
  for (const int64_t task : backwards) {
    for (const int64_t next : followers[task]) {
      const bool starts_run = tasks[next].device != kCpu && tasks[next].device != tasks[task].device;
      runs_left[task] = std::max(runs_left[task], runs_left[next] + (starts_run ? 1 : 0));
    }
  }

  return run_all(tasks, followers, [&](const auto& ready) {
    const auto urgency = [&](const auto& entry) {
      int64_t most = entry.first == kCpu ? INT64_MAX : 0;
      for (const int64_t task : entry.second) most = std::max(most, runs_left[task]);
      return most;
    };
    return std::ranges::max_element(ready, {}, urgency)->first;
  });
}

List<Ints> cut_into_shards(const Ints& run, const List<double>& weights, int64_t count) {
  count = std::min(count, run.size());
  const double share = std::accumulate(weights.begin(), weights.end(), 0.0) / static_cast<double>(count);
  List<Ints> shards;
  double done = 0;
  for (int64_t i = 0; i < run.size(); done += weights[i++]) {
    const bool is_due = done + weights[i] / 2 >= share * static_cast<double>(shards.size());
    if (shards.size() < count && (is_due || run.size() - i == count - shards.size())) shards.emplace_back();
    shards.back().push_back(run[i]);
  }
  return shards;
}

}  // namespace rushlight::compiler
