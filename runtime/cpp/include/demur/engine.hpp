// A guard's graph, ready to run on one provider.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "packing.hpp"
#include "providers.hpp"

namespace demur::detail {

// What the graph says of one image.
struct Answer {
  std::int32_t index;
  float confidence, score;
  bool reject;
  std::int32_t reason;
  float first_logit;
};

// Makes a GPU this thread's current one for a while. ONNX Runtime does so only at a first run.
class CurrentGpu {
 public:
  explicit CurrentGpu(int gpu) {
    Ort::ThrowOnError(Ort::GetApi().GetCurrentGpuDeviceId(&callers_));
    Ort::ThrowOnError(Ort::GetApi().SetCurrentGpuDeviceId(gpu));
  }
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu() { const Ort::Status ignored(Ort::GetApi().SetCurrentGpuDeviceId(callers_)); }

 private:
  int callers_ = 0;
};

class Engine {
 public:
  Engine() = default;

  Engine(const std::string& content, Provider provider, const Model& model, const Options& options)
      : provider_(provider), model_(model), options_(options) {
    const std::string graph = provider == Provider::CPU ? content : with_packed_output(content);
    const Ort::SessionOptions settings = session_options(provider, content, model, options);
    for_one_ = Ort::Session(environment(), graph.data(), graph.size(), settings);
    if (pads()) for_many_ = Ort::Session(environment(), graph.data(), graph.size(), settings);
  }

  // `count` inputs on the host, up to Options::max_batch.
  template <class T>
  std::vector<Answer> run(const T* data, std::size_t count) const {
    if (!pads() || count == 1 || count == most()) return answers(tensor(host_, data, count), count);
    std::vector<T> padded(most() * model_.values());
    std::copy_n(data, count * model_.values(), padded.begin());
    return answers(tensor(host_, padded.data(), most()), count);
  }

  // Any number of inputs on the GPU.
  template <class T>
  std::vector<Answer> run_on_gpu(const T* data, std::size_t count) const {
    if (provider_ == Provider::CPU) {
      throw Error("This guard runs on the CPU, and cannot read a GPU's memory. Pass Frames.");
    }
    const Ort::MemoryInfo gpu("Cuda", OrtDeviceAllocator, options_.gpu, OrtMemTypeDefault);
    if (count && !options_.stream) {  // any stream may still be making them
      if (provider_ == Provider::TensorRT)
        throw Error("TensorRT cannot tell when these images are ready. Set Options::stream.");
      const CurrentGpu current(options_.gpu);
      Ort::IoBinding binding(for_one_);
      binding.BindInput(kInput, tensor(gpu, data, 1));
      binding.SynchronizeInputs();
    }
    std::vector<Answer> found;
    while (const std::size_t left = count - found.size()) {
      // Padding would take them through the host, so what fills no batch runs singly.
      const std::size_t size = pads() && left < most() ? 1 : std::min(left, most());
      const auto more = answers(tensor(gpu, data + found.size() * model_.values(), size), size);
      found.insert(found.end(), more.begin(), more.end());
    }
    return found;
  }

 private:
  static constexpr const char* kInput = "image";

  std::size_t most() const { return static_cast<std::size_t>(options_.max_batch); }

  // cuDNN plans every convolution anew when the batch size changes. So there, one session takes
  // single images, and another takes whole batches.
  bool pads() const { return provider_ == Provider::CUDA && most() > 1; }

  // The inputs are wrapped where they lie, so that threads share nothing of ours.
  template <class T>
  Ort::Value tensor(const Ort::MemoryInfo& memory, const T* data, std::size_t count) const {
    std::vector<std::int64_t> shape{static_cast<std::int64_t>(count)};
    shape.insert(shape.end(), model_.shape.begin(), model_.shape.end());
    return Ort::Value::CreateTensor(memory, const_cast<T*>(data), count * model_.values(),
                                    shape.data(), shape.size());
  }

  // Of the first `count` inputs.
  std::vector<Answer> answers(const Ort::Value& input, std::size_t count) const {
    Ort::Session& session = pads() && count > 1 ? for_many_ : for_one_;
    const Ort::RunOptions usual{nullptr};
    std::vector<Answer> found;
    if (provider_ != Provider::CPU) {
      const std::lock_guard<std::mutex> alone(*on_gpu_);
      const CurrentGpu current(options_.gpu);
      const auto packed = session.Run(usual, &kInput, &input, 1, &kPacked, 1);
      const float* row = packed[0].GetTensorData<float>();
      for (; found.size() < count; row += kScalars + model_.classes) {
        found.push_back({static_cast<std::int32_t>(row[0]), row[1], row[2], row[3] != 0,
                         static_cast<std::int32_t>(row[4]), row[kScalars]});
      }
      return found;
    }
    static constexpr const char* kOutputs[] = {"label",  "confidence", "score",
                                               "reject", "reason",     "logits"};
    const auto outputs = session.Run(usual, &kInput, &input, 1, kOutputs, std::size(kOutputs));
    for (std::size_t row = 0; row < count; ++row) {
      found.push_back(
          {outputs[0].GetTensorData<std::int32_t>()[row], outputs[1].GetTensorData<float>()[row],
           outputs[2].GetTensorData<float>()[row], outputs[3].GetTensorData<bool>()[row],
           outputs[4].GetTensorData<std::int32_t>()[row],
           outputs[5].GetTensorData<float>()[row * model_.classes]});
    }
    return found;
  }

  Provider provider_ = Provider::CPU;
  Model model_;
  Options options_;
  Ort::MemoryInfo host_ = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  // A stream has one cuDNN handle, which threads must not share.
  std::unique_ptr<std::mutex> on_gpu_ = std::make_unique<std::mutex>();
  // Run is thread-safe, but not declared const.
  mutable Ort::Session for_one_{nullptr}, for_many_{nullptr};
};

}  // namespace demur::detail
