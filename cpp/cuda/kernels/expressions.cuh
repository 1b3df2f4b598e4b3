#pragma once

#include "cells.cuh"

// An interpreter for expressions. All threads run the same instruction at a time, each on a row of its own.
namespace aranya::cuda {

// These follow NumPy's functions of the same names.
static inline double calculate(Operation operation, double a, double b) {
    switch (operation) {
        case Operation::kAdd:
            return a + b;
        case Operation::kSubtract:
            return a - b;
        case Operation::kMultiply:
            return a * b;
        case Operation::kDivide:
            return a / b;
        case Operation::kRemainder: {  // for a positive b
            const double rest = fmod(a, b);
            return rest < 0 ? rest + b : fabs(rest);
        }
        case Operation::kNegative:
            return -a;
        case Operation::kAbsolute:
            return fabs(a);
        case Operation::kSign:
            return a > 0 ? 1.0 : a < 0 ? -1.0 : fabs(a);
        case Operation::kMinimum:
            return a < b || a != a ? a : b;
        case Operation::kMaximum:
            return a > b || a != a ? a : b;
        case Operation::kFmax:
            return a > b || b != b ? a : b;
        case Operation::kExp:
            return portable_exp<uint64_t>(a);
        default:
            return portable_log<uint64_t>(a);
    }
}

// A thread's values, of which the first few are in shared memory.
class Slots {
public:
    Slots(const Evaluate& in, uint32_t block) : in_(in), thread_(size_t{block} * in.kThreads + threadIdx.x) {}

    uint64_t read(int32_t value) const {
        if (value < 0) return in_.constants[~value];
        return is_shared(value) ? shared_of<Evaluate>().slots[value][threadIdx.x] : further(value);
    }

    void write(int32_t slot, uint64_t bits) const {
        if (is_shared(slot)) {
            shared_of<Evaluate>().slots[slot][threadIdx.x] = bits;
        } else {
            further(slot) = bits;
        }
    }

private:
    static bool is_shared(int32_t slot) { return static_cast<uint32_t>(slot) < Evaluate::kSharedSlots; }

    uint64_t& further(int32_t slot) const {
        return in_.further_slots[size_t{slot - Evaluate::kSharedSlots} * in_.block_count * in_.kThreads + thread_];
    }

    const Evaluate& in_;
    size_t thread_;
};

// Returns the instruction's result, or 0 if it has none.
static inline uint64_t execute(const Evaluate& in, const Instruction& step, const Slots& slots, size_t row) {
    const uint64_t a = slots.read(step.a);
    const auto real_a = bits_as<double>(a);
    const auto real_b = [&] { return bits_as<double>(slots.read(step.b)); };
    const auto constant = [&](uint64_t place) { return in.constants[step.b + place]; };
    switch (step.operation) {
        case Operation::kLoad:
            return bits_as<uint64_t>(read_real(in.columns[step.b], row));
        case Operation::kLoadWhole:
            return read_whole(in.columns[step.b], row);
        case Operation::kStore:
            write_real(in.columns[step.b], row, real_a);
            return 0;
        case Operation::kStoreWhole:
            write_whole(in.columns[step.b], row, a);
            return 0;
        case Operation::kFlag:
            if (a) atomicCAS(in.flag, 0u, 1u);
            return 0;
        case Operation::kEqual:
            return real_a == real_b();
        case Operation::kLess:
            return real_a < real_b();
        case Operation::kLessEqual:
            return real_a <= real_b();
        case Operation::kIsNan:
            return real_a != real_a;
        case Operation::kWhere:
            return slots.read(a ? step.b : step.c);
        case Operation::kToWhole:
            return fabs(real_a) < 0x1p63 ? static_cast<int64_t>(real_a) : 0;
        case Operation::kAddWhole:
            return a + slots.read(step.b);
        case Operation::kMultiplyWhole:
            return a * slots.read(step.b);
        case Operation::kEqualWhole:
            return a == slots.read(step.b);
        case Operation::kCountAtMost:
            return count_leading(step.c, [&](uint32_t place) { return bits_as<double>(constant(place)) <= real_a; });
        case Operation::kCountAtMostWhole:
            return count_leading(step.c, [&](uint32_t place) {
                return static_cast<int64_t>(constant(place)) <= static_cast<int64_t>(a);
            });
        case Operation::kTake:
            return constant(smaller(a, static_cast<uint64_t>(step.c - 1)));
        default:
            return bits_as<uint64_t>(calculate(step.operation, real_a, real_b()));
    }
}

ARANYA_KERNEL(evaluate, Evaluate) {
    const Slots slots(in, block);
    const size_t threads = size_t{in.block_count} * in.kThreads;
    for (size_t row = size_t{block} * in.kThreads + threadIdx.x; row < in.rows; row += threads) {
        for (uint32_t place = 0; place < in.size; ++place) {
            const Instruction step = in.program[place];
            slots.write(step.result, execute(in, step, slots, row));
        }
    }
}

}  // namespace aranya::cuda
