// with_cpp PLAN FRAMES.bin enqueueV3|enqueueV2 right|bgr, for frames of 1x3x32x32 floats.
#include <algorithm>
#include <fstream>
#include <iterator>
#include <numeric>

#include "trtlab_record.h"

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, char const* message) noexcept override {
        if (severity <= Severity::kERROR) std::fprintf(stderr, "%s\n", message);
    }
};

int main(int, char** words) {
    constexpr std::size_t plane = 32 * 32, bytes = 3 * plane * sizeof(float);
    std::ifstream planFile(words[1], std::ios::binary), frames(words[2], std::ios::binary);
    std::vector<char> const plan(std::istreambuf_iterator<char>(planFile), {});
    Logger logger;
    auto* engine = nvinfer1::createInferRuntime(logger)->deserializeCudaEngine(plan.data(), plan.size());
    auto* context = engine->createExecutionContext();
    cudaStream_t stream;
    cudaStreamCreate(&stream);
    void* buffers[2];
    for (int index = 0; index < 2; ++index) {
        cudaMalloc(&buffers[index], bytes);
        context->setTensorAddress(engine->getIOTensorName(index), buffers[index]);
    }
    std::vector<float> x(3 * plane), y(3 * plane);
    while (frames.read(reinterpret_cast<char*>(x.data()), bytes)) {
        if (std::string(words[4]) == "bgr") std::swap_ranges(x.begin(), x.begin() + plane, x.end() - plane);
        cudaMemcpyAsync(buffers[0], x.data(), bytes, cudaMemcpyHostToDevice, stream);
        if (std::string(words[3]) == "enqueueV3") {
            context->enqueueV3(stream);
            TRTLAB_RECORD(*context, stream);
        } else {
#if NV_TENSORRT_MAJOR == 8
            context->enqueueV2(buffers, stream, nullptr);
            TRTLAB_RECORD(*context, stream, buffers);
#endif
        }
        cudaMemcpyAsync(y.data(), buffers[1], bytes, cudaMemcpyDeviceToHost, stream);
        cudaStreamSynchronize(stream);
        std::printf("%.2f\n", std::accumulate(y.begin(), y.end(), 0.0));
    }
}
