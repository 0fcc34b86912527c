#include "host/platform.h"

#include <gtest/gtest.h>
#include <sched.h>

#include "host/files.h"
#include "host/tools.h"

namespace rushlight::host {
namespace {

int cores_with(std::initializer_list<std::pair<std::string, std::string>> files) {
  const Workspace root;
  for (const auto& [name, content] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    write_file(root / name, content);
  }
  return usable_cores(root / "");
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
}  // namespace rushlight::host
