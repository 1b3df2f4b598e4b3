#include <cstring>

#include "kernels.hpp"

namespace aranya {

extern const Kernels baseline_kernels, avx2_kernels;

static const Kernels* best_kernels() {
#ifdef ARANYA_HAS_AVX2
    __builtin_cpu_init();
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) return &avx2_kernels;
#endif
    return &baseline_kernels;
}

const Kernels* active_kernels = best_kernels();

bool use_instruction_set(const char* name) {
    const Kernels* const choices[] = {&baseline_kernels, best_kernels()};
    for (const Kernels* choice : choices) {
        if (std::strcmp(choice->name, name) != 0) continue;
        active_kernels = choice;
        return true;
    }
    return false;
}

}  // namespace aranya
