// How many frames it takes to bring one independent piece of evidence, as in Python's novelty.py.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

namespace demur::detail {

constexpr double kLongestTrack = 120;

// The last `suspect` levels get a mean of their own, so that a drift is no correlation.
inline double frames_a_piece(std::vector<double> levels, std::size_t suspect, double calibrated,
                             double spread) {
  constexpr double kLingering = 20, kClear = 3;
  const auto count = static_cast<double>(levels.size());
  const auto begin = levels.begin(), end = levels.end();
  const auto since = end - static_cast<std::ptrdiff_t>(std::min(suspect, levels.size()));
  for (const auto& [first, last] : {std::pair(begin, since), std::pair(since, end)}) {
    const double sum = std::accumulate(first, last, 0.0);
    for (auto at = first; at != last; ++at) *at -= sum / static_cast<double>(last - first);
  }
  std::vector<double> covariances;
  for (auto lagged = begin; lagged != end; ++lagged) {
    covariances.push_back(std::inner_product(lagged, end, begin, 0.0) / count);
  }
  const double variance = covariances[0];
  const double* lagged = covariances.data();
  const double nearby =
      std::accumulate(lagged + 1, lagged + std::min<std::size_t>(8, levels.size()), 0.0);
  const double close = std::min(2 * (variance + 2 * std::max(nearby, 0.0)), calibrated);
  double seen = 0;
  for (const std::size_t lags : {1, 8, 64}) {
    const auto width = static_cast<double>(lags);
    const double error = std::sqrt(width * close * std::min(width * variance, close) / count);
    double total = variance;
    for (std::size_t lag = 1; lag < covariances.size(); lag += lags) {
      const double* band = covariances.data() + lag;
      const double sum = std::accumulate(band, band + std::min(lags, levels.size() - lag), 0.0);
      if (sum > kClear * error) total += 2 * (lags == 64 ? 1.5 : 1) * sum;
    }
    seen = std::max(seen, total);
  }
  const auto lacking = [&](auto first, double usual) {
    const auto frames = static_cast<double>(end - first);
    const double least = usual * std::exp(-kClear * std::sqrt(2 * calibrated / frames));
    return std::max(1 - std::inner_product(first, end, first, 0.0) / frames / least, 0.0);
  };
  const double track = std::min(static_cast<double>(since - begin), kLongestTrack);
  const double young = lacking(begin, spread) * track * kLongestTrack / (kLongestTrack + count);
  return std::max({std::min(seen + young, kLongestTrack), lacking(since, spread / 2) * kLingering, calibrated});
}

}  // namespace demur::detail
