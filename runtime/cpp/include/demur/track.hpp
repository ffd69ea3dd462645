// Merge the verdicts of one object into one answer, as Python's Track does.
#pragma once

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "verdict.hpp"

namespace demur {

class Track {
 public:
  // The answer from all frames so far.
  Verdict update(const Verdict& verdict) {
    weight_ = weight_ * kFading + 1;
    for (Answer& answer : answers_) {
      answer.seen *= kFading;
      answer.votes *= kFading;
    }
    const auto forgotten = [](const Answer& answer) { return answer.seen < kForgotten; };
    answers_.erase(std::remove_if(answers_.begin(), answers_.end(), forgotten), answers_.end());
    auto own = std::find_if(answers_.begin(), answers_.end(),
                            [&](const Answer& answer) { return answer.index == verdict.index; });
    if (own == answers_.end()) own = answers_.insert(own, {verdict.index, 0, 0, {}, {}});
    own->seen += 1;
    own->votes += verdict.rejected ? 0 : 1;
    (verdict.rejected ? own->rejected : own->accepted) = verdict;
    if (!verdict.rejected) last_vote_ = verdict.index;

    double all_votes = 0;
    for (const Answer& answer : answers_) all_votes += answer.votes;
    const Answer& leader = best([](const Answer& answer) { return answer.votes; });
    const bool is_clear = 2 * leader.votes > weight_ && 3 * leader.votes > 2 * all_votes;
    if (is_clear && leader.index == last_vote_) return *leader.accepted;
    const Answer& likeliest = best([](const Answer& answer) {
      return std::pair(answer.index >= 0, answer.seen + answer.votes);
    });
    if (likeliest.rejected) return *likeliest.rejected;
    Verdict outvoted = *likeliest.accepted;
    outvoted.score = INFINITY;
    outvoted.rejected = true;
    outvoted.reason = "misclassified";
    return outvoted;
  }

 private:
  static constexpr double kFading = 0.9, kForgotten = 1e-3;

  struct Answer {
    int index;
    double seen, votes;
    std::optional<Verdict> accepted, rejected;  // the latest of each
  };

  template <class Key>
  const Answer& best(Key key) const {
    return *std::max_element(answers_.begin(), answers_.end(),
                             [&](const Answer& a, const Answer& b) { return key(a) < key(b); });
  }

  double weight_ = 0;
  int last_vote_ = -1;  // a tracker may have swapped two objects
  std::vector<Answer> answers_;
};

}  // namespace demur
