#include "os/platform.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <vector>

#include "os/windows/win32.h"

namespace rushlight::os {

CpuFeatures arm_features() {
  constexpr DWORD kDotProducts = 43;
  return {.dot_products = IsProcessorFeaturePresent(kDotProducts) != 0};
}

// Those of the highest class of efficiency, which are the fastest.
int usable_cores() {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  ULONG bytes = 0;
  GetSystemCpuSetInformation(nullptr, 0, &bytes, nullptr, 0);
  std::vector<std::byte> list(bytes);
  GetSystemCpuSetInformation(reinterpret_cast<SYSTEM_CPU_SET_INFORMATION*>(list.data()), bytes, &bytes,
                             nullptr, 0);
  std::vector<BYTE> classes;
  for (size_t at = 0; at < list.size();) {
    const auto& entry = *reinterpret_cast<const SYSTEM_CPU_SET_INFORMATION*>(&list[at]);
    if (entry.Size == 0) break;
    // A process that spans several groups of 64 has no mask.
    if (allowed == 0 || (allowed >> entry.CpuSet.LogicalProcessorIndex & 1) != 0)
      classes.push_back(entry.CpuSet.EfficiencyClass);
    at += entry.Size;
  }
  return classes.empty() ? 1 : static_cast<int>(std::ranges::count(classes, std::ranges::max(classes)));
}

int64_t usable_memory() {
  MEMORYSTATUSEX memory{.dwLength = sizeof memory};
  GlobalMemoryStatusEx(&memory);
  return static_cast<int64_t>(memory.ullTotalPhys);
}

int64_t file_clock() {
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  return nanoseconds(uint64_t{now.dwHighDateTime} << 32 | now.dwLowDateTime);
}

double thread_milliseconds() {
  FILETIME unused;
  FILETIME kernel{};
  FILETIME user{};
  GetThreadTimes(GetCurrentThread(), &unused, &unused, &kernel, &user);
  const auto ticks = [](FILETIME time) { return uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime; };
  return 1e-4 * static_cast<double>(ticks(kernel) + ticks(user));
}

std::string local_time(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  localtime_s(&parts, &now);
  // Templates are written for Unix, where a number without its leading zero is "%-d".
  std::string own = format;
  for (size_t at = 0; (at = own.find('%', at)) < own.size(); at += 2) {
    if (own[at + 1] == '-') own[at + 1] = '#';
  }
  const LenientLibrary lenient;
  std::array<char, 1024> text{};
  return {text.data(), std::strftime(text.data(), text.size(), own.c_str(), &parts)};
}

// Large pages need a privilege that apps lack.
void prefer_huge_pages(void* /*data*/, size_t /*bytes*/) {}

std::filesystem::path program_path() {
  std::wstring path(32768, L'\0');
  path.resize(GetModuleFileNameW(nullptr, path.data(), static_cast<DWORD>(path.size())));
  return path;
}

int fork_count() { return 0; }
void after_each_fork(void (* /*function*/)()) {}

// Some standard libraries would poll.
void wait_while(std::atomic<uint32_t>& word, uint32_t value) {
  WaitOnAddress(&word, &value, sizeof value, INFINITE);
}
void wake_all(std::atomic<uint32_t>& word) { WakeByAddressAll(&word); }

void set_environment_variable(const char* name, const std::string& value) { _putenv_s(name, value.c_str()); }

}  // namespace rushlight::os
