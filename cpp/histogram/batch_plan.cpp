#include "batch_plan.hpp"

#include <cmath>
#include <numeric>

namespace aranya {
namespace {

// A cost is in rows of all lanes.
constexpr int64_t kCostOfBins = 1000;        // of draining and searching a node's
constexpr int64_t kRowsWorthMerging = 6000;  // a smaller node takes little longer than one more step
constexpr int64_t kFewestPartRows = 2000;
// So that a thread which ends early has something to take over.
constexpr double kPartsAThread = 6;
constexpr double kStripsAThread = 2;

}  // namespace

void BatchPlan::plan(const TreeBuilder& tree, std::span<const Build> builds) {
    const auto rows_of = [&](uint32_t build) { return tree.nodes[builds[build].node].rows; };
    order_.resize(builds.size());
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, std::greater(), rows_of);
    cost_a_thread_ = 0;
    for (const uint32_t build : order_) cost_a_thread_ += static_cast<double>(rows_of(build) + kCostOfBins) / threads_;
    to_merge_.clear();

    const auto& slabs = codes_.slabs();
    for (const uint32_t build : order_) {
        const int64_t rows = rows_of(build);
        const auto cost = static_cast<double>(rows + kCostOfBins);
        const double threads_a_slab = cost / slabs.size() / cost_a_thread_;
        of_build_.clear();
        for (uint32_t i = 0; i < builds[build].columns.size(); ++i) of_build_.push_back({build, 0, i, i + 1});
        for (uint32_t s = 0; builds[build].columns.empty() && s < slabs.size(); ++s) {
            const Strip whole{build, s, static_cast<uint32_t>(slabs[s].first), static_cast<uint32_t>(slabs[s].last)};
            if (threads_ > 1 && rows >= kRowsWorthMerging && kStripsAThread * threads_a_slab > 1) {
                cut_by_rows(whole, rows, cost / slabs.size());
                continue;
            }
            // Where the bins cost more than the rows, cutting costs nothing.
            const size_t fewest = rows < kCostOfBins && slabs.size() == 1 ? 2 : 1;
            const auto wanted = static_cast<size_t>(std::ceil(kStripsAThread * threads_a_slab));
            cut_by_lanes(whole, std::min(std::max(fewest, wanted), threads_), of_build_);
        }
        deal(of_build_, cost);
    }

    strips.clear();
    starts.assign(1, 0);
    for (Share& share : by_thread_) {
        strips.insert(strips.end(), share.strips.begin(), share.strips.end());
        starts.push_back(strips.size());
        share.strips.clear();
        share.cost = 0;
    }
    merges = static_cast<uint32_t>(to_merge_.size());
    merged.clear();
    for (const Strip& whole : to_merge_) cut_by_lanes(whole, threads_ / std::gcd(threads_, size_t{merges}), merged);
}

// A thread takes neighbouring parts until it has its share of the batch.
void BatchPlan::cut_by_rows(Strip strip, int64_t rows, double cost) {
    strip.merge = static_cast<uint32_t>(to_merge_.size());
    to_merge_.push_back(strip);
    const double wanted = std::ceil(kPartsAThread * cost / cost_a_thread_ - 1e-6);
    strip.parts = static_cast<uint32_t>(std::min(wanted, static_cast<double>(rows / kFewestPartRows / 2 * 2)));
    const double part_cost = cost / strip.parts;
    for (Share* share = &least_busy(); strip.part < strip.parts; ++strip.part) {
        if (share->cost + part_cost / 2 > cost_a_thread_) share = &least_busy();
        share->strips.push_back(strip);
        share->cost += part_cost;
    }
}

void BatchPlan::cut_by_lanes(Strip strip, size_t count, std::vector<Strip>& out) const {
    const uint32_t first = strip.first;
    const size_t width = strip.last - first;
    count = std::min(count, width);
    for (size_t i = 0; i < count; ++i) {
        strip.first = static_cast<uint32_t>(first + width * i / count);
        strip.last = static_cast<uint32_t>(first + width * (i + 1) / count);
        out.push_back(strip);
    }
}

// With enough strips for all, each thread gets the same features in every node, and has their bins in its cache.
void BatchPlan::deal(std::span<const Strip> of_build, double cost) {
    for (size_t i = 0; i < of_build.size(); ++i) {
        Share& share = of_build.size() >= threads_ ? by_thread_[i * threads_ / of_build.size()] : least_busy();
        share.strips.push_back(of_build[i]);
        share.cost += cost / of_build.size();
    }
}

BatchPlan::Share& BatchPlan::least_busy() { return *std::ranges::min_element(by_thread_, {}, &Share::cost); }

}  // namespace aranya
