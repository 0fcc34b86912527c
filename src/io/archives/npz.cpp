#include "io/archives/npz.h"

#include <algorithm>
#include <set>

#include "base/letter_case.h"
#include "base/paths.h"
#include "base/text.h"
#include "base/throw.h"
#include "format/identify.h"
#include "io/archives/zip.h"
#include "os/files.h"

namespace rushlight::io {
namespace {

constexpr std::string_view kSuffix = ".npy";

std::vector<Array> read_npz(const Bytes& file) {
  verify_zip(file, [](const Bytes&) {});
  std::vector<Array> arrays;
  for (const auto& [name, content] : read_zip(file)) {
    // Archivers add these.
    if (name.ends_with('/') || name.starts_with("__MACOSX/")) continue;
    if (!lower_case(name).ends_with(kSuffix))
      malformed("it is no .npz file; it is {}", format::identify(file.text()).description);
    arrays.push_back(read_npy(name.substr(0, name.size() - kSuffix.size()), content.text()));
  }
  return arrays;
}

/// NumPy numbers the arrays that it was given no name for.
bool has_name(const Array& array) { return !array.name.empty() && !array.name.starts_with("arr_"); }

std::string names_of(const std::vector<Port>& ports) {
  return join(ports, ", ", [](const Port& port) { return port.name; });
}

/// Export turns the names of arguments to lower case.
std::vector<size_t> ports_named(const std::string& name, const std::vector<Port>& ports) {
  std::vector<size_t> same;
  std::vector<size_t> alike;
  for (size_t index = 0; index < ports.size(); ++index) {
    if (ports[index].name == name) same.push_back(index);
    if (lower_case(ports[index].name) == lower_case(name)) alike.push_back(index);
  }
  return same.empty() ? alike : same;
}

/// A `.npy` file goes by its position, which would surprise one who names files after inputs. One such name
/// alone may be chance, as when an earlier result `y.npy` is the first input of `forward(x, y)`.
void refuse_misleading_names(const std::vector<Port>& ports,
                             const std::vector<std::filesystem::path>& paths) {
  std::vector<std::string> stems(paths.size());
  std::vector<std::string> names(ports.size());
  std::ranges::transform(paths, stems.begin(),
                         [](const auto& path) { return lower_case(to_utf8(path.stem())); });
  std::ranges::transform(ports, names.begin(), [](const Port& port) { return lower_case(port.name); });
  std::set<std::string> misplaced;
  for (size_t i = 0; i < std::min(stems.size(), names.size()); ++i) {
    if (stems[i] != names[i] && std::ranges::count(names, stems[i]) > 0) misplaced.insert(stems[i]);
  }
  if (misplaced.size() > 1)
    fail(ErrorKind::kInput,
         "the files have the inputs' names in another order; .npy files go by position, so give them as {}, "
         "or rename them",
         names_of(ports));
}

}  // namespace

std::vector<Array> read_arrays(const std::filesystem::path& path) {
  const Bytes file = os::map_file(path);
  try {
    std::vector<Array> arrays =
        file.text().starts_with("PK") ? read_npz(file) : std::vector{read_npy("", file.text())};
    os::throw_if_changed(file);
    return arrays;
  } catch (const Error& error) {
    fail(error.kind(), "cannot read {}: {}", to_utf8(path), error.what());
  }
}

std::vector<Array> in_order_of(const std::vector<Port>& ports, std::vector<Array> arrays) {
  if (arrays.size() != ports.size()) return arrays;
  std::vector<const Array*> chosen(ports.size());
  std::vector<const Array*> others;
  for (const Array& array : arrays) {
    const std::vector<size_t> named = ports_named(array.name, ports);
    const auto free = std::ranges::find(named, nullptr, [&](size_t port) { return chosen[port]; });
    if (free == named.end() && !named.empty())
      fail(ErrorKind::kInput, "two arrays are named '{}', but the model takes {}", array.name,
           names_of(ports));
    if (named.empty()) {
      others.push_back(&array);
    } else {
      chosen[*free] = &array;
    }
  }
  // Once names have changed the order, that of arrays with other names says nothing.
  std::vector<Array> ordered;
  for (auto other = others.begin(); const Array* array : chosen) {
    const bool is_other = array == nullptr;
    if (is_other) array = *other++;
    if (is_other && others.size() > 1 && has_name(*array) && array != &arrays[ordered.size()])
      fail(ErrorKind::kInput, "the array '{}' has none of the names {}, though others do; rename it",
           array->name, names_of(ports));
    ordered.push_back(*array);
  }
  return ordered;
}

std::vector<Array> read_inputs(const std::vector<Port>& ports,
                               const std::vector<std::filesystem::path>& paths) {
  std::vector<Array> arrays;
  for (const std::filesystem::path& path : paths)
    std::ranges::move(read_arrays(path), std::back_inserter(arrays));
  // The method itself refuses another type.
  const auto may_fit = [](const Array& array, const Port& port) {
    return !has_name(array) && (array.tensor.dtype == port.dtype || port.scale != 0);
  };
  if (std::ranges::equal(arrays, ports, may_fit)) refuse_misleading_names(ports, paths);
  return in_order_of(ports, std::move(arrays));
}

void write_arrays(const std::filesystem::path& path, const std::vector<Array>& arrays) {
  if (ending_of(path) == kSuffix) {
    if (arrays.size() != 1)
      fail(ErrorKind::kInput, "there are {} outputs, and a .npy file holds one; name a .npz file",
           arrays.size());
    return os::write_file(path, write_npy(arrays[0].tensor));
  }
  std::vector<ZipEntry> entries;
  entries.reserve(arrays.size());
  for (const Array& array : arrays)
    entries.push_back({array.name + std::string(kSuffix), Bytes::holding(write_npy(array.tensor))});
  os::write_file(path, write_zip(entries));
}

}  // namespace rushlight::io
