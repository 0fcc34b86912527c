#include "driver/arrays.h"

#include <algorithm>

#include "base/throw.h"
#include "format/identify.h"
#include "host/files.h"
#include "import/zip.h"

namespace rushlight::driver {

constexpr std::string_view kSuffix = ".npy";

std::vector<Array> read_arrays(const std::filesystem::path& path) {
  const Bytes file = host::map_file(path);
  try {
    if (!file.text().starts_with("PK")) return {host::read_npy("", file.text())};
    std::vector<Array> arrays;
    for (const auto& [name, content] : import::read_zip(file)) {
      if (!name.ends_with(kSuffix))
        malformed("it is no .npz file; it is {}", format::identify(file.text()).description);
      arrays.push_back(host::read_npy(name.substr(0, name.size() - kSuffix.size()), content.text()));
    }
    return arrays;
  } catch (const Error& error) {
    fail(error.kind(), "cannot read {}: {}", path.string(), error.what());
  }
}

std::vector<Array> read_arrays(const std::vector<std::filesystem::path>& paths) {
  std::vector<Array> arrays;
  for (const std::filesystem::path& path : paths)
    std::ranges::move(read_arrays(path), std::back_inserter(arrays));
  return arrays;
}

std::vector<Array> in_order_of(const std::vector<Port>& ports, std::vector<Array> arrays) {
  std::vector<Array> by_name;
  for (const Port& port : ports) {
    const auto found = std::ranges::find(arrays, port.name, &Array::name);
    if (found == arrays.end()) return arrays;
    by_name.push_back(*found);
  }
  return by_name.size() == arrays.size() ? by_name : arrays;
}

void write_arrays(const std::filesystem::path& path, const std::vector<Array>& arrays) {
  if (path.extension() == kSuffix) {
    if (arrays.size() != 1)
      fail(ErrorKind::kInput, "there are {} outputs, and a .npy file holds one; name a .npz file",
           arrays.size());
    return host::write_file(path, host::write_npy(arrays[0].tensor));
  }
  std::vector<import::ZipEntry> entries;
  entries.reserve(arrays.size());
  for (const Array& array : arrays)
    entries.push_back({array.name + std::string(kSuffix), Bytes::holding(host::write_npy(array.tensor))});
  host::write_file(path, import::write_zip(entries));
}

}  // namespace rushlight::driver
