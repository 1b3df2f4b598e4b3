#include "../byte_coder.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

struct HeldBins : Holder {
    std::vector<ByteCoder> coders;

    explicit HeldBins(nb::handle bins) {
        const auto counts = hold<uint32_t>(bins, "code_counts");
        const auto edges = hold<double>(bins, "edges");
        const auto starts = hold<int64_t>(bins, "edge_starts");
        const auto categorical = hold<bool>(bins, "categorical");
        coders.reserve(counts.size());
        for (size_t f = 0; f < counts.size(); ++f) {
            require(counts[f] <= ByteCoder::kMaxEdges, "too many bins for a byte");
            coders.emplace_back(edges.subspan(starts[f], counts[f]), categorical[f], static_cast<uint8_t>(counts[f]));
        }
    }
};

void bin_dense(nb::handle table, nb::handle bins, Out<uint8_t> codes, int threads) {
    const HeldMatrix matrix(table);
    const HeldBins held(bins);
    require(!matrix.sparse() && held.coders.size() == matrix.columns && codes.size() == matrix.rows * matrix.columns,
            "shapes differ");
    const nb::gil_scoped_release released;
    // A tile of rows and columns stays in cache whichever way the table is laid out.
    parallel_blocks(matrix.rows, 4096, threads, [&](size_t begin, size_t end, int) {
        for (size_t first = 0; first < matrix.columns; first += 32) {
            for (size_t row = begin; row < end; row += 256) {
                for (size_t f = first; f < std::min(first + 32, matrix.columns); ++f) {
                    held.coders[f].encode(matrix, f, row, std::min(end, row + 256),
                                          codes.data() + f * matrix.rows + row);
                }
            }
        }
    });
}

void bin_entries(In<double> values, In<int64_t> column_starts, nb::handle bins, Out<uint8_t> codes, int threads) {
    const HeldBins held(bins);
    const auto starts = view(column_starts);
    require(starts.size() == held.coders.size() + 1 && codes.size() == values.size(), "shapes differ");
    const nb::gil_scoped_release released;
    parallel_for(held.coders.size(), threads, [&](size_t f, int) {
        held.coders[f].encode(values.data() + starts[f], 1, starts[f + 1] - starts[f], codes.data() + starts[f]);
    });
}

nb::object hash_rows(uint32_t seed, In<uint32_t> ids) {
    std::vector<uint32_t> hashes(ids.size());
    for (size_t i = 0; i < hashes.size(); ++i) hashes[i] = hash32(seed, ids.data()[i]);
    return to_numpy<uint32_t>(std::move(hashes));
}

}  // namespace

void bind_data(nb::module_& module) {
    module.def("bin_dense", &bin_dense, "table"_a, "bins"_a, "codes"_a.noconvert(), "threads"_a);
    module.def("bin_entries", &bin_entries, "values"_a, "column_starts"_a, "bins"_a, "codes"_a.noconvert(),
               "threads"_a);
    module.def("hash_rows", &hash_rows, "seed"_a, "ids"_a, "The uniform 32-bit draws that row sampling uses.");
}

}  // namespace aranya
