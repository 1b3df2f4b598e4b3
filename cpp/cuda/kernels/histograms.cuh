#pragma once

#include "block.cuh"

// Histograms are built in shared memory, where a code's bins for a group's 32 features fill the 32 banks. At each step
// a warp's threads all take different features, so they never wait for each other, whatever the codes.
namespace aranya::cuda {

inline constexpr uint32_t kHalfWidth = kGroupWidth / 2;
inline constexpr uint32_t kGroupBins = kByteCodes * kGroupWidth;

// One row's codes on half of a group, which is what one thread takes.
struct alignas(kHalfWidth) HalfRow {
    uint32_t words[kHalfWidth / 4];
};

ARANYA_KERNEL(group_codes, GroupCodes) {
    const uint32_t group = block % in.group_count;
    const uint32_t half = threadIdx.x % 2;
    const size_t row = size_t{block / in.group_count} * (in.kThreads / 2) + threadIdx.x / 2;
    if (row >= in.columns.rows) return;
    HalfRow codes{};
    ARANYA_UNROLL
    for (uint32_t i = 0; i < kHalfWidth; ++i) {
        const uint32_t feature = group * kGroupWidth + half * kHalfWidth + i;
        if (feature < in.features) codes.words[i / 4] |= in.columns.code(feature, row) << 8 * (i % 4);
    }
    reinterpret_cast<HalfRow*>(in.groups)[2 * (group * in.columns.rows + row) + half] = codes;
}

// A bin in shared memory.
struct BinWords {
    uint32_t* first;

    uint32_t* second() const { return first + kGroupWidth; }
    void clear() const { *first = *second() = 0; }
};

// One block's share of a task.
class GroupHistogram {
public:
    // Each group has `parts` blocks for the same rows.
    GroupHistogram(const AddRows& in, uint32_t block, uint32_t parts) : in_(in) {
        part = block % parts;
        group_ = block / parts % in.group_count;
        begin = block / parts / in.group_count * in.rows_per_block;
        end = smaller(in.counted_size ? *in.counted_size : in.size, begin + in.rows_per_block);
        for (uint32_t bin = threadIdx.x; bin < kGroupBins; bin += in.kThreads) words(bin).clear();
        __syncthreads();
    }

    // Bins are numbered by code, then by feature.
    static BinWords words(uint32_t bin) {
        return {&shared_of<AddRows>().words[bin / kGroupWidth][0][bin % kGroupWidth]};
    }

    // Calls add(words, amount_of(entry)) for each cell of some of the task's rows.
    template <class Amount, class Add>
    void add_rows(uint32_t from, uint32_t to, Amount amount_of, Add add) const {
        constexpr uint32_t kStep = AddRows::kThreads / 2;
        constexpr uint32_t kAtOnce = 2;
        const auto* rows = reinterpret_cast<const HalfRow*>(in_.groups) + 2 * group_ * in_.table_rows + threadIdx.x % 2;
        for (uint32_t at = from + threadIdx.x / 2; at < to; at += kAtOnce * kStep) {
            Entry entries[kAtOnce];
            HalfRow codes[kAtOnce];
            ARANYA_UNROLL
            for (uint32_t k = 0; k < kAtOnce; ++k) entries[k] = in_.entries[smaller(at + k * kStep, to - 1)];
            ARANYA_UNROLL
            for (uint32_t k = 0; k < kAtOnce; ++k) codes[k] = rows[2 * size_t{entries[k].row()}];
            ARANYA_UNROLL
            for (uint32_t k = 0; k < kAtOnce; ++k) {
                if (at + k * kStep < to) add_cells(codes[k], amount_of(entries[k]), add);
            }
        }
    }

    // Adds to one word of a bin in the node's histogram.
    void add_to_node(uint32_t bin, uint32_t word, int64_t amount) const {
        const size_t feature = group_ * kGroupWidth + bin % kGroupWidth;
        if (feature >= in_.features) return;
        Bin* target = in_.histogram + feature * kByteCodes + bin / kGroupWidth;
        add_atomically(reinterpret_cast<int64_t*>(target) + word, amount);
    }

    // An order of the bins in which neighbours are neighbours in the node's histogram too, four at a time.
    static uint32_t bin_at(uint32_t place) {
        return (place / (4 * kGroupWidth) * 4 + place % 4) * kGroupWidth + place / 4 % kGroupWidth;
    }

    uint32_t part, begin, end;

private:
    // At step i, the thread with the warp's r-th row takes feature i ^ r of its half.
    template <class Amount, class Add>
    static void add_cells(HalfRow codes, Amount amount, Add add) {
        const uint32_t turn = threadIdx.x / 2 % kHalfWidth;
        const uint32_t first_feature = threadIdx.x % 2 * kHalfWidth + turn;
        const uint32_t* w = codes.words;
        if (turn & 4) codes = {{w[1], w[0], w[3], w[2]}};
        if (turn & 8) codes = {{w[2], w[3], w[0], w[1]}};
        // A bin's offset has its code as one byte and its feature as another, so one instruction puts it together.
        static_assert(sizeof(AddRows::Shared) == 256 * kByteCodes);
        ARANYA_UNROLL
        for (uint32_t i = 0; i < kHalfWidth; ++i) {
            const uint32_t offset = __byte_perm(w[i / 4], 4 * (first_feature ^ i), 0x5504 | (i ^ turn) % 4 << 4);
            add(BinWords{reinterpret_cast<uint32_t*>(shared_memory + offset)}, amount);
        }
    }

    const AddRows& in_;
    size_t group_;
};

// The first word sums gradients, and the second Hessians above a count of rows. A bin that is half full is moved on.
ARANYA_KERNEL(add_coarse_rows, AddCoarseRows) {
    constexpr uint32_t kCountBits = 13;
    constexpr uint32_t kHalfFull = 1 << (kCountBits - 1);
    constexpr uint32_t kCountMask = 2 * kHalfFull - 1;
    static_assert(uint64_t{kCountMask} * kMostHessianSteps < 1 << (32 - kCountBits));
    static_assert(uint64_t{kCountMask} * kMostGradientSteps < 1u << 31);
    const GroupHistogram share(in, block, in.kParts);
    const auto move_on = [&](uint32_t bin, uint32_t word) {
        const auto gradient = static_cast<int32_t>(*share.words(bin).first);
        const int64_t packed = *share.words(bin).second();
        share.add_to_node(bin, word,
                          word == kGradient ? gradient : packed >> kCountBits << in.count_bits | (packed & kCountMask));
    };
    for (uint32_t from = share.begin; from < share.end; from += kHalfFull) {
        if (from > share.begin) {
            for (uint32_t bin = threadIdx.x; bin < kGroupBins; bin += in.kThreads) {
                if (!(*share.words(bin).second() & kHalfFull)) continue;
                move_on(bin, kGradient);
                move_on(bin, kHessianAndRows);
                share.words(bin).clear();
            }
            __syncthreads();
        }
        share.add_rows(
            from, smaller(from + kHalfFull, share.end), [](Entry entry) { return entry; },
            [](BinWords bin, Entry entry) {
                atomicAdd(bin.first, static_cast<uint32_t>(entry.gradient()));
                atomicAdd(bin.second(), entry.hessian() << kCountBits | 1);
            });
        __syncthreads();
    }
    for (uint32_t i = threadIdx.x; i < 2 * kGroupBins; i += in.kThreads) move_on(share.bin_at(i / 2), i % 2);
}

// The two words are the halves of one of a Bin's.
ARANYA_KERNEL(add_fine_rows, AddFineRows) {
    const GroupHistogram share(in, block, in.kParts);
    const int64_t* amounts = reinterpret_cast<const int64_t*>(in.wide) + share.part;
    share.add_rows(
        share.begin, share.end, [&](Entry entry) { return amounts[2 * size_t{entry.row()}]; },
        [](BinWords bin, int64_t amount) { add_by_halves(bin.first, bin.second(), amount); });
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < kGroupBins; i += in.kThreads) {
        const uint32_t bin = share.bin_at(i);
        share.add_to_node(bin, share.part, joined(*share.words(bin).first, *share.words(bin).second()));
    }
}

}  // namespace aranya::cuda
