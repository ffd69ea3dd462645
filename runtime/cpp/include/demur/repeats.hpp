// Tell that a stream only repeats itself, as Python's repeats.py does.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <map>
#include <vector>

#include "verdict.hpp"

namespace demur::detail {

class Repeats {
 public:
  using Key = std::array<std::uint32_t, 3>;

  Repeats() = default;
  Repeats(const std::vector<Key>& recent, std::size_t period) : period_(period) {
    for (const Key& key : recent) remember(key);
  }

  // Whether this verdict continues a run of repeats. If not, it may start one.
  bool go_on(const Verdict& verdict) {
    const float numbers[] = {verdict.score, verdict.confidence, verdict.first_logit};
    if (std::isnan(numbers[0] + numbers[1] + numbers[2])) {
      period_ = 0;
      return false;
    }
    Key key{};
    std::memcpy(key.data(), numbers, sizeof numbers);
    bool goes_on = period_ && period_ <= keys_.size() && keys_[keys_.size() - period_] == key;
    if (!goes_on) {
      const bool was_doubled = is_doubled();
      const auto found = last_seen_.find(key);
      period_ = found == last_seen_.end() ? 0 : count_ - found->second;
      goes_on = was_doubled && is_doubled();
    }
    remember(key);
    return goes_on;
  }

  // Verdicts in a round of the repeats; 0 after a new verdict.
  std::size_t period() const { return period_; }
  bool is_doubled() const { return period_ && period_ <= kBuffers; }

  bool is_frozen(std::int64_t repeats) const {
    return static_cast<std::size_t>(repeats) >= std::max(kFewestRepeats, kFewestRounds * period_);
  }

  // A saved state keeps one round.
  std::vector<Key> recent() const {
    const auto kept = std::min(std::max(period_, kBuffers), keys_.size());
    return {keys_.end() - static_cast<std::ptrdiff_t>(kept), keys_.end()};
  }

 private:
  static constexpr std::size_t kBuffers = 32, kFewestRepeats = 20, kFewestRounds = 8;
  static constexpr std::size_t kRemembered = 1 << 14;

  void remember(const Key& key) {
    keys_.push_back(key);
    last_seen_[key] = count_++;
    if (keys_.size() <= kRemembered) return;
    if (count_ - last_seen_[keys_.front()] > kRemembered) last_seen_.erase(keys_.front());
    keys_.pop_front();
  }

  std::size_t count_ = 0, period_ = 0;
  std::deque<Key> keys_;
  std::map<Key, std::size_t> last_seen_;
};

}  // namespace demur::detail
