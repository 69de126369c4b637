// The few words in which the GPU and the host differ. Kernels use these and plain C++ only: no
// barriers, warp intrinsics or standard headers, so NVRTC and the host compiler take the same text.
// Every loop covers all its items under any launch size, and no result depends on their order.
//
// Scalar parameters are Index or double, which is how both launchers pass Python's int and float.

using Index = long long;
using Byte = unsigned char;

#ifdef __CUDACC__

#define KERNEL __global__ void
#define HELPER __device__ inline
#define FOR_EACH(i, n) \
  for (Index i = Index(blockIdx.x) * blockDim.x + threadIdx.x; i < (n); i += Index(gridDim.x) * blockDim.x)
// A block takes a row and its threads take neighbouring columns, so loads coalesce.
#define FOR_EACH_ROW(row, n) for (Index row = blockIdx.x; row < (n); row += gridDim.x)
#define FOR_EACH_COLUMN(col, n) for (Index col = threadIdx.x; col < (n); col += blockDim.x)
#define FOR_LANES(i, n) for (int i = 0; i < (n); ++i)
#define UNROLLED
#define WIDEST_VECTORS

HELPER Index atomic_add(Index* at, Index value) { return atomicAdd((unsigned long long*)at, (unsigned long long)value); }
HELPER void atomic_max(Index* at, Index value) { atomicMax(at, value); }
HELPER Index atomic_load(const Index* at) { return *(const volatile Index*)at; }
HELPER void atomic_store(Index* at, Index value) { *(volatile Index*)at = value; }
HELPER bool atomic_replace(Index* at, Index expected, Index value) {
  return Index(atomicCAS((unsigned long long*)at, (unsigned long long)expected, (unsigned long long)value)) == expected;
}
HELPER int bits_of(float value) { return __float_as_int(value); }
HELPER float not_a_number() { return __int_as_float(0x7fc00000); }
HELPER float magnitude(float value) { return fabsf(value); }
HELPER double square_root(double value) { return sqrt(value); }
// Threads test their own columns at full memory speed; a pass over the row would only add work.
HELPER bool may_exceed(const float*, Index, float) { return true; }

#else

// The slice of a launch that this thread runs.
struct Share {
  Index thread, threads;
  bool backwards;
};
inline thread_local Share share;

#define KERNEL void
#define HELPER inline
#define FOR_EACH(i, n)                                                                                  \
  for (Index step_ = (n) * share.thread / share.threads, end_ = (n) * (share.thread + 1) / share.threads, i; \
       i = share.backwards ? (n) - 1 - step_ : step_, step_ < end_; ++step_)
#define FOR_EACH_ROW FOR_EACH
#define FOR_EACH_COLUMN(col, n) for (Index col = 0; col < (n); ++col)
// A short loop for one thread. Unrolled, it would not become vector instructions.
#define FOR_LANES(i, n) _Pragma("GCC unroll 1") for (int i = 0; i < (n); ++i)
#define UNROLLED _Pragma("GCC unroll 16")
// A second copy for AVX2, chosen as the module loads. It gives the same bits.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define WIDEST_VECTORS __attribute__((target_clones("avx2", "default"), flatten))
#else
#define WIDEST_VECTORS
#endif

HELPER Index atomic_add(Index* at, Index value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
HELPER Index atomic_load(const Index* at) { return __atomic_load_n(at, __ATOMIC_RELAXED); }
HELPER void atomic_store(Index* at, Index value) { __atomic_store_n(at, value, __ATOMIC_RELAXED); }
HELPER bool atomic_replace(Index* at, Index expected, Index value) {
  return __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}
HELPER void atomic_max(Index* at, Index value) {
  for (Index seen = atomic_load(at); seen < value && !atomic_replace(at, seen, value);) seen = atomic_load(at);
}
HELPER int bits_of(float value) {
  int bits;
  __builtin_memcpy(&bits, &value, sizeof bits);
  return bits;
}
HELPER float not_a_number() { return __builtin_nanf(""); }
HELPER float magnitude(float value) { return __builtin_fabsf(value); }
HELPER double square_root(double value) { return __builtin_sqrt(value); }
// This loop vectorises, and lets nearly every row skip the one that cannot. NaN counts as exceeding.
HELPER bool may_exceed(const float* values, Index count, float limit) {
  int any = 0;
  for (Index i = 0; i < count; ++i) any |= !(values[i] <= limit);
  return any;
}

#endif

template <class T> HELPER T lesser(T a, T b) { return a < b ? a : b; }
template <class T> HELPER T greater(T a, T b) { return a > b ? a : b; }
