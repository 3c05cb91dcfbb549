// A stand-in for the CUDA driver and NVRTC that runs nothing, and records what it is asked. It is built against cuda.h
// and nvrtc.h, so it holds tile's own declarations of their numbers and layouts to the real ones.
//
// NVRTC is version 12.0, device 0 an sm_90, and device 1 an sm_86. Addresses below 2^32 are theirs.
#pragma once

#include <string>

namespace tile::testing::stand_in {

/// A line for each load, allocation and launch since the last call of this.
std::string take_record();
/// While off, the stand-in allocates nothing.
void set_recording(bool on);
/// How many of a kernel's first arguments are recorded as 64-bit integers, and how many tensor maps follow them.
void expect_arguments(int integers, int maps = 0);

/// Makes the function of that name fail once, with CUDA_ERROR_LAUNCH_FAILED or NVRTC_ERROR_COMPILATION.
void fail_once(const std::string& function);
/// Whether that has yet to happen. It is then called off.
bool failure_is_pending();

void* stream_on(int device);
/// Makes device 1 another kind of GPU, with a new context.
void replace_second_device(int version);
/// False if it was built against a cuda.h from before them.
bool has_green_contexts();
/// A stream of a new context that has so many of device 0's multiprocessors.
void* green_stream(int multiprocessors);
/// With its memory. For a primary context this is a reset. Any later use of it is recorded.
void destroy_context_of(void* stream);
/// The one stream that is being captured, or null.
void set_capturing(void* stream);
/// The device of the thread's context, or -1.
int current_device();
int loaded_modules();
int launches();
int compilations();

}  // namespace tile::testing::stand_in
