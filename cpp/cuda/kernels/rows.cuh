#pragma once

#include "block.cuh"

// The lists of each node's rows. Their order is left to chance, since all sums over them are of integers.
namespace aranya::cuda {

static inline Bin fine_bin(const GradientRows& rows, const Rounding& rounding, size_t row) {
    const Grid& grid = rounding.fine_grid;
    const double weight = rows.weight ? rows.weight[row] : 1.0;
    const double hessian = rows.hessian ? rows.hessian[row] : 1.0;
    const auto steps = [&](double scaled) { return fine_steps<int64_t>(scaled, weight, rounding.repeat_counts); };
    return Bin{steps(rows.gradient[row] * grid.gradient_scale),
               steps(hessian * grid.hessian_scale) << grid.count_bits | 1};
}

// Puts the entries from `first` on that go left at the front of a list of `size`, and the others at its back.
template <class Read, class Test>
static inline void share_out(uint32_t first, uint32_t size, Entry* list, uint32_t* counts, Read read, Test goes_left) {
    auto& shared = shared_of<Sharing>();
    const uint32_t thread = threadIdx.x;
    const auto place = [&](uint32_t k) { return first + k * Sharing::kThreads + thread; };
    if (thread < 2) shared.counts[thread] = 0;
    // Separate loops keep all of a thread's loads in flight at once.
    Entry entries[Sharing::kEach] = {};
    bool is_left[Sharing::kEach] = {};
    uint32_t ranks[Sharing::kEach] = {};
    ARANYA_UNROLL
    for (uint32_t k = 0; k < Sharing::kEach; ++k) entries[k] = read(smaller(place(k), size - 1));
    ARANYA_UNROLL
    for (uint32_t k = 0; k < Sharing::kEach; ++k) is_left[k] = goes_left(entries[k].row());
    __syncthreads();
    ARANYA_UNROLL
    for (uint32_t k = 0; k < Sharing::kEach; ++k) {
        // With one address to a statement, the compiler makes a single addition of a warp's.
        if (place(k) < size && is_left[k]) ranks[k] = atomicAdd(&shared.counts[0], 1u);
        if (place(k) < size && !is_left[k]) ranks[k] = atomicAdd(&shared.counts[1], 1u);
    }
    __syncthreads();
    if (thread < 2) shared.firsts[thread] = atomicAdd(&counts[thread], shared.counts[thread]);
    __syncthreads();
    const uint32_t lefts = shared.firsts[0];
    const uint32_t rights = size - shared.firsts[1] - shared.counts[1];
    ARANYA_UNROLL
    for (uint32_t k = 0; k < Sharing::kEach; ++k) {
        if (place(k) < size) list[(is_left[k] ? lefts : rights) + ranks[k]] = entries[k];
    }
}

static inline Entry root_entry(const ListRoot& in, uint32_t row) {
    if (!in.rules.rounding.is_coarse) return Entry::of(row, 0, 0);
    const Grid& grid = in.rules.rounding.grid;
    const uint32_t draw = hash32(in.rounding_seed, in.sample.id(row));
    const double weight = in.rows.weight ? in.rows.weight[row] : 1.0;
    const double hessian = in.rows.hessian ? in.rows.hessian[row] * weight : weight;
    return Entry::of(row, coarse_gradient(in.rows.gradient[row] * weight, grid.gradient_scale, draw),
                     coarse_hessian(hessian, grid.hessian_scale, draw));
}

ARANYA_KERNEL(list_root, ListRoot) {
    if (block == 0 && threadIdx.x == 0) *in.stored_rules = in.rules;
    const uint32_t first = block * in.kTile;
    const uint32_t size = static_cast<uint32_t>(in.rows.size);
    for (uint32_t row = first + threadIdx.x; row < smaller(first + in.kTile, size); row += in.kThreads) {
        if (!in.rules.rounding.is_coarse) in.wide[row] = fine_bin(in.rows, in.rules.rounding, row);
        if (in.sample.is_whole_table()) in.entries[row] = root_entry(in, row);
    }
    if (in.sample.is_whole_table()) return;
    share_out(
        first, size, in.entries, in.counts, [&](uint32_t row) { return root_entry(in, row); },
        [&](uint32_t row) { return in.sample.has(row); });
}

ARANYA_KERNEL(part_rows, PartRows) {
    // Threads that read different words of the arguments would take turns.
    auto& left_codes = shared_of<Sharing>().left_codes;
    if (threadIdx.x < kByteCodes / 32) left_codes.words[threadIdx.x] = in.left_codes.words[threadIdx.x];
    __syncthreads();
    share_out(
        block * in.kTile, in.size, in.to, in.counts, [&](uint32_t place) { return in.from[place]; },
        [&](uint32_t row) { return left_codes.has(in.codes[row]); });
}

}  // namespace aranya::cuda
