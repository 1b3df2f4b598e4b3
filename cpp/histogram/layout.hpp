#pragma once

#include <span>
#include <vector>

#include "../binned.hpp"
#include "../kernels/kernels.hpp"

namespace aranya {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kBinsPerLine = kCacheLine / sizeof(Bin);  // the kernels take whole lines
inline constexpr size_t kScanOverrun = 3;                         // places that score_cuts may touch past the last cut
inline constexpr size_t kMostRowsAhead = 128;  // that a prefetch may read past the end of a node's list
inline constexpr size_t kMostPaddedBins = kByteCodes + kBinsPerLine;

// Where each feature's bins lie in a node's histogram. The bins hold running sums, so a feature's last is the
// node's total.
class HistogramLayout {
public:
    explicit HistogramLayout(const Binned& data) : starts_{0} {
        for (const size_t codes : std::span(data.code_counts, data.features)) {
            // The first bin past the codes is for missing values.
            const size_t bins = codes + (codes > kMostScalarCuts ? kScanOverrun : 1);
            starts_.push_back(starts_.back() + divide_up(bins, kBinsPerLine) * kBinsPerLine);
        }
    }

    size_t size() const { return starts_.back(); }
    size_t start(size_t feature) const { return starts_[feature]; }
    const size_t* starts() const { return starts_.data(); }
    size_t bins(size_t feature) const { return starts_[feature + 1] - starts_[feature]; }
    Bin total(const Bin* histogram) const { return histogram[bins(0) - 1]; }

private:
    std::vector<size_t> starts_;
};

}  // namespace aranya
