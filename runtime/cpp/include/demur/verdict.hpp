// What a guard says of one image, and what it throws.
#pragma once

#include <stdexcept>
#include <string_view>

namespace demur {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The two views point into the Guard and live as long as it does.
struct Verdict {
  std::string_view label;
  int index;
  float confidence;
  float score;
  bool rejected;
  std::string_view reason;  // empty when accepted, or when the detector cannot tell
  float first_logit;        // with the score, it tells a repeated frame from a still scene
};

}  // namespace demur
