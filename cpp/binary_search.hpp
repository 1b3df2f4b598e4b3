#pragma once

#include <cstddef>

namespace aranya {

// Returns how many of the sorted items are at most `value`. Unlike std::upper_bound, it has no branch to mispredict.
template <class T>
size_t count_up_to(const T* sorted, size_t size, T value) {
    size_t count = 0;
    for (; size > 0; size /= 2) count += (sorted[count + size / 2] <= value) * (size - size / 2);
    return count;
}

}  // namespace aranya
