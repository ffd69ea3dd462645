// JSON for a struct that lists its fields. nlohmann/json's own macro needs 3.9, and JetPack 5's
// Ubuntu has 3.7.3.
#pragma once

#include <nlohmann/json.hpp>

namespace demur {

template <class T, class = typename T::HasFields>
void to_json(nlohmann::json& json, const T& value) {
  T::fields(value, [&](const char* name, const auto& field) { json[name] = field; });
}

template <class T, class = typename T::HasFields>
void from_json(const nlohmann::json& json, T& value) {
  T::fields(value, [&](const char* name, auto& field) { json.at(name).get_to(field); });
}

}  // namespace demur
