#include "splitter.hpp"

#include <bit>

#include "../histogram/row_partition.hpp"

namespace aranya::cuda {
namespace {

// How many nodes' running sums to keep. Guesses at most double the leaves.
size_t count_kept(const Gpu& gpu, const Binned& data, const GrowthLimits& limits) {
    const int64_t by_depth = int64_t{1} << std::min(limits.max_depth, 32);
    const int64_t leaves =
        std::min({2 * limits.max_leaves, by_depth, static_cast<int64_t>(data.rows) / limits.min_rows});
    return std::clamp<size_t>(gpu.histogram_bytes / 2 / (data.features * kByteCodes * sizeof(Bin)), 1, leaves + 1);
}

// Several trees share the room that one may have. A tree that takes more keeps the device busy by itself.
size_t count_splitters(const Gpu& gpu, size_t bytes_each, size_t trees) {
    const size_t turns = divide_up(trees, std::max<size_t>(1, gpu.histogram_bytes / bytes_each));
    return divide_up(trees, turns);
}

}  // namespace

CodeSet left_codes_of(const TreeBuilder& tree, int32_t node, const Binned& data) {
    static_assert(std::endian::native == std::endian::little);
    return std::bit_cast<CodeSet>(RowSplit(tree, node, data).left_codes);
}

SplitterMemory::SplitterMemory(Gpu& gpu, const Binned& data, const HistogramSettings& settings, size_t trees_a_round)
    : histogram_size(data.features * kByteCodes),
      most_kept(count_kept(gpu, data, settings.limits)),
      most_parents(std::min<size_t>(divide_up(most_kept, 2), kMostParents)),
      splitters(count_splitters(
          gpu,
          data.rows * (2 * sizeof(Entry) + sizeof(Bin)) + (most_kept + 2 * most_parents) * histogram_size * sizeof(Bin),
          trees_a_round)),
      features(gpu, data.features),
      entries(gpu, splitters * 2 * data.rows),
      wide(gpu, splitters * data.rows),
      built(gpu, splitters * 2 * most_parents * histogram_size),
      kept(gpu, splitters * most_kept * histogram_size),
      counts(gpu, splitters * 2 * kMostParents),
      candidates(gpu, splitters * 2 * most_parents * data.features),
      rules(gpu, splitters) {
    built.zero();
    counts.zero();
    candidates.zero();
    std::vector<Feature> described;
    for (size_t f = 0; f < data.features; ++f)
        described.push_back(
            {data.code_counts[f], static_cast<int8_t>(settings.limits.direction(f)), data.categorical[f]});
    const std::span bytes = std::as_writable_bytes(std::span(described));
    gpu.transfers.write(features.data(), {bytes.data(), 1, bytes.size(), 0}, 1);
}

DeviceSplitter::DeviceSplitter(const DeviceCodes& codes, const HistogramSettings& settings,
                               const SplitterMemory& memory, size_t number)
    : codes_(codes),
      data_(codes.bins),
      settings_(settings),
      memory_(memory),
      number_(number),
      chooser_(data_.features, settings.limits.features_per_split, settings.path_limits) {}

// The size of a sample comes back with the root's split. Until then, the root is taken to have every row.
bool DeviceSplitter::start(Trip& trip, TreeBuilder& tree, const GradientRows& rows, const Rounding& rounding,
                           const TreeSeeds& seeds) {
    tree_ = &tree;
    rounding_ = rounding;
    loop_.reset();
    GrowthLoop::plant(tree, seeds.seed);
    tree.nodes[0].rows = static_cast<int64_t>(rows.size);
    states_.assign(1, {});
    pairs_.clear();
    sample_counts_.clear();
    free_.clear();
    for (size_t i = 0; i < memory_.most_kept; ++i) free_.push_back(part_of(memory_.kept) + i * memory_.histogram_size);
    if (!is_searched(0) && seeds.sample.is_whole_table()) return resume(trip);

    const GrowthLimits& limits = settings_.limits;
    const SearchRules rules{settings_.penalties, rounding, limits.min_rows, limits.random_cuts,
                            !limits.monotone.empty()};
    uint32_t* counts = seeds.sample.is_whole_table() ? nullptr : trip.receive_sums(sample_counts_, 2);
    trip.add(ListRoot{{},
                      rows,
                      rules,
                      part_of(memory_.rules),
                      static_cast<uint32_t>(seeds.seed),
                      seeds.sample,
                      entries_of(0),
                      part_of(memory_.wide),
                      counts});
    if (!is_searched(0)) return true;
    states_[0].kept = take_room();
    pairs_.assign(1, {{0, -1}, nullptr});
    build(trip, counts);
    search(trip);
    return true;
}

bool DeviceSplitter::resume(Trip& trip) {
    if (!loop_ && !sample_counts_.empty()) tree_->nodes[0].rows = sample_counts_[0];
    take_results();
    if (!loop_) loop_.emplace(settings_.limits, *tree_);
    for (std::span<const int32_t> parents; !(parents = loop_->next_batch({memory_.most_parents})).empty();) {
        pair_children(parents, loop_->needs_search());
        if (pairs_.empty()) continue;
        part_rows(trip);
        build(trip, nullptr);
        search(trip);
        return true;
    }
    return false;
}

void DeviceSplitter::take_results() {
    for (size_t number = 0; number < 2 * pairs_.size(); ++number) {
        const int32_t id = pairs_[number / 2].nodes[number % 2];
        if (!is_searched(id)) continue;
        if (found_[number].gain == -kInfinity) {
            release(states_[id].kept);
        } else {
            tree_->nodes[id].split = split_of(found_[number]);
            states_[id].left_rows = found_[number].left_rows;
        }
    }
}

// Rows reach their leaves by going down the finished tree, so only children that are searched need theirs.
void DeviceSplitter::pair_children(std::span<const int32_t> parents, bool search_children) {
    auto& nodes = tree_->nodes;
    states_.resize(nodes.size());
    pairs_.clear();
    for (const int32_t parent : parents) {
        NodeState& state = states_[parent];
        const int32_t left = nodes[parent].left;
        const int32_t right = left + 1;
        nodes[left].rows = state.left_rows;
        nodes[right].rows = nodes[parent].rows - state.left_rows;
        states_[left].first_entry = state.first_entry;
        states_[right].first_entry = state.first_entry + state.left_rows;
        const bool left_is_larger = nodes[left].rows > nodes[right].rows;
        const int32_t lesser = left_is_larger ? right : left;
        const int32_t greater = left_is_larger ? left : right;
        if (!search_children || !is_searched(greater)) {
            release(state.kept);
            continue;
        }
        pairs_.push_back({{lesser, greater}, state.kept});
        states_[greater].kept = state.kept ? std::exchange(state.kept, nullptr) : take_room();
        if (is_searched(lesser)) states_[lesser].kept = take_room();
    }
}

Entry* DeviceSplitter::entries_of(int32_t node) const {
    return part_of(memory_.entries) + tree_->nodes[node].depth % 2 * data_.rows + states_[node].first_entry;
}

bool DeviceSplitter::is_searched(int32_t node) const {
    return node >= 0 && settings_.limits.may_split(tree_->nodes[node]);
}

Bin* DeviceSplitter::take_room() {
    if (free_.empty()) return nullptr;
    Bin* room = free_.back();
    free_.pop_back();
    return room;
}

void DeviceSplitter::release(Bin*& kept) {
    if (kept) free_.push_back(std::exchange(kept, nullptr));
}

void DeviceSplitter::part_rows(Trip& trip) {
    for (size_t number = 0; number < pairs_.size(); ++number) {
        const int32_t parent = tree_->nodes[pairs_[number].nodes[0]].parent;
        const Node& node = tree_->nodes[parent];
        trip.add(PartRows{{},
                          codes_.columns.codes + node.split.feature * data_.rows,
                          entries_of(parent),
                          entries_of(node.left),
                          part_of(memory_.counts) + 2 * number,
                          static_cast<uint32_t>(node.rows),
                          left_codes_of(*tree_, parent, data_)});
    }
}

void DeviceSplitter::build(Trip& trip, const uint32_t* counted_size) {
    for (size_t number = 0; number < 2 * pairs_.size(); ++number) {
        const Pair& pair = pairs_[number / 2];
        const int32_t node = pair.nodes[number % 2];
        if (pair.parent ? number % 2 == 1 : !is_searched(node)) continue;
        const AddRows task{.groups = codes_.groups,
                           .wide = part_of(memory_.wide),
                           .entries = entries_of(node),
                           .counted_size = counted_size,
                           .histogram = part_of(memory_.built) + number * memory_.histogram_size,
                           .table_rows = static_cast<uint32_t>(data_.rows),
                           .size = static_cast<uint32_t>(tree_->nodes[node].rows),
                           .features = static_cast<uint32_t>(data_.features),
                           .group_count = codes_.group_count(),
                           .count_bits = rounding_.grid.count_bits};
        rounding_.is_coarse ? trip.add(AddCoarseRows{task}) : trip.add(AddFineRows{task});
    }
}

// Returns a mark for each of the batch's nodes and each feature, or none if all are searched.
std::vector<uint8_t> DeviceSplitter::choose_features() {
    std::vector<uint8_t> all;
    if (chooser_.chooses_all()) return all;
    std::vector<uint8_t> chosen(data_.features);
    for (const Pair& pair : pairs_) {
        for (const int32_t node : pair.nodes) {
            if (is_searched(node)) chooser_.choose(*tree_, node, chosen);
            all.insert(all.end(), chosen.begin(), chosen.end());
        }
    }
    return all;
}

// Pair p's nodes are numbered 2p and 2p + 1.
void DeviceSplitter::search(Trip& trip) {
    const auto features = static_cast<uint32_t>(data_.features);
    const auto count = static_cast<uint32_t>(2 * pairs_.size());
    const uint8_t* chosen = trip.send(choose_features());
    FoundSplit* best = trip.receive(found_, count);
    for (size_t first = 0; first < count; first += 2) {
        const Pair& pair = pairs_[first / 2];
        SearchFeatures task{.rules = part_of(memory_.rules),
                            .features = memory_.features.data(),
                            .chosen = chosen ? chosen + first * features : nullptr,
                            .built = part_of(memory_.built) + first * memory_.histogram_size,
                            .candidates = part_of(memory_.candidates) + first * features,
                            .parent = pair.parent,
                            .feature_count = features};
        for (size_t side = 0; side < 2; ++side) {
            const int32_t id = pair.nodes[side];
            if (!is_searched(id)) continue;
            const Node& node = tree_->nodes[id];
            task.is_searched[side] = true;
            task.nodes[side] = {node.seed, node.lower, node.upper, states_[id].kept};
        }
        trip.add(task);
    }
    trip.add(ChooseSplits{count, features, part_of(memory_.candidates), best, part_of(memory_.counts)});
}

Split DeviceSplitter::split_of(const FoundSplit& found) const {
    Split split{found.gain, 0, found.middle, static_cast<int32_t>(found.feature), 0, Missing::kUnseen, nullptr};
    if (data_.categorical[found.feature]) {
        split.name_levels(data_.missing_code(found.feature), [&](auto put) {
            for (uint32_t code = 0; code < kByteCodes; ++code) {
                if (found.levels.has(code)) put(code, found.left_levels.has(code));
            }
        });
    } else {
        split.cut = found.cut;
        split.missing = found.missing;
        split.threshold = data_.threshold_between(found.feature, split.cut, split.cut + 1);
    }
    return split;
}

}  // namespace aranya::cuda
