#include "os/platform.h"

#include <gtest/gtest.h>
#include <sched.h>

#include "os/files.h"
#include "os/linux/limits.h"
#include "process/tools.h"

namespace rushlight::os {
namespace {

using Files = std::initializer_list<std::pair<std::string, std::string>>;

template <class Result>
Result ask_with(Result (*ask)(const std::filesystem::path&), Files files) {
  const process::Workspace root;
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, content);
  }
  return ask(root / "");
}

int cores_with(Files files) { return ask_with(usable_cores, files); }
int64_t memory_with(Files files) { return ask_with(usable_memory, files); }

TEST(Platform, MemoryFollowsEveryCgroupAbove) {
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "0::/a\n"}, {"sys/fs/cgroup/a/memory.max", "max\n"}}),
            memory_with({}));
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "0::/a/b:c/d\n"},
                         {"sys/fs/cgroup/a/memory.max", "7000\n"},
                         {"sys/fs/cgroup/a/b:c/memory.max", "5000\n"},
                         {"sys/fs/cgroup/a/b:c/d/memory.max", "max\n"},
                         {"sys/fs/cgroup/other/memory.max", "1000\n"}}),
            5000);
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "3:cpu:/b\n2:memory:/a\n"},
                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"},
                         {"sys/fs/cgroup/memory/a/memory.limit_in_bytes", "6000\n"}}),
            6000);
  // A container sees its own group at the top.
  EXPECT_EQ(memory_with({{"proc/self/cgroup", "2:memory:/docker/1\n"},
                         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n"}}),
            4000);
}

TEST(Platform, CoresFollowAffinityQuotaAndCapacity) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  const int all = CPU_COUNT(&allowed);
  EXPECT_EQ(cores_with({{"proc/self/cgroup", "0::/a\n"}, {"sys/fs/cgroup/a/cpu.max", "max 100000\n"}}), all);
  EXPECT_EQ(cores_with({{"proc/self/cgroup", "0::/a/b\n"}, {"sys/fs/cgroup/a/cpu.max", "150000 100000\n"}}),
            1);
  EXPECT_EQ(cores_with({{"proc/self/cgroup", "3:memory:/\n2:cpu,cpuacct:/\n"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "20000"},
                        {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}}),
            1);
  EXPECT_EQ(
      cores_with({{"sys/devices/system/cpu/cpu" + std::to_string(sched_getcpu()) + "/cpu_capacity", "1024"}}),
      1);
}

}  // namespace
}  // namespace rushlight::os
