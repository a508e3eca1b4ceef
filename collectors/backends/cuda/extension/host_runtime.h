// Stands in for nvcc and CUDA's runtime in the host code of a torch extension. See host_source.py.
//
// Launches and copies are passed to an ExtensionRuntime in Python. With TUNER_FAKE_GPU, the tensors that the
// code believes to be on the GPU are on the CPU.

#include <torch/extension.h>

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cfloat>
#include <cstdlib>
#include <type_traits>

namespace tuner {

// Defined after this header, which is compiled once for all extensions.
extern const char* const extension_digest;

inline py::object runtime() {
    return py::module_::import("sys").attr("tuner_extension_runtimes")[extension_digest];
}

inline uintptr_t address_of(const volatile void* pointer) {
    return reinterpret_cast<uintptr_t>(pointer);
}

// Calls a method of the runtime.
template <class... Arguments>
cudaError_t call(const char* method, Arguments... arguments) {
    py::gil_scoped_acquire holding_the_lock;
    runtime().attr(method)(arguments...);
    return cudaSuccess;
}

// What stands between <<< and >>>.
struct Launch {
    dim3 grid;
    dim3 block;
    size_t shared_bytes;

    Launch(dim3 grid, dim3 block, size_t shared_bytes = 0, cudaStream_t = nullptr)
        : grid(grid), block(block), shared_bytes(shared_bytes) {}
};

// Returns a kernel's argument as the letter of its kind, as numpy has it, and its bytes.
template <class T>
py::tuple describe(const T& value) {
    const char* kind = "V";
    if (std::is_pointer_v<T>) {
        kind = "P";
    } else if (std::is_floating_point_v<T> || (std::is_class_v<T> && sizeof(T) == 2)) {
        kind = "f";
    } else if (std::is_unsigned_v<T>) {
        kind = "u";
    } else if (std::is_integral_v<T> || std::is_enum_v<T>) {
        kind = "i";
    }
    return py::make_tuple(kind, py::bytes(reinterpret_cast<const char*>(&value), sizeof(T)));
}

template <class... Arguments>
void report(const Launch& launch, const char* signature, int template_count, Arguments... arguments) {
    py::gil_scoped_acquire holding_the_lock;
    auto grid = py::make_tuple(launch.grid.x, launch.grid.y, launch.grid.z);
    auto block = py::make_tuple(launch.block.x, launch.block.y, launch.block.z);
    auto described = py::make_tuple(describe(arguments)...);
    call("launch", signature, template_count, grid, block, launch.shared_bytes, described);
}

inline cudaDeviceProp* device_properties() {
    static cudaDeviceProp properties;
    py::gil_scoped_acquire holding_the_lock;
    py::object device = py::module_::import("torch").attr("cuda").attr("get_device_properties")(0);
    properties.major = device.attr("major").cast<int>();
    properties.minor = device.attr("minor").cast<int>();
    properties.multiProcessorCount = device.attr("multi_processor_count").cast<int>();
    properties.maxThreadsPerMultiProcessor = device.attr("max_threads_per_multi_processor").cast<int>();
    properties.warpSize = device.attr("warp_size").cast<int>();
    properties.sharedMemPerBlock = 48 * 1024;
    properties.sharedMemPerBlockOptin = device.attr("shared_memory_per_block_optin").cast<size_t>();
    properties.maxThreadsPerBlock = 1024;
    properties.maxGridSize[0] = 2147483647;
    properties.maxGridSize[1] = properties.maxGridSize[2] = 65535;
    return &properties;
}

inline cudaError_t device_attribute(int* value, cudaDeviceAttr attribute) {
    const cudaDeviceProp& device = *device_properties();
    switch (attribute) {
        case cudaDevAttrMultiProcessorCount: *value = device.multiProcessorCount; break;
        case cudaDevAttrMaxThreadsPerBlock: *value = device.maxThreadsPerBlock; break;
        case cudaDevAttrMaxThreadsPerMultiProcessor: *value = device.maxThreadsPerMultiProcessor; break;
        case cudaDevAttrMaxSharedMemoryPerBlock: *value = device.sharedMemPerBlock; break;
        case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = device.sharedMemPerBlockOptin; break;
        case cudaDevAttrWarpSize: *value = device.warpSize; break;
        default: return call("refuse", "asks for an attribute of the GPU that is not known here");
    }
    return cudaSuccess;
}

template <class T>
cudaError_t allocate(T** pointer, size_t size_bytes) {
    py::gil_scoped_acquire holding_the_lock;
    *pointer = reinterpret_cast<T*>(runtime().attr("allocate")(size_bytes).template cast<uintptr_t>());
    return cudaSuccess;
}

inline cudaError_t copy(void* to, const void* from, size_t size_bytes, int = 0, cudaStream_t = nullptr) {
    return call("copy", address_of(to), address_of(from), size_bytes);
}

inline cudaError_t fill(void* to, int value, size_t size_bytes, cudaStream_t = nullptr) {
    return call("fill", address_of(to), value, size_bytes);
}

inline cudaError_t set_symbol(
    const char* name, const void* from, size_t size_bytes, size_t offset = 0, int = 0, cudaStream_t = nullptr
) {
    return call("set_symbol", name, address_of(from), size_bytes, offset);
}

template <class... Arguments>
cudaError_t succeed(Arguments&&...) {
    return cudaSuccess;
}

}  // namespace tuner

namespace c10::cuda {

// All work goes to torch's current stream, whatever stream is named.
struct CUDAStream {
    cudaStream_t stream() const { return nullptr; }
    operator cudaStream_t() const { return nullptr; }
    void synchronize() const {}
};

struct CUDAGuard {
    template <class... Arguments>
    CUDAGuard(Arguments&&...) {}
};

using OptionalCUDAGuard = CUDAGuard;
using CUDAStreamGuard = CUDAGuard;

inline CUDAStream getCurrentCUDAStream(int = -1) { return {}; }
inline CUDAStream getDefaultCUDAStream(int = -1) { return {}; }
inline int current_device() { return 0; }

}  // namespace c10::cuda

namespace at::cuda {

using namespace c10::cuda;

inline cudaDeviceProp* getCurrentDeviceProperties() { return tuner::device_properties(); }
inline cudaDeviceProp* getDeviceProperties(int) { return tuner::device_properties(); }

}  // namespace at::cuda

// nvcc declares these for host code too.
namespace nvcuda::wmma {}
namespace cooperative_groups {}
template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A>>>
std::common_type_t<A, B> min(A left, B right) { return right < left ? right : left; }
template <class A, class B, class = std::enable_if_t<std::is_arithmetic_v<A>>>
std::common_type_t<A, B> max(A left, B right) { return left < right ? right : left; }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }

#undef __launch_bounds__
#define __launch_bounds__(...)
#define __grid_constant__

#define C10_CUDA_CHECK(call) (void)(call)
#define AT_CUDA_CHECK(call) (void)(call)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() (void)0

#undef cudaGetDeviceProperties
#define cudaGetDeviceProperties(properties, device) (*(properties) = *tuner::device_properties(), cudaSuccess)
#define cudaDeviceGetAttribute(value, attribute, device) tuner::device_attribute(value, attribute)
#define cudaGetDevice(device) (*(device) = 0, cudaSuccess)
#define cudaGetErrorString(status) "no error"
#define cudaGetErrorName(status) "cudaSuccess"
#define cudaFuncSetAttribute(...) cudaSuccess
#define cudaFuncSetCacheConfig(...) cudaSuccess
#define cudaGetLastError tuner::succeed
#define cudaPeekAtLastError tuner::succeed
#define cudaDeviceSynchronize tuner::succeed
#define cudaStreamSynchronize tuner::succeed
#define cudaSetDevice tuner::succeed
#define cudaMalloc tuner::allocate
#define cudaFree(pointer) tuner::call("free", tuner::address_of(pointer))
#define cudaMemcpy tuner::copy
#define cudaMemcpyAsync tuner::copy
#define cudaMemset tuner::fill
#define cudaMemsetAsync tuner::fill
#define cudaMemcpyToSymbol(symbol, ...) tuner::set_symbol(#symbol, __VA_ARGS__)
#define cudaMemcpyToSymbolAsync cudaMemcpyToSymbol

#ifdef TUNER_FAKE_GPU
#define is_cuda is_cpu
#define kCUDA kCPU
#endif
