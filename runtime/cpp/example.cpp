// Judge raw frames from standard input, one line of JSON each:
//   ffmpeg -i drive.mp4 -s 224x224 -pix_fmt rgb24 -f rawvideo - | demur_example guard.onnx
#include <cstdio>
#include <demur/guard.hpp>
#include <iostream>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

template <class T>
void judge_frames(const demur::Guard& guard) {
  std::vector<T> frame(static_cast<std::size_t>(guard.height()) * guard.width() * guard.channels());
  while (std::fread(frame.data(), sizeof(T), frame.size(), stdin) == frame.size()) {
    const demur::Verdict verdict = guard.predict(frame.data(), frame.size());
    std::cout << nlohmann::json{{"label", std::string(verdict.label)},
                                {"index", verdict.index},
                                {"confidence", verdict.confidence},
                                {"score", verdict.score},
                                {"rejected", verdict.rejected},
                                {"reason", std::string(verdict.reason)}}
              << std::endl;
  }
}

int main(int argc, char** argv) {
  const std::map<std::string, demur::Provider> providers{{"auto", demur::Provider::Auto},
                                                         {"tensorrt", demur::Provider::TensorRT},
                                                         {"cuda", demur::Provider::CUDA},
                                                         {"cpu", demur::Provider::CPU}};
  const auto provider = providers.find(argc > 2 ? argv[2] : "auto");
  if (argc < 2 || provider == providers.end()) {
    std::cerr << "Usage: demur_example GUARD [auto|tensorrt|cuda|cpu] < frames\n";
    return 2;
  }
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);  // as text, some bytes of a frame would be dropped
#endif
  try {
    demur::Options options;
    options.provider = provider->second;
    const demur::Guard guard(argv[1], options);
    for (const std::string& warning : guard.warnings()) std::cerr << "Warning: " << warning << '\n';
    std::cerr << "Provider: " << guard.provider() << "\nPromise: " << guard.promise().text() << '\n';
    guard.takes_float() ? judge_frames<float>(guard) : judge_frames<std::uint8_t>(guard);
  } catch (const std::exception& error) {
    std::cerr << "Error: " << error.what() << '\n';
    return 1;
  }
}
