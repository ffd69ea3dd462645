// The weights of an antialiased resize along one axis, in the fixed point that Pillow uses.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

namespace demur::detail {

constexpr int kFractionBits = 22;

inline double sinc(double x) {
  constexpr double kPi = 3.14159265358979323846;
  return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x);
}

struct Filter {
  double reach;
  double (*weight)(double);
};

inline Filter filter_named(const std::string& name) {
  if (name == "box") return {0.5, [](double x) { return x > -0.5 && x <= 0.5 ? 1.0 : 0.0; }};
  if (name == "lanczos")
    return {3, [](double x) { return std::abs(x) < 3 ? sinc(x) * sinc(x / 3) : 0; }};
  if (name == "hamming") {
    return {1, [](double x) {
              return std::abs(x) < 1 ? sinc(x) * (0.54 + 0.46 * std::cos(std::acos(-1.0) * x)) : 0;
            }};
  }
  if (name == "bicubic") {
    return {
        2, [](double x) {
          x = std::abs(x);
          return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((5 - x) * x - 8) * x + 4) / 2 : 0;
        }};
  }
  return {1, [](double x) { return std::max(1 - std::abs(x), 0.0); }};
}

// The source pixels that make one result. With no weights, it is padding.
struct Window {
  int first = 0;
  std::vector<std::int32_t> weights;
};

inline Window window(const Filter& filter, int first, int end, double centre, double spread) {
  std::vector<double> exact;
  double total = 0;
  for (int x = first; x < end; ++x) {
    total += exact.emplace_back(filter.weight((x - centre + 0.5) * (1 / spread)));
  }
  Window made{first, {}};
  for (const double weight : exact) {
    made.weights.push_back(
        static_cast<std::int32_t>(std::lround(weight / total * (1 << kFractionBits))));
  }
  return made;
}

// An axis of `size` pixels, and the edges of the part that is scaled. Pillow holds those as floats.
struct Span {
  int size = 0;
  float low = 0, high = 0;

  explicit Span(int whole = 0) : size(whole), high(static_cast<float>(whole)) {}
};

// For `count` pixels from `start`, of a span that is scaled to `scaled` pixels.
inline std::vector<Window> windows(const std::string& method, const Span& span, int scaled,
                                   int start, int count) {
  const int size = span.size;
  const Filter filter = filter_named(method);
  const double step = static_cast<double>(span.high - span.low) / scaled,
               spread = std::max(step, 1.0);
  std::vector<Window> made(static_cast<std::size_t>(count));
  double walked = step / 2;  // added up, not multiplied, so that ties fall as Pillow's do
  for (int at = 0; at < std::min(scaled, start + count); ++at, walked += step) {
    if (at < start) continue;
    Window& own = made[static_cast<std::size_t>(at - start)];
    if (method == "nearest") {
      own = {std::min(static_cast<int>(walked), size - 1), {1 << kFractionBits}};
      continue;
    }
    const double centre = span.low + (at + 0.5) * step, reach = filter.reach * spread;
    own = window(filter, std::max(static_cast<int>(centre - reach + 0.5), 0),
                 std::min(static_cast<int>(centre + reach + 0.5), size), centre, spread);
  }
  return made;
}

inline std::uint8_t to_level(std::int32_t sum) {
  const std::int32_t rounded = (sum + (1 << (kFractionBits - 1))) >> kFractionBits;
  return static_cast<std::uint8_t>(std::clamp(rounded, 0, 255));
}

}  // namespace demur::detail
