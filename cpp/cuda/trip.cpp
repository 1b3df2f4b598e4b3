#include "trip.hpp"

#include <algorithm>

namespace aranya::cuda {
namespace {

constexpr size_t kFirstPageBytes = 1 << 18;
constexpr size_t kAlignment = 16;  // the most that any task's array needs

// Each block clears and hands in a whole histogram, which costs as much as adding some thousand rows.
constexpr size_t kFewestBlockRows = 2048;
constexpr size_t kWaves = 2;

// Gives all blocks about as many rows, so that the device is full and its blocks end together.
template <class Task>
void share_rows(std::vector<Task>& tasks, size_t resident_blocks) {
    size_t work = 0;
    for (const Task& task : tasks) work += size_t{task.size} * task.group_count * Task::kParts;
    const size_t even_share = divide_up(work, kWaves * resident_blocks);
    for (Task& task : tasks)
        task.rows_per_block =
            static_cast<uint32_t>(std::max(kFewestBlockRows, std::min<size_t>(even_share, task.size)));
}

template <class Task>
size_t shared_bytes_of(const Task& task) {
    if constexpr (requires { task.shared_bytes(); }) return task.shared_bytes();
    return sizeof(typename Task::Shared);
}

template <class Task>
void launch_all(const Device& device, const std::vector<Task>& tasks) {
    static_assert(sizeof(Launch<Task>) <= kArgumentBytes);
    for (size_t next = 0; next < tasks.size();) {
        Launch<Task> launch{};
        LaunchShape shape{Task::kName, 0, Task::kThreads, 0};
        for (; next < tasks.size() && launch.count < Launch<Task>::kMostTasks; ++next) {
            const Task& task = tasks[next];
            launch.first_blocks[launch.count] = static_cast<uint32_t>(shape.blocks);
            launch.tasks[launch.count++] = task;
            shape.blocks += task.blocks();
            shape.shared_bytes = std::max(shape.shared_bytes, shared_bytes_of(task));
        }
        if (shape.blocks) device.launch(shape, &launch);
    }
}

}  // namespace

Mailbox::Place Mailbox::take(size_t bytes) {
    bytes = divide_up(bytes, kAlignment) * kAlignment;
    if (pages_.empty() || pages_.back().used + bytes > pages_.back().on_device.size()) {
        const size_t usual = pages_.empty() ? kFirstPageBytes : 2 * pages_.back().on_device.size();
        pages_.emplace_back(device_, std::max(usual, bytes)).on_device.zero();  // its padding is copied too
    }
    Page& page = pages_.back();
    const size_t offset = std::exchange(page.used, page.used + bytes);
    return {page.on_host.data() + offset, page.on_device.data() + offset};
}

void Mailbox::send() const {
    for (const Page& page : pages_)
        device_.send(page.on_device.data(), page.on_host.data(), page.used, device_.stream());
}

void Mailbox::zero() const {
    for (const Page& page : pages_) device_.zero(page.on_device.data(), page.used);
}

void Mailbox::fetch() const {
    for (const Page& page : pages_)
        device_.fetch(page.on_host.data(), page.on_device.data(), page.used, device_.stream());
}

void Mailbox::clear() {
    while (pages_.size() > 1) pages_.pop_front();
    if (!pages_.empty()) pages_.back().used = 0;
}

void Trip::run() {
    try {
        exchange();
    } catch (...) {
        device_.drain();  // what was queued may still read the mailboxes
        clear();
        throw;
    }
    clear();
}

void Trip::exchange() {
    share_rows(std::get<std::vector<AddCoarseRows>>(tasks_), device_.resident_blocks);
    share_rows(std::get<std::vector<AddFineRows>>(tasks_), device_.resident_blocks);
    inputs_.send();
    if (has_sums_) results_.zero();
    std::apply([&](const auto&... lists) { (launch_all(device_, lists), ...); }, tasks_);
    results_.fetch();
    device_.wait(device_.stream());
    for (const Delivery& delivery : deliveries_) std::copy_n(delivery.from, delivery.to.size(), delivery.to.begin());
}

void Trip::clear() {
    std::apply([](auto&... lists) { (lists.clear(), ...); }, tasks_);
    inputs_.clear();
    results_.clear();
    deliveries_.clear();
    has_sums_ = false;
}

}  // namespace aranya::cuda
