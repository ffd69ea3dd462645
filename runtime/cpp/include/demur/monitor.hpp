// Tell that a stream has drifted or frozen, as Python's Monitor does. docs/field.md has the method.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "fields.hpp"
#include "novelty.hpp"
#include "repeats.hpp"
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
    if (cause == "frozen") words << ". A still scene can look the same in compressed video";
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

  Monitor(const nlohmann::json& baseline, double frames, const std::string& state)
      : between_(frames) {
    if (!(frames >= 100 && std::isfinite(frames))) {
      throw Error("So few frames between false alarms are unusable. Give 100 or more.");
    }
    try {
      baseline.at("edges").get_to(edges_);
      baseline.at("class_levels").get_to(class_levels_);
      calibrated_ = 2 * kAllowance / baseline.at("steepness").get<double>();
      expected_ = baseline.at("rejected");
      state_.edges = edges_;
      // A state of another version holds other evidence, so the monitor starts afresh.
      const auto saved = state.empty() ? nlohmann::json::object() : nlohmann::json::parse(state);
      if (saved.value("version", 1) == state_.version) saved.get_to(state_);
    } catch (const nlohmann::json::exception& error) {
      throw Error(std::string("The monitor's state or baseline is damaged: ") + error.what());
    }
    if (state_.edges != edges_)
      throw Error("The monitor's state belongs to another guard. Drop it.");
    repeats_ = {state_.recent, state_.period};
    const auto classes = static_cast<double>(class_levels_.size());
    const auto first = class_levels_.begin(), last = class_levels_.end();
    const double mean = std::accumulate(first, last, 0.0) / classes;
    spread_ = std::max(1 - std::inner_product(first, last, first, 0.0) / classes + mean * mean, 0.1);
  }

  // An alarm as it begins. Another of its cause comes only after the stream has recovered.
  // A frame that a video codec `predicted` from others may repeat them in a live scene too.
  std::optional<Alarm> update(const Verdict& verdict, bool predicted = false) {
    ++state_.frames;
    const bool named =
        verdict.index >= 0 && static_cast<std::size_t>(verdict.index) < class_levels_.size();
    if (!named && verdict.score == INFINITY)
      return {};  // an empty crop shows nothing of the camera
    const auto above = std::isfinite(verdict.score)
                           ? std::lower_bound(edges_.begin(), edges_.end(), verdict.score)
                           : edges_.end();
    double level = kLevelStep * (static_cast<double>(above - edges_.begin()) -
                                 static_cast<double>(edges_.size()) / 2);
    const double far_odds =
        std::log(level > kFarOut ? 2 : (1 - 2 * kUsuallyFar) / (1 - kUsuallyFar));
    level -= named ? class_levels_[static_cast<std::size_t>(verdict.index)] : 0;

    if (!predicted && !repeats_.go_on(verdict)) {
      state_.repeated = {};
      state_.frozen = {};
    }
    if (repeats_.period()) extend(state_.repeated, verdict, level);
    if (repeats_.is_frozen(state_.repeated.frames)) {
      return raise("frozen", state_.repeated, state_.frozen);
    }
    if (repeats_.is_doubled() && !predicted) return {};

    const auto lasted = static_cast<double>(state_.frames - state_.drift.since);
    if (state_.drift.cause.empty() || lasted <= detail::kLongestTrack) {
      state_.history.push_back(static_cast<int>(std::floor(level / kLevelStep + 0.5)));
    }
    if (state_.history.size() > kHistory) state_.history.pop_front();
    const bool risen = gather(state_.risen, 2 * kAllowance * (level - kAllowance), verdict, level);
    const bool far_out = gather(state_.far_out, far_odds, verdict, level);
    if ((state_.risen.reached && !risen) || (state_.far_out.reached && !far_out)) {
      state_.risen = state_.far_out = {};
      state_.drift = {};
      return {};
    }
    if (!risen && !far_out) return {};
    return raise("drift", risen ? state_.risen : state_.far_out, state_.drift);
  }

  // The alarm that still holds.
  std::optional<Alarm> alarm() const {
    for (const Alarm* alarm : {&state_.frozen, &state_.drift}) {
      if (!alarm->cause.empty()) return *alarm;
    }
    return {};
  }

  // JSON, from which Guard::monitor goes on.
  std::string state() const {
    State saved = state_;
    saved.recent = repeats_.recent();
    saved.period = repeats_.period();
    return nlohmann::json(saved).dump();
  }

 private:
  static constexpr double kLevelStep = 0.25, kAllowance = 0.3;
  static constexpr double kFarOut = 1.5, kUsuallyFar = 0.06680720126885809;
  static constexpr std::size_t kHistory = 4096;

  struct Stretch {
    std::int64_t since = 0, frames = 0, rejected = 0;
    double levels = 0, evidence = 0, limit = 0;
    bool reached = false;
    using HasFields = void;
    template <class Self, class Visit>
    static void fields(Self& self, Visit visit) {
      visit("since", self.since);
      visit("frames", self.frames);
      visit("rejected", self.rejected);
      visit("levels", self.levels);
      visit("evidence", self.evidence);
      visit("limit", self.limit);
      visit("reached", self.reached);
    }
  };

  struct State {
    int version = 2;
    std::vector<double> edges;
    std::int64_t frames = 0;
    Stretch risen, far_out, repeated;
    Alarm drift, frozen;
    std::vector<detail::Repeats::Key> recent;
    std::size_t period = 0;
    std::deque<int> history;
    using HasFields = void;
    template <class Self, class Visit>
    static void fields(Self& self, Visit visit) {
      visit("version", self.version);
      visit("edges", self.edges);
      visit("frames", self.frames);
      visit("risen", self.risen);
      visit("far_out", self.far_out);
      visit("repeated", self.repeated);
      visit("drift", self.drift);
      visit("frozen", self.frozen);
      visit("recent", self.recent);
      visit("period", self.period);
      visit("history", self.history);
    }
  };

  // Whether the evidence has reached its limit.
  bool gather(Stretch& stretch, double step, const Verdict& verdict, double level) const {
    extend(stretch, verdict, level);
    stretch.evidence += step;
    if (stretch.limit == 0) stretch.limit = limit(calibrated_);
    if (stretch.evidence >= stretch.limit && state_.drift.cause.empty()) {
      if (static_cast<double>(stretch.rejected) > expected_ * static_cast<double>(stretch.frames)) {
        std::vector<double> levels;
        for (const int steps : state_.history) levels.push_back(kLevelStep * steps);
        const auto suspect = static_cast<std::size_t>(stretch.frames);
        stretch.limit = limit(detail::frames_a_piece(levels, suspect, calibrated_, spread_));
      } else {
        stretch.evidence = 0;
      }
    }
    if (stretch.evidence <= 0) {
      stretch = {0, 0, 0, 0, 0, 0, stretch.reached};
      return false;
    }
    stretch.reached = stretch.reached || stretch.evidence >= stretch.limit;
    stretch.evidence = std::min(stretch.evidence, stretch.limit);
    return stretch.reached;
  }

  double limit(double piece) const {
    return piece * std::max(std::log(2 * kAllowance * kAllowance * between_ / piece), 1.0);
  }

  void extend(Stretch& stretch, const Verdict& verdict, double level) const {
    if (!stretch.frames) stretch.since = state_.frames - 1;
    ++stretch.frames;
    stretch.rejected += verdict.rejected;
    stretch.levels += level;
  }

  std::optional<Alarm> raise(const char* cause, const Stretch& seen, Alarm& alarm) const {
    if (!alarm.cause.empty()) return {};
    const auto frames = static_cast<double>(seen.frames);
    const double share = static_cast<double>(seen.rejected) / frames;
    return alarm = {cause, seen.since, state_.frames - 1, share, expected_, seen.levels / frames};
  }

  std::vector<double> edges_, class_levels_;
  double between_, calibrated_ = 0, spread_ = 0, expected_ = 0;
  State state_;
  detail::Repeats repeats_;
};

}  // namespace demur
