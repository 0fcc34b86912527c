#pragma once

#include <cstring>
#include <map>

#include "format/plan.h"
#include "format/pte_generated.h"
#include "ir/list.h"
#include "rushlight/bytes.h"

namespace rushlight::import::pte {

namespace schema = rushlight::pte;
using format::text_of;
using ir::List;

/// An absent vector is empty.
template <class T>
auto items(const flatbuffers::Vector<T>* vector) {
  using Item = typename flatbuffers::Vector<T>::return_type;
  List<std::conditional_t<std::is_integral_v<Item>, int64_t, Item>> all;
  if (!format::is_aligned(vector)) malformed("a list in it is not aligned");
  for (uint32_t i = 0; i < format::length_of(vector); ++i) all.push_back(vector->Get(i));
  return all;
}

template <class T>
auto item(const flatbuffers::Vector<T>* vector, int64_t index) {
  if (index < 0 || index >= format::length_of(vector))
    malformed("it refers to item {} of {}", index, format::length_of(vector));
  if (!format::is_aligned(vector)) malformed("a list in it is not aligned");
  return vector->Get(index);
}

template <class T>
const T& present(const T* table) {
  if (table == nullptr) malformed("a part of it is missing");
  return *table;
}

/// Throws unless it lies within `bytes`.
Bytes part_of(const Bytes& bytes, uint64_t offset, uint64_t size);

template <class T>
T number_at(const Bytes& bytes, size_t offset) {
  T number{};
  std::memcpy(&number, part_of(bytes, offset, sizeof number).data(), sizeof number);
  return number;
}

/// A verified `.pte` file, with the `.ptd` files that hold its weights.
class File {
 public:
  File(Bytes bytes, const std::vector<Bytes>& data_files);

  const schema::Program& program() const { return *program_; }
  List<std::string> method_names() const;
  /// Whether Rushlight wrote it for its own runtime.
  bool is_ours() const;

  Bytes segment(int64_t index) const;
  Bytes payload(const schema::Delegate& delegate) const;
  Bytes named(std::string_view name) const;
  /// Of a constant, or the first value of state. It is empty for any other tensor.
  Bytes data_of(const schema::Tensor& tensor, uint64_t size) const;

 private:
  void add_data_file(const Bytes& file);

  Bytes bytes_;
  Bytes segments_;
  const schema::Program* program_;
  std::map<std::string, Bytes, std::less<>> named_;
  std::map<std::string, const schema::Layout*, std::less<>> layouts_;
  bool has_data_files_;
};

}  // namespace rushlight::import::pte
