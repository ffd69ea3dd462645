// Reads a line of JSON for each frame, and answers with one: driver GUARD < requests
#include <demur/guard.hpp>
#include <iostream>

using nlohmann::json;

json described(const demur::Verdict& verdict) {
  return {{"index", verdict.index}, {"score", verdict.score}, {"rejected", verdict.rejected}};
}

int main(int, char** argv) {
  demur::Options options;
  options.threads = 1;
  const demur::Guard guard(argv[1], options);
  demur::Track track = guard.track();
  std::string state;
  for (std::string line; std::getline(std::cin, line);) {
    const json request = json::parse(line);
    const std::string bytes = demur::detail::read_file(request.at("file").get<std::string>());
    const char* data = request.contains("null") ? nullptr : bytes.data();
    const demur::Frame frame{reinterpret_cast<const std::uint8_t*>(data),
                             request.at("width"), request.at("height"), request.at("order"),
                             request.at("stride")};
    if (request.contains("preparation")) {
      std::cout << json(demur::detail::Preparation(request.at("preparation"))(frame)) << '\n';
      continue;
    }
    std::vector<demur::Box> boxes;
    for (const auto& box : request.at("boxes")) boxes.push_back({box[0], box[1], box[2], box[3]});
    demur::Monitor monitor = guard.monitor(demur::Monitor::kDefaultFrames, state);
    json answers = json::array();
    std::vector<demur::Verdict> verdicts;
    try {
      verdicts = guard.predict_regions(frame, boxes);
    } catch (const demur::Error& error) {
      answers = {{"error", error.what()}};
    }
    for (const demur::Verdict& verdict : verdicts) {
      const auto alarm = monitor.update(verdict);
      answers.push_back({{"verdict", described(verdict)},
                         {"track", described(track.update(verdict))},
                         {"alarm", alarm ? json(*alarm) : json()}});
    }
    state = monitor.state();
    std::cout << answers << '\n';
  }
}
