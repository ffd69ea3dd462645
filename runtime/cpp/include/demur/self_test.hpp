// Inputs with known answers, which show that a provider computes what was calibrated.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <vector>

#include "preparing.hpp"
#include "verdict.hpp"

namespace demur::detail {

using Pixels = std::vector<std::uint8_t>;

// As docs/file-format.md defines it.
inline Pixels synthetic_image(std::uint32_t seed, const Preparation& form) {
  Pixels pixels;
  for (int y = 0; y < form.height; ++y) {
    for (int x = 0; x < form.width; ++x) {
      for (int channel = 0; channel < form.channels; ++channel) {
        const int cell = (y * 8 / form.height * 8 + x * 8 / form.width) * form.channels + channel;
        std::uint32_t mixed = (static_cast<std::uint32_t>(cell) + seed * 1009u) * 2654435761u;
        mixed = (mixed ^ (mixed >> 15)) * 2246822519u;
        pixels.push_back(static_cast<std::uint8_t>(mixed >> 24));
      }
    }
  }
  return pixels;
}

// One for each of the card's vectors, and then its dead frame, if it has one.
inline std::vector<Pixels> self_test_images(const nlohmann::json& card, const Preparation& form) {
  std::vector<Pixels> images;
  for (const auto& vector : card.at("self_test"))
    images.push_back(synthetic_image(vector.at("seed"), form));
  if (card.contains("dead_level") && !card.at("dead_level").is_null()) {
    images.emplace_back(static_cast<std::size_t>(form.height * form.width * form.channels),
                        card.at("dead_level").get<std::uint8_t>());
  }
  return images;
}

// Whether it is the right verdict on the image at this place among those.
inline bool passes(const nlohmann::json& card, std::size_t place, const Verdict& verdict) {
  constexpr float kDeadScore = 1e6;
  const bool is_below = verdict.score <= card.at("threshold").get<float>();
  if (verdict.rejected == is_below || (is_below && !verdict.reason.empty())) return false;
  if (place == card.at("self_test").size())
    return !(verdict.score < kDeadScore / 2) && verdict.reason == "corrupted";
  const auto& vector = card.at("self_test").at(place);
  const auto within = [&](float value, const std::string& key) {
    return std::abs(value - vector.at(key).get<double>()) <=
           vector.at(key + "_tolerance").get<double>();
  };
  return verdict.index == vector.at("index").get<int>() && within(verdict.score, "score") &&
         within(verdict.confidence, "confidence");
}

}  // namespace demur::detail
