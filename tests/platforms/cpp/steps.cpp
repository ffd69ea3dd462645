// What stand_ins/steps.py does, from C++: steps GUARD OPTIONS STEP...
#include <demur/guard.hpp>
#include <fstream>
#include <future>
#include <iostream>

void note(const std::string& step) {
  std::ofstream(std::getenv("STAND_IN_LOG"), std::ios::app) << "step " << step << '\n';
}

std::size_t take(const demur::Guard& guard, const std::string& step) {
  const std::vector<std::uint8_t> pixels(20 * 28 * 28 * 3);
  const demur::Frame frame{pixels.data(), 28, 28};
  if (step == "threads") {
    std::vector<std::future<demur::Verdict>> verdicts;
    while (verdicts.size() < 20)
      verdicts.push_back(std::async(std::launch::async, [&] { return guard.predict(frame); }));
    for (auto& verdict : verdicts) verdict.get();
    return verdicts.size();
  }
  const std::size_t count = std::stoul(step);
  if (step.find("on GPU") == std::string::npos)
    return guard.predict_batch(std::vector<demur::Frame>(count, frame)).size();
  return guard.predict_batch(demur::GpuImages(pixels.data(), count)).size();
}

int main(int count, char** words) try {
  const auto given = nlohmann::json::parse(words[2]);
  demur::Options options;
  if (given.at("provider") == "cuda") options.provider = demur::Provider::CUDA;
  if (given.at("provider") == "tensorrt") options.provider = demur::Provider::TensorRT;
  options.self_test = given.value("self_test", false);
  options.gpu = given.value("gpu", 0);
  options.stream = reinterpret_cast<void*>(given.value("stream", std::uintptr_t{0}));
  const demur::Guard guard(words[1], options);
  for (const std::string& warning : guard.warnings()) std::cerr << "RuntimeWarning: " << warning;
  std::cout << guard.provider() << '\n';
  for (int at = 3; at < count; ++at) {
    note(words[at]);
    std::cout << take(guard, words[at]) << '\n';
  }
  note("end");
} catch (const demur::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
