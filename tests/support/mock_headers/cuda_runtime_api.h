// The little of CUDA's runtime that trtlab_record.h uses. Queued work waits until the stream is synchronised.
#pragma once
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#define CUDART_CB
enum cudaError_t { cudaSuccess };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost };
enum cudaStreamCaptureStatus { cudaStreamCaptureStatusNone, cudaStreamCaptureStatusActive };
constexpr unsigned cudaHostAllocPortable = 1;

struct MockStream {
    std::vector<std::function<void()>> work;
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
};
using cudaStream_t = MockStream*;

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline char const* cudaGetErrorString(cudaError_t) { return ""; }
inline cudaError_t cudaHostAlloc(void** block, std::size_t size, unsigned) { return *block = std::malloc(size), cudaSuccess; }
inline cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
    return *status = stream->status, cudaSuccess;
}
inline cudaError_t cudaMemcpyAsync(void* to, void const* from, std::size_t size, cudaMemcpyKind, cudaStream_t stream) {
    return stream->work.push_back([=] { std::memcpy(to, from, size); }), cudaSuccess;
}
inline cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void*), void* argument) {
    return stream->work.push_back([=] { function(argument); }), cudaSuccess;
}
inline void cudaStreamSynchronize(cudaStream_t stream) {
    for (auto& step : stream->work) step();
    stream->work.clear();
}
