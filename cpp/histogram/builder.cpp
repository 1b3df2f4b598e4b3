#include "builder.hpp"

#include <utility>

namespace aranya {
namespace {

constexpr size_t kNodesAThread = 4;           // in a batch
constexpr size_t kMostBinsAThread = 1 << 15;  // in a batch
constexpr int64_t kRebuildCost = 16;          // of a cell, against adding one to a long word

// Half-full words are spilled after this many words' worth of rows, so one overflows only if it gets over a 32nd of
// the rows between.
constexpr size_t kWordsBetweenSpills = 16;

}  // namespace

HistogramBuilder::HistogramBuilder(const Binned& data, const RowMajorCodes& codes, const HistogramLayout& layout,
                                   const RoundedGradients& gradients, const RowPartition& partition, int threads)
    : data_(data),
      codes_(codes),
      layout_(layout),
      gradients_(gradients),
      partition_(partition),
      threads_(threads),
      scratch_(threads),
      plan_(codes, threads) {
    for (const RowMajorCodes::Slab& slab : codes.slabs()) words_.push_back({slab.is_finely_binned});
}

size_t HistogramBuilder::batch_size() const {
    return threads_ == 1
               ? 1
               : std::clamp<size_t>(kMostBinsAThread * threads_ / layout_.size(), 1, kNodesAThread * threads_);
}

void HistogramBuilder::build(const TreeBuilder& tree, std::span<const Build> builds, const Visit& visit) {
    plan_.plan(tree, builds);
    for (size_t thread = 0; plan_.merges > 0 && thread < scratch_.size(); ++thread)
        scratch_[thread].for_merge.assign(plan_.merges, nullptr);
    parallel_shares(plan_.starts, [=, this, strips = plan_.strips.data(), &visit](size_t task, int thread) {
        build_strip(strips[task], builds[strips[task].build], thread, visit);
    });
    parallel_for(plan_.merged.size(), threads_,
                 [=, this, strips = plan_.merged.data(), &visit](size_t task, int thread) {
                     merge_strip(strips[task], builds[strips[task].build], thread, visit);
                 });
    for (size_t thread = 0; plan_.merges > 0 && thread < scratch_.size(); ++thread) scratch_[thread].taken = 0;

    for (const Build& build : builds) rows_added_ += tree.nodes[build.node].rows;
    for (size_t s = 0; s < words_.size(); ++s) {
        const auto lanes = static_cast<int64_t>(codes_.slabs()[s].last - codes_.slabs()[s].first);
        if (words_[s].are_narrow && kRebuildCost * words_[s].cells_rebuilt > rows_added_ * lanes)
            words_[s].are_narrow = false;
    }
}

void HistogramBuilder::for_each_feature(std::span<const Build> builds, const Visit& visit) const {
    const size_t features = data_.features;
    const size_t threads = threads_;
    parallel_for(threads * builds.size(), threads_, [&](size_t task, int thread) {
        const size_t strip = task / builds.size();
        const size_t build = task % builds.size();
        for (size_t feature = features * strip / threads; feature < features * (strip + 1) / threads; ++feature)
            visit(build, feature, builds[build].histogram + layout_.start(feature), thread);
    });
}

void HistogramBuilder::build_strip(const Strip& strip, const Build& build, int thread, const Visit& visit) {
    if (!build.columns.empty()) {
        alignas(kCacheLine) Bin passing[kMostPaddedBins];
        const size_t feature = build.columns[strip.first];
        Bin* cumulative = build.histogram ? build.histogram + layout_.start(feature) : passing;
        build_column(feature, build.node, cumulative);
        return visit(strip.build, feature, cumulative, thread);
    }
    ThreadScratch& scratches = scratch_[thread];
    const bool is_whole = strip.merge == Strip::kWhole;
    Scratch* scratch = is_whole ? nullptr : scratches.for_merge[strip.merge];
    if (!scratch) {
        if (scratches.taken == scratches.all.size()) scratches.all.emplace_back();
        scratch = &scratches.all[scratches.taken];
        scratch->rows_unchecked = 0;
        if (!is_whole) {
            scratches.for_merge[strip.merge] = scratch;
            ++scratches.taken;
        }
    }
    add_part(strip, build.node, *scratch);
    if (is_whole) finish(strip, build, {&scratch, 1}, strip.first, thread, visit);
}

void HistogramBuilder::merge_strip(const Strip& strip, const Build& build, int thread, const Visit& visit) {
    Scratch* used[kMaxThreads];
    size_t count = 0;
    for (const ThreadScratch& scratches : scratch_) {
        if (Scratch* scratch = scratches.for_merge[strip.merge]) used[count++] = scratch;
    }
    finish(strip, build, {used, count}, codes_.slabs()[strip.slab].first, thread, visit);
}

void HistogramBuilder::add_part(const Strip& strip, int32_t node, Scratch& scratch) const {
    const int64_t rows = partition_.count(node);
    int64_t begin = rows * strip.part / strip.parts;  // counted from each shard's first in turn, like the next
    int64_t end = rows * (strip.part + 1) / strip.parts;
    for (size_t s = 0; end > 0; ++s) {
        ShardRows shard = partition_.rows(node, s);
        const int64_t size = std::ssize(shard.rows);
        if (begin < size) {
            shard.rows = shard.rows.first(std::min(end, size)).subspan(std::max<int64_t>(0, begin));
            add_rows_of_shard(strip, shard, scratch);
        }
        begin -= size;
        end -= size;
    }
}

void HistogramBuilder::add_rows_of_shard(const Strip& strip, const ShardRows& shard, Scratch& scratch) const {
    const RowMajorCodes::Slab& slab = codes_.slabs()[strip.slab];
    const size_t width = strip.last - strip.first;
    const uint8_t* codes = slab.codes + shard.first_row * slab.stride + (strip.first - slab.first);
    if (!gradients_.is_narrow) {
        return add_rows<Bin>(width,
                             {codes, slab.stride, shard.rows, &gradients_.wide[shard.first_row], scratch.wide.data()});
    }
    const bool has_narrow_words = words_[strip.slab].are_narrow;
    const size_t most_unchecked =
        has_narrow_words ? kWordsBetweenSpills * gradients_.rows_per_word() : LongFormat::kMostRows;
    for (auto rest = shard.rows; !rest.empty();) {
        if (scratch.rows_unchecked >= most_unchecked) spill(strip, scratch);
        const auto rows = rest.first(std::min(rest.size(), most_unchecked - scratch.rows_unchecked));
        const uint32_t* words = &gradients_.narrow[shard.first_row];
        if (has_narrow_words) {
            add_rows<uint32_t>(width, {codes, slab.stride, rows, words, scratch.narrow.data()});
        } else {
            add_rows<uint64_t>(
                width, {codes, slab.stride, rows, words, scratch.longs.data(), LongFormat::of(gradients_.format)});
        }
        scratch.rows_unchecked += rows.size();
        rest = rest.subspan(rows.size());
    }
}

void HistogramBuilder::spill(const Strip& strip, Scratch& scratch) const {
    const int count_bits = gradients_.grid.count_bits;
    scratch.rows_unchecked = 0;
    for (size_t place = 0; place < strip.last - strip.first; ++place) {
        const size_t at = place * kScratchStride;
        const size_t bins = codes_.lanes()[strip.first + place].bins;
        if (words_[strip.slab].are_narrow) {
            scratch.spilled[place] |=
                kernels().spill_narrow(&scratch.narrow[at], bins, gradients_.format, count_bits, &scratch.wide[at]);
        } else {
            kernels().spill_long(&scratch.longs[at], bins, gradients_.format, count_bits, &scratch.wide[at]);
            scratch.spilled[place] = true;
        }
    }
}

void HistogramBuilder::finish(const Strip& strip, const Build& build, std::span<Scratch* const> scratches,
                              size_t first_lane, int thread, const Visit& visit) {
    alignas(kCacheLine) Bin passing[kMostPaddedBins];
    alignas(kCacheLine) Bin joint[kByteCodes];
    const auto bins_of = [&](size_t feature) {
        return build.histogram ? build.histogram + layout_.start(feature) : passing;
    };
    const bool may_overflow = gradients_.is_narrow && words_[strip.slab].are_narrow;
    const int64_t rows = may_overflow ? partition_.count(build.node) : 0;
    for (size_t number = strip.first; number < strip.last; ++number) {
        const RowMajorCodes::Lane& lane = codes_.lanes()[number];
        const size_t feature = lane.members[0].feature;
        Bin* cumulative = lane.members.size() == 1 ? bins_of(feature) : joint;
        for (size_t i = 0; i < scratches.size(); ++i)
            drain(strip.slab, number - first_lane, lane.bins, *scratches[i], i > 0, cumulative);
        if (lane.members.size() == 1) {
            // A word that overflowed has lost rows from its count.
            if (may_overflow && gradients_.grid.rows(cumulative[lane.bins - 1]) != rows) {
                build_column(feature, build.node, cumulative);
                __atomic_fetch_add(&words_[strip.slab].cells_rebuilt, rows, __ATOMIC_RELAXED);
            }
            visit(strip.build, feature, cumulative, thread);
            continue;
        }
        for (const RowMajorCodes::Member& member : lane.members) {
            take_leading_digit(joint, member, bins_of(member.feature), layout_.bins(member.feature));
            visit(strip.build, member.feature, bins_of(member.feature), thread);
        }
    }
}

void HistogramBuilder::drain(size_t slab, size_t place, size_t bins, Scratch& scratch, bool add,
                             Bin* cumulative) const {
    const size_t at = place * kScratchStride;
    if (gradients_.is_narrow) {
        const auto drain = [&](auto kernel, auto& words) {
            kernel(&words[at], bins, gradients_.format, gradients_.grid.count_bits, add, cumulative);
        };
        words_[slab].are_narrow ? drain(kernels().drain_narrow, scratch.narrow)
                                : drain(kernels().drain_long, scratch.longs);
        if (!scratch.spilled[place]) return;
        scratch.spilled[place] = false;
    }
    kernels().drain_wide(&scratch.wide[at], bins, add || gradients_.is_narrow, cumulative);
}

void HistogramBuilder::build_column(size_t feature, int32_t node, Bin* cumulative) const {
    const size_t size = layout_.bins(feature);
    const LongFormat format = LongFormat::of(gradients_.format);
    uint64_t words[kScratchStride];
    std::fill_n(words, size, 0);
    bool is_begun = false;
    const auto drain = [&] {
        kernels().drain_long(words, size, gradients_.format, gradients_.grid.count_bits, std::exchange(is_begun, true),
                             cumulative);
    };
    for (size_t s = 0, room = LongFormat::kMostRows; s < partition_.shards(); ++s) {
        const ShardRows shard = partition_.rows(node, s);
        const uint8_t* codes = data_.byte_codes + feature * data_.rows + shard.first_row;
        const uint32_t* shard_words = &gradients_.narrow[shard.first_row];
        if (shard.rows.size() > room) {
            drain();
            room = LongFormat::kMostRows;
        }
        for (const uint16_t row : shard.rows) words[codes[row]] += format.lengthen(shard_words[row]);
        room -= shard.rows.size();
        data_.finished_rows(shard.first_row, partition_.first_row(s + 1));
    }
    drain();
}

}  // namespace aranya
