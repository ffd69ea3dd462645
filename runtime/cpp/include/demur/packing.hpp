// A guard's six outputs as one, so that a GPU returns them in one copy: Python's format/packing.py.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace demur::detail {

// Float, N x (5 + classes): the label, confidence, score, reject and reason, and then the logits.
constexpr const char* kPacked = "demur/packed";
constexpr std::size_t kScalars = 5;

// Protobuf's encoding. The fields' numbers are those of onnx.proto.

inline std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value > 127; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

inline std::string number_field(unsigned field, std::int64_t value) {
  return varint(field << 3) + varint(static_cast<std::uint64_t>(value));
}

inline std::string bytes_field(unsigned field, const std::string& bytes) {
  return varint(field << 3 | 2) + varint(bytes.size()) + bytes;
}

// A graph's node, with one integer attribute or none.
inline std::string node(const std::string& operation, const std::vector<std::string>& inputs,
                        const std::string& output, const std::string& attribute = {},
                        int value = 0) {
  constexpr unsigned kNode = 1, kInput = 1, kOutput = 2, kOperation = 4, kAttribute = 5;
  constexpr unsigned kName = 1, kInteger = 3, kKind = 20, kIsAnInteger = 2;
  std::string fields = bytes_field(kOutput, output) + bytes_field(kOperation, operation);
  for (const std::string& input : inputs) fields += bytes_field(kInput, input);
  if (!attribute.empty()) {
    const std::string integer = number_field(kInteger, value) + number_field(kKind, kIsAnInteger);
    fields += bytes_field(kAttribute, bytes_field(kName, attribute) + integer);
  }
  return bytes_field(kNode, fields);
}

// The model with kPacked as a further output. A second graph at its end is merged into the first.
inline std::string with_packed_output(const std::string& model) {
  constexpr unsigned kGraph = 7, kInitializer = 5, kGraphOutput = 12, kOutputName = 1;
  constexpr unsigned kSizes = 1, kElement = 2, kIntegers = 7, kTensorName = 8;
  constexpr int kFloat = 1, kInt64 = 7;
  const std::string prefix = std::string(kPacked) + "/", as_column = prefix + "column";
  std::string graph = bytes_field(
      kInitializer, bytes_field(kTensorName, as_column) + number_field(kSizes, 2) +
                        number_field(kElement, kInt64) + number_field(kIntegers, -1) +
                        number_field(kIntegers, 1));
  std::vector<std::string> columns;
  for (const std::string name : {"label", "confidence", "score", "reject", "reason"}) {
    const bool is_float = name == "confidence" || name == "score";
    const std::string floats = is_float ? name : prefix + "float/" + name;
    if (!is_float) graph += node("Cast", {name}, floats, "to", kFloat);
    graph += node("Reshape", {floats, as_column}, columns.emplace_back(prefix + name));
  }
  columns.emplace_back("logits");
  graph += node("Concat", columns, kPacked, "axis", 1);
  graph += bytes_field(kGraphOutput, bytes_field(kOutputName, kPacked));
  return model + bytes_field(kGraph, graph);
}

}  // namespace demur::detail
