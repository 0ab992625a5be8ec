// What lets one source build with NVRTC for the GPU and with the system's C++ compiler for the CPU.
//
// A kernel is a function of (arguments, block index). On the GPU its block's threads share each FOR_EACH loop; on the
// CPU one thread runs the whole loop. Values that cross a SYNC() must therefore live in SHARED or global memory.
#pragma once

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDACC__

#define FOX_FN __device__ __forceinline__
#define SHARED __shared__ __align__(16)
// An array whose size on the GPU is given at the launch.
#define SHARED_UP_TO(type, name, most) extern __shared__ __align__(16) type name[]
#define SYNC() __syncthreads()
#define FOR_EACH(i, count) for (int i = threadIdx.x; i < (count); i += blockDim.x)
#define FOR_EACH_IN_GRID(r, rows, c, columns) \
    for (int at = threadIdx.x, r, c; r = at / (columns), c = at % (columns), r < (rows); at += blockDim.x)
#define FOX_PRAGMA(text) _Pragma(#text)
#define UNROLL FOX_PRAGMA(unroll)
#define UNROLL_BY(count) FOX_PRAGMA(unroll count)
#define FOX_KERNEL(name, Args) \
    extern "C" __global__ void fox_##name(const __grid_constant__ Args args) { name(args, blockIdx.x); }
// One that takes few enough registers for that many blocks of that many threads to share a multiprocessor.
#define FOX_KERNEL_FOR(name, Args, threads, blocks)                                                               \
    extern "C" __global__ void __launch_bounds__(threads, blocks) fox_##name(const __grid_constant__ Args args) { \
        name(args, blockIdx.x);                                                                                   \
    }

FOX_FN u32 float_bits(float x) { return __float_as_uint(x); }
FOX_FN float bits_float(u32 x) { return __uint_as_float(x); }
FOX_FN void count_one(int* counter) { atomicAdd(counter, 1); }
FOX_FN void count_some(u64* counter, u64 count) { atomicAdd(counter, count); }
FOX_FN void publish_to_host() { __threadfence_system(); }
FOX_FN void prefetch_near(const void* address) { asm volatile("prefetch.global.L1 [%0];" ::"l"(address)); }
// Correctly rounded like `/`, for quotients and divisors in the normal range. The compiler's own division also checks
// for the other cases, with a branch that stops divisions from overlapping and is taken for every zero dividend.
FOX_FN float divide(float a, float b) {
    float r;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(b));
    r = fmaf(r, fmaf(-b, r, 1.0f), r);
    const float q = a * r;
    return fmaf(r, fmaf(-b, q, a), q);
}
FOX_FN double divide(double a, double b) {
    double r;
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(b));
    const double e = fma(-b, r, 1.0);
    r = fma(r, fma(e, e, e), r);
    r = fma(r, fma(-b, r, 1.0), r);
    const double q = a * r;
    return fma(r, fma(-b, q, a), q);
}

// The fast_ functions may round differently on each device, so they serve learning and never accounting.
FOX_FN float fast_fma(float a, float b, float c) { return fmaf(a, b, c); }
FOX_FN float fast_divide(float a, float b) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(b));
    return a * b;
}
FOX_FN float fast_sqrt(float x) {
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
FOX_FN float fast_rsqrt(float x) {
    asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
FOX_FN float fast_exp(float x) { return __expf(x); }
FOX_FN float limited(float x, float limit) { return fminf(fmaxf(x, -limit), limit); }

#else

#include <math.h>
#include <string.h>

#define FOX_FN inline
#define SHARED
#define SHARED_UP_TO(type, name, most) alignas(64) type name[most]
#define SYNC()
#define FOR_EACH(i, count) for (int i = 0; i < (count); ++i)
#define FOR_EACH_IN_GRID(r, rows, c, columns) \
    FOR_EACH(r, rows)                         \
        FOR_EACH(c, columns)
#define UNROLL
#define UNROLL_BY(count)
#define FOX_KERNEL(name, Args)                                             \
    extern "C" void fox_##name(const Args* args, int first, int last) {    \
        for (int block = first; block < last; ++block) name(*args, block); \
    }
#define FOX_KERNEL_FOR(name, Args, threads, blocks) FOX_KERNEL(name, Args)

FOX_FN u32 float_bits(float x) {
    u32 bits;
    memcpy(&bits, &x, 4);
    return bits;
}
FOX_FN float bits_float(u32 bits) {
    float x;
    memcpy(&x, &bits, 4);
    return x;
}
FOX_FN void count_one(int* counter) { ++*counter; }
FOX_FN void count_some(u64* counter, u64 count) { __atomic_fetch_add(counter, count, __ATOMIC_RELAXED); }
FOX_FN void publish_to_host() {}
FOX_FN void prefetch_near(const void*) {}
template <class T>
FOX_FN T divide(T a, T b) {
    return a / b;
}
FOX_FN float fast_fma(float a, float b, float c) { return a * b + c; }
FOX_FN float fast_divide(float a, float b) { return a / b; }
FOX_FN float fast_sqrt(float x) { return sqrtf(x); }
FOX_FN float fast_rsqrt(float x) { return 1.0f / sqrtf(x); }
FOX_FN float fast_exp(float x) { return expf(x); }
FOX_FN float limited(float x, float limit) {
    x = x < -limit ? -limit : x;
    return x > limit ? limit : x;
}

#endif

template <class T>
FOX_FN T least(T a, T b) {
    return b < a ? b : a;
}
template <class T>
FOX_FN T most(T a, T b) {
    return a < b ? b : a;
}
// NaN passes through, so that a broken value reaches the check on the loss.
template <class T>
FOX_FN T clamp(T x, T low, T high) {
    return least(most(x, low), high);
}
template <class T>
FOX_FN int sign(T x) {
    return (x > 0) - (x < 0);
}

FOX_FN u16 to_bf16(float x) {
    const u32 bits = float_bits(x);
    return (u16)((bits + 0x7FFFu + ((bits >> 16) & 1u)) >> 16);
}
FOX_FN float from_bf16(u16 x) { return bits_float((u32)x << 16); }
