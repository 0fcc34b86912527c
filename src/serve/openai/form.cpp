// RFC 7578. Each part follows a line of two dashes and the boundary, and two more dashes end the last such
// line.

#include "serve/openai/form.h"

#include "base/letter_case.h"
#include "base/text.h"
#include "base/throw.h"

namespace rushlight::serve {
namespace {

constexpr size_t kMostFields = 64;
constexpr size_t kMostHeaderBytes = 4096;
constexpr size_t kLongestBoundary = 70;

/// Of a header such as `form-data; name="file"`. Empty if it is absent.
std::string_view parameter_of(std::string_view header, std::string_view name) {
  for (size_t at = header.find(';'); at < header.size();) {
    const size_t start = std::min(header.find_first_not_of("; \t", at), header.size());
    const size_t sign = header.find('=', start);
    if (sign == std::string_view::npos) break;
    const bool is_quoted = header.substr(sign + 1).starts_with('"');
    const size_t first = sign + (is_quoted ? 2 : 1);
    const size_t end = header.find_first_of(is_quoted ? "\"" : "; \t", first);
    if (lower_case(header.substr(start, sign - start)) == name) return header.substr(first, end - first);
    at = header.find(';', end);
  }
  return {};
}

std::string_view name_in(std::string_view headers) {
  for (const std::string_view line : split(headers, "\r\n")) {
    if (lower_case(line).starts_with("content-disposition:")) return parameter_of(line, "name");
  }
  return {};
}

}  // namespace

Form read_form(std::string_view content_type, const Bytes& body) {
  const std::string_view boundary = parameter_of(content_type, "boundary");
  if (!lower_case(content_type).starts_with("multipart/form-data") || boundary.empty() ||
      boundary.size() > kLongestBoundary)
    fail(ErrorKind::kInput, "the request must be multipart/form-data, with a boundary");
  const std::string delimiter = "\r\n--" + std::string(boundary);
  const std::string_view all = body.text();
  const auto expect = [](bool is_whole) {
    if (!is_whole) fail(ErrorKind::kInput, "the request's form is damaged or cut off");
  };
  size_t at = all.find(delimiter.substr(2));
  expect(at != std::string_view::npos);
  Form form;
  for (at += delimiter.size() - 2; !all.substr(at).starts_with("--");) {
    const size_t header_bytes = all.substr(at, kMostHeaderBytes).find("\r\n\r\n");
    expect(header_bytes != std::string_view::npos);
    const size_t start = at + header_bytes + 4;
    const size_t end = all.find(delimiter, start);
    expect(end != std::string_view::npos);
    if (form.size() == kMostFields)
      fail(ErrorKind::kInput, "the request's form has more than {} fields", kMostFields);
    form.emplace(name_in(all.substr(at, header_bytes)), body.slice(start, end - start));
    at = end + delimiter.size();
  }
  return form;
}

}  // namespace rushlight::serve
