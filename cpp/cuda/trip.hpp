#pragma once

#include <cstring>
#include <deque>
#include <tuple>
#include <vector>

#include "device.hpp"
#include "kernels/all_tasks.hpp"

namespace aranya::cuda {

// Room for a round trip's small arrays: pinned memory on the host, and its twin on the device.
class Mailbox {
public:
    struct Place {
        std::byte *on_host, *on_device;
    };

    explicit Mailbox(const Device& device) : device_(device) {}

    Place take(size_t bytes);
    void send() const;
    void zero() const;
    void fetch() const;
    // Ends all places.
    void clear();

private:
    // A place can't move, so a full page is followed by a larger one. Only the last is kept.
    struct Page {
        Page(const Device& device, size_t bytes) : on_device(device, bytes), on_host(device, bytes) {}

        DeviceBuffer<std::byte> on_device;
        PinnedBuffer on_host;
        size_t used = 0;
    };

    const Device& device_;
    std::deque<Page> pages_;
};

// One round trip to the device, for any number of trees: one copy there, a launch for each kind of task, one copy back
// and one wait. Nothing happens until `run`, and the addresses that it gives are good for that run only.
class Trip {
public:
    explicit Trip(const Device& device) : device_(device), inputs_(device), results_(device) {}

    // The kinds run in the order of AllTasks. Tasks of one kind run at once, so they mustn't depend on each other.
    template <class Task>
    void add(const Task& task) {
        std::get<std::vector<Task>>(tasks_).push_back(task);
    }

    // Returns where the values will be on the device, or null if there are none.
    template <class T>
    const T* send(const std::vector<T>& values) {
        if (values.empty()) return nullptr;
        const Mailbox::Place place = inputs_.take(values.size() * sizeof(T));
        std::memcpy(place.on_host, values.data(), values.size() * sizeof(T));
        return reinterpret_cast<const T*>(place.on_device);
    }

    // Returns room on the device that kernels must fill. `values` gets it, and must stay as it is until then.
    template <class T>
    T* receive(std::vector<T>& values, size_t size) {
        values.resize(size);
        const Mailbox::Place place = results_.take(size * sizeof(T));
        deliveries_.push_back({std::as_writable_bytes(std::span(values)), place.on_host});
        return reinterpret_cast<T*>(place.on_device);
    }

    // The same for room that starts at 0.
    template <class T>
    T* receive_sums(std::vector<T>& values, size_t size) {
        has_sums_ = true;
        return receive(values, size);
    }

    // It is empty afterwards, even if it fails.
    void run();

private:
    struct Delivery {
        std::span<std::byte> to;
        const std::byte* from;
    };

    template <class... Tasks>
    static std::tuple<std::vector<Tasks>...> lists_of(TaskList<Tasks...>);

    void exchange();
    void clear();

    const Device& device_;
    Mailbox inputs_, results_;
    decltype(lists_of(AllTasks{})) tasks_;
    std::vector<Delivery> deliveries_;
    bool has_sums_ = false;
};

}  // namespace aranya::cuda
