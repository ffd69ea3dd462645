// What a guard promises, as its card states it.
#pragma once

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

namespace demur {

// At most `rate` of the images of the other classes are accepted as this one.
struct Escape {
  std::string label;
  double rate;
};

// With `confidence`, at most `rate` of right answers are rejected, or of accepted answers are wrong.
// An answer with an escape rate has that promise instead.
struct Promise {
  enum class Kind { FalseReject, MaxError } kind;
  double rate;
  double confidence;
  bool per_class;
  std::vector<Escape> escapes = {};

  std::string text() const {
    std::ostringstream words;
    for (const Escape& escape : escapes) {
      words << "at most " << 100 * escape.rate << "% of images that are not \"" << escape.label
            << "\" are accepted as it, and ";
    }
    words << "at most " << 100 * rate << "% of " << (escapes.empty() ? "" : "the other ")
          << (kind == Kind::MaxError ? "accepted answers are wrong" : "right answers are rejected")
          << (per_class ? ", in each class (rare ones together)" : "")
          << (escapes.empty() ? ", with " : ", each with ") << 100 * confidence << "% confidence";
    if (confidence == 0.5 && (kind == Kind::FalseReject || !escapes.empty())) {
      words << (kind == Kind::FalseReject ? " (on average)" : " (escapes on average)");
    }
    return words.str();
  }
};

namespace detail {

inline Promise promise_of(const nlohmann::json& card) {
  using nlohmann::json;
  const bool on_errors = card.at("false_reject").is_null();
  const json per_class = card.value("per_class", json());  // before format 4, the offsets show it
  Promise promise{on_errors ? Promise::Kind::MaxError : Promise::Kind::FalseReject,
                  card.at(on_errors ? "max_error" : "false_reject"), card.at("confidence"),
                  per_class.is_null() ? !card.value("class_offsets", json::array()).empty()
                                      : per_class.get<bool>()};
  const json rates = card.value("max_escape", json::object());
  for (const auto& name : card.at("classes")) {
    const auto label = name.get<std::string>();
    if (rates.contains(label)) promise.escapes.push_back({label, rates.at(label)});
  }
  return promise;
}

}  // namespace detail
}  // namespace demur
