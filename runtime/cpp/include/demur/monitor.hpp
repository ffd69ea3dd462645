// Tell that a stream has drifted or frozen, as Python's Monitor does. docs/field.md has the method.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "fields.hpp"
#include "verdict.hpp"

namespace demur {

// Frames are counted from 0, over all the verdicts that the monitor was given.
struct Alarm {
  std::string cause;  // "drift" or "frozen"; empty for no alarm
  std::int64_t since = 0, frame = 0;
  double rejected = 0, expected = 0;  // the share since then, and at calibration
  double shift = 0;                   // of the scores, in standard deviations

  std::string text() const {
    std::ostringstream words;
    words << cause << " since frame " << since << ": " << std::lround(100 * rejected)
          << "% are rejected, against " << std::lround(100 * expected) << "% at calibration";
    return words.str();
  }

  using HasFields = void;
  template <class Self, class Visit>
  static void fields(Self& self, Visit visit) {
    visit("cause", self.cause);
    visit("since", self.since);
    visit("frame", self.frame);
    visit("rejected", self.rejected);
    visit("expected", self.expected);
    visit("shift", self.shift);
  }
};

// Watches one stream, in order. Guard::monitor makes one.
class Monitor {
 public:
  static constexpr double kDefaultFrames = 300000;

  Monitor(const nlohmann::json& baseline, double frames, const std::string& state) {
    if (!(frames >= 100 && std::isfinite(frames))) {
      throw Error("So few frames between false alarms are unusable. Give 100 or more.");
    }
    try {
      baseline.at("edges").get_to(edges_);
      baseline.at("class_levels").get_to(class_levels_);
      steepness_ = baseline.at("steepness");
      const double roughness = baseline.at("roughness");
      smooth_ = std::max(roughness - kSmoother, 0.6 * roughness) + 1e-9;
      expected_ = baseline.at("rejected");
      state_.edges = edges_;
      state_.slow_roughness = smooth_ / 2;
      if (!state.empty()) nlohmann::json::parse(state).get_to(state_);
    } catch (const nlohmann::json::exception& error) {
      throw Error(std::string("The monitor's state or baseline is damaged: ") + error.what());
    }
    if (state_.edges != edges_)
      throw Error("The monitor's state belongs to another guard. Drop it.");
    limit_ = std::max(std::log(frames * steepness_ * kAllowance), 1.0) / steepness_;
  }

  // An alarm as it begins. Another of its cause comes only after the stream has recovered.
  std::optional<Alarm> update(const Verdict& verdict) {
    ++state_.frames;
    const bool named =
        verdict.index >= 0 && static_cast<std::size_t>(verdict.index) < class_levels_.size();
    if (!named && verdict.score == INFINITY)
      return {};  // an empty crop shows nothing of the camera
    const auto above = std::isfinite(verdict.score)
                           ? std::lower_bound(edges_.begin(), edges_.end(), verdict.score)
                           : edges_.end();
    const double level = kLevelStep * (static_cast<double>(above - edges_.begin()) -
                                       static_cast<double>(edges_.size()) / 2);
    const double excess =
        level - (named ? class_levels_[static_cast<std::size_t>(verdict.index)] : 0);

    if (is_repeat(verdict)) {
      extend(state_.repeats, verdict, excess);
      return raise("frozen", state_.repeats, state_.repeats.frames >= kFrozenFrames);
    }
    state_.repeats = {};

    const double step = excess - kAllowance;
    const double total = state_.total + step * pace(level, verdict.rejected || step < 0);
    state_.total = std::clamp(total, 0.0, limit_);
    if (total <= 0) {
      state_.drift = {};
      return {};
    }
    extend(state_.drift, verdict, excess);
    return raise("drift", state_.drift, total >= limit_);
  }

  // The alarm that still holds.
  std::optional<Alarm> alarm() const {
    for (const Stretch* stretch : {&state_.repeats, &state_.drift}) {
      if (!stretch->alarm.cause.empty()) return stretch->alarm;
    }
    return {};
  }

  // JSON, from which Guard::monitor goes on.
  std::string state() const { return nlohmann::json(state_).dump(); }

 private:
  static constexpr double kLevelStep = 0.25, kAllowance = 0.3, kSmoother = 0.1;
  static constexpr double kSlowChange = 1.0 / 64, kBurst = 3, kLeastPace = 1.0 / 40;
  static constexpr std::int64_t kFrozenFrames = 20;
  static constexpr std::size_t kRemembered = 32;

  struct Stretch {
    std::int64_t since = 0, frames = 0, rejected = 0;
    double levels = 0;
    Alarm alarm;
    using HasFields = void;
    template <class Self, class Visit>
    static void fields(Self& self, Visit visit) {
      visit("since", self.since);
      visit("frames", self.frames);
      visit("rejected", self.rejected);
      visit("levels", self.levels);
      visit("alarm", self.alarm);
    }
  };

  struct State {
    std::vector<double> edges;
    double level = 0, fast_roughness = 0, slow_roughness = 0, total = 0;
    std::int64_t frames = 0;
    Stretch drift, repeats;
    std::vector<std::array<std::uint32_t, 3>> recent;
    using HasFields = void;
    template <class Self, class Visit>
    static void fields(Self& self, Visit visit) {
      visit("edges", self.edges);
      visit("level", self.level);
      visit("fast_roughness", self.fast_roughness);
      visit("slow_roughness", self.slow_roughness);
      visit("total", self.total);
      visit("frames", self.frames);
      visit("drift", self.drift);
      visit("repeats", self.repeats);
      visit("recent", self.recent);
    }
  };

  bool is_repeat(const Verdict& verdict) {
    const float numbers[] = {verdict.score, verdict.confidence, verdict.first_logit};
    if (std::isnan(numbers[0] + numbers[1] + numbers[2])) return false;
    std::array<std::uint32_t, 3> key{};
    std::memcpy(key.data(), numbers, sizeof numbers);
    auto& recent = state_.recent;
    if (std::find(recent.begin(), recent.end(), key) != recent.end()) return true;
    recent.push_back(key);
    if (recent.size() > kRemembered) recent.erase(recent.begin());
    return false;
  }

  double pace(double level, bool always_counts) {
    const double step = std::min((level - state_.level) * (level - state_.level), 1.0);
    state_.level = level;
    state_.fast_roughness += steepness_ / 2 * (step - state_.fast_roughness);
    state_.slow_roughness += kSlowChange * (step - state_.slow_roughness);
    const double roughness = std::min(kBurst * state_.fast_roughness, state_.slow_roughness);
    const double own = std::pow(roughness / smooth_, 12);
    return std::min(std::max(own, always_counts ? kLeastPace / steepness_ : 0), 1.0);
  }

  void extend(Stretch& stretch, const Verdict& verdict, double excess) const {
    if (!stretch.frames) stretch.since = state_.frames - 1;
    ++stretch.frames;
    stretch.rejected += verdict.rejected;
    stretch.levels += excess;
  }

  std::optional<Alarm> raise(const char* cause, Stretch& seen, bool due) const {
    if (!due || !seen.alarm.cause.empty()) return {};
    const auto frames = static_cast<double>(seen.frames);
    const double share = static_cast<double>(seen.rejected) / frames;
    seen.alarm = {cause, seen.since, state_.frames - 1, share, expected_, seen.levels / frames};
    return seen.alarm;
  }

  std::vector<double> edges_, class_levels_;
  double steepness_ = 0, smooth_ = 0, expected_ = 0, limit_ = 0;
  State state_;
};

}  // namespace demur
