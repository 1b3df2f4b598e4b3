#pragma once

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstddef>
#include <cstring>
#include <memory>
#include <new>

namespace aranya {

// A zeroed array aligned to cache lines. On Linux large ones ask for huge pages, which spares gathers TLB misses.
template <class T>
class Buffer {
public:
    Buffer() = default;
    explicit Buffer(size_t size) : Buffer(for_overwrite(size)) {
        std::memset(static_cast<void*>(data_.get()), 0, size * sizeof(T));
    }

    // Not zeroed, so that the threads which fill it share the cost of its fresh pages.
    static Buffer for_overwrite(size_t size) {
        Buffer made;
        made.size_ = size;
#ifdef __linux__
        constexpr size_t kHugePage = size_t{2} << 20;
        const size_t alignment = size * sizeof(T) >= kHugePage ? kHugePage : 64;
#else
        const size_t alignment = 64;
#endif
        const size_t bytes = (size * sizeof(T) / alignment + 1) * alignment;
        const Free release{std::align_val_t{alignment}};
        made.data_ = {static_cast<T*>(::operator new(bytes, release.alignment)), release};
#ifdef __linux__
        if (alignment == kHugePage) madvise(made.data_.get(), bytes - kHugePage, MADV_HUGEPAGE);
#endif
        return made;
    }

    // Makes room for `size` items. The contents are lost if it has to grow.
    T* at_least(size_t size) {
        if (size > size_) *this = Buffer(size);
        return data();
    }

    T* data() const { return data_.get(); }
    size_t size() const { return size_; }
    T& operator[](size_t i) const { return data_.get()[i]; }

private:
    struct Free {
        std::align_val_t alignment;
        void operator()(T* data) const { ::operator delete(data, alignment); }
    };
    std::unique_ptr<T, Free> data_;
    size_t size_ = 0;
};

}  // namespace aranya
