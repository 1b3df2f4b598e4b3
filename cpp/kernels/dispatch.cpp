#include <cstring>
#include <vector>

#include "kernels.hpp"

namespace aranya {

extern const Kernels baseline_kernels, avx2_kernels;
Kernels with_avx512(const Kernels& narrower);

// The tables that this processor can run, from the narrowest up.
static std::vector<Kernels> usable_tables() {
    std::vector<Kernels> tables{baseline_kernels};
#ifdef ARANYA_X86_64
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return tables;
    tables.push_back(avx2_kernels);
    const bool has_avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512cd") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512vbmi") && __builtin_cpu_supports("avx512vbmi2");
    if (has_avx512) tables.push_back(with_avx512(avx2_kernels));
#endif
    return tables;
}

// Never destroyed, since a daemon thread may still be fitting when the process exits.
static const auto& tables = *new std::vector(usable_tables());
const Kernels* active_kernels = &tables.back();

bool use_instruction_set(const char* name) {
    for (const Kernels& table : tables) {
        if (std::strcmp(table.name, name) != 0) continue;
        active_kernels = &table;
        return true;
    }
    return false;
}

}  // namespace aranya
