#include <nanobind/stl/vector.h>

#include "../byte_coder.hpp"
#include "../level_table.hpp"
#include "../table_passes.hpp"
#include "../thread_pool.hpp"
#include "arrays.hpp"

namespace aranya {
namespace {

constexpr int64_t kFewEntries = 32;

class HeldBins : Holder {
public:
    explicit HeldBins(nb::handle bins)
        : counts_(hold<uint32_t>(bins, "code_counts")),
          edges_(hold<double>(bins, "edges")),
          starts_(hold<int64_t>(bins, "edge_starts")),
          categorical_(hold<bool>(bins, "categorical")) {
        require(std::ranges::max(counts_) <= ByteCoder::kMaxEdges, "too many bins for a byte");
    }

    size_t size() const { return counts_.size(); }
    ByteCoder coder(size_t f) const {
        return {edges_.subspan(starts_[f], counts_[f]), categorical_[f], static_cast<uint8_t>(counts_[f])};
    }

    // As the coder's, for too few values to be worth its tables.
    uint8_t code_of(size_t f, double value) const {
        const auto edges = edges_.subspan(starts_[f], counts_[f]);
        const auto place = std::ranges::lower_bound(edges, value);
        const bool is_known = categorical_[f] ? place != edges.end() && *place == value : value == value;
        return static_cast<uint8_t>(is_known ? place - edges.begin() : counts_[f]);
    }

private:
    std::span<const uint32_t> counts_;
    std::span<const double> edges_;
    std::span<const int64_t> starts_;
    std::span<const bool> categorical_;
};

void bin_dense(nb::handle table, nb::handle bins, Out<uint8_t> codes, int threads) {
    const HeldMatrix matrix(table);
    const HeldBins held(bins);
    require(!matrix.sparse() && held.size() == matrix.columns && codes.size() == matrix.rows * matrix.columns,
            "shapes differ");
    const nb::gil_scoped_release released;
    std::vector<ByteCoder> coders;
    coders.reserve(held.size());
    for (size_t f = 0; f < held.size(); ++f) coders.push_back(held.coder(f));
    // A tile of rows and columns stays in cache whichever way the table is laid out.
    const size_t rows_per_task = matrix.columns > 64 ? 1024 : 4096;
    const size_t tile_rows = matrix.row_stride == 1 ? rows_per_task : 256;
    parallel_blocks(matrix.rows, rows_per_task, threads, [&](size_t begin, size_t end, int) {
        for (size_t first = 0; first < matrix.columns; first += 32) {
            for (size_t row = begin; row < end; row += tile_rows) {
                const size_t tile_end = std::min(end, row + tile_rows);
                for (size_t f = first; f < std::min(first + 32, matrix.columns); ++f) {
                    coders[f].encode(matrix, f, row, tile_end, codes.data() + f * matrix.rows + row);
                }
            }
        }
    });
}

void bin_entries(In<double> values, In<int64_t> column_starts, nb::handle bins, Out<uint8_t> codes,
                 Out<uint8_t> zero_codes, int threads) {
    const HeldBins held(bins);
    const auto starts = view(column_starts);
    require(starts.size() == held.size() + 1 && codes.size() == values.size() && zero_codes.size() == held.size(),
            "shapes differ");
    const nb::gil_scoped_release released;
    const size_t columns_per_task = held.size() / 256 + 1;
    parallel_blocks(held.size(), columns_per_task, threads, [&](size_t begin, size_t end, int) {
        for (size_t f = begin; f < end; ++f) {
            zero_codes.data()[f] = held.code_of(f, 0);
            if (starts[f + 1] - starts[f] > kFewEntries) {
                held.coder(f).encode(values.data() + starts[f], 1, starts[f + 1] - starts[f], codes.data() + starts[f]);
                continue;
            }
            for (int64_t at = starts[f]; at < starts[f + 1]; ++at)
                codes.data()[at] = held.code_of(f, values.data()[at]);
        }
    });
}

nb::object hash_rows(uint32_t seed, In<uint32_t> ids) {
    std::vector<uint32_t> hashes(ids.size());
    {
        const NoGilIfLong released(hashes.size());
        const uint32_t* from = ids.data();
        for (size_t i = 0; i < hashes.size(); ++i) hashes[i] = hash32(seed, from[i]);
    }
    return to_numpy<uint32_t>(std::move(hashes));
}

// The places of the rows whose draw is at most `highest`. Without `ids`, those run from 0.
nb::object draw_rows(uint32_t seed, size_t size, In<uint32_t> ids, uint32_t highest) {
    const uint32_t* id_of = data_or_null(ids, size);
    std::vector<int64_t> drawn;
    {
        const NoGilIfLong released(size);
        drawn.reserve(static_cast<size_t>(1.05 * 0x1p-32 * highest * static_cast<double>(size)) + 256);
        constexpr size_t kBlock = 1024;
        uint32_t draws[kBlock];
        int64_t places[kBlock];
        for (size_t first = 0; first < size; first += kBlock) {
            const size_t count = std::min(kBlock, size - first);
            for (size_t i = 0; i < count; ++i) draws[i] = id_of ? id_of[first + i] : static_cast<uint32_t>(first + i);
            for (size_t i = 0; i < count; ++i) draws[i] = hash32(seed, draws[i]);
            size_t found = 0;
            for (size_t i = 0; i < count; ++i) {
                places[found] = static_cast<int64_t>(first + i);
                found += draws[i] <= highest;
            }
            drawn.insert(drawn.end(), places, places + found);
        }
    }
    return to_numpy<int64_t>(std::move(drawn));
}

void require_below(std::span<const int64_t> indices, size_t limit) {
    require(std::ranges::all_of(indices, [&](int64_t index) { return static_cast<uint64_t>(index) < limit; }),
            "an index is out of range");
}

template <class Real>
void take_columns_of(nb::handle table, In<int64_t> rows, In<int64_t> columns, Out<Real> out, int threads) {
    const HeldMatrix matrix(table);
    const size_t size = rows.is_valid() ? rows.size() : matrix.rows;
    require(!matrix.sparse() && out.size() == size * columns.size(), "shapes differ");
    const NoGilIfLong released(out.size());
    require_below(view(columns), matrix.columns);
    if (rows.is_valid()) require_below(view(rows), matrix.rows);
    take_columns(matrix, data_or_null(rows, size), size, view(columns), out.data(), threads);
}

template <class Code>
void take_codes(In<Code> codes, In<int64_t> rows, Out<Code> out, int threads) {
    require(codes.ndim() == 2 && out.size() == codes.shape(0) * rows.size(), "shapes differ");
    const NoGilIfLong released(out.size());
    require_below(view(rows), codes.shape(1));
    const size_t features = codes.shape(0);
    const size_t rows_per_task = std::max<size_t>(2048, kCellsPerTask / (features + 1));
    parallel_blocks(rows.size(), rows_per_task, threads, [&](size_t begin, size_t end, int) {
        const int64_t* chosen = rows.data();
        for (size_t f = 0; f < features; ++f) {
            const Code* from = codes.data() + f * codes.shape(1);
            Code* __restrict to = out.data() + f * rows.size();
#pragma GCC unroll 4
            for (size_t i = begin; i < end; ++i) to[i] = from[chosen[i]];
        }
    });
}

// `codes` is (features, rows), `amounts` is (outputs, rows), and `sums` is (chosen features, outputs, bins).
void sum_by_bin(In<uint8_t> codes, In<int64_t> chosen, In<double> amounts, Out<double> sums, int threads) {
    require(codes.ndim() == 2 && amounts.ndim() == 2 && sums.ndim() == 3 && amounts.shape(1) == codes.shape(1) &&
                sums.shape(0) == chosen.size() && sums.shape(1) == amounts.shape(0) && sums.shape(2) <= 256,
            "shapes differ");
    const size_t rows = codes.shape(1);
    const size_t outputs = amounts.shape(0);
    const NoGilIfLong released(chosen.size() * amounts.size());
    require_below(view(chosen), codes.shape(0));
    // Four features at a time, since neighbouring rows of one feature often wait for the same bin.
    constexpr size_t kLanes = 4;
    parallel_blocks(chosen.size(), kLanes, threads, [&](size_t begin, size_t end, int) {
        const uint8_t* bins[kLanes];
        for (size_t lane = 0; lane < kLanes; ++lane)
            bins[lane] = codes.data() + chosen.data()[std::min(begin + lane, end - 1)] * rows;
        for (size_t output = 0; output < outputs; ++output) {
            const double* of_output = amounts.data() + output * rows;
            double totals[kLanes][256] = {};
            for (size_t row = 0; row < rows; ++row) {
                for (size_t lane = 0; lane < kLanes; ++lane) totals[lane][bins[lane][row]] += of_output[row];
            }
            for (size_t f = begin; f < end; ++f)
                std::copy_n(totals[f - begin], sums.shape(2), sums.data() + (f * outputs + output) * sums.shape(2));
        }
    });
}

// Threads share the cost of the fresh pages too, which is most of it.
void copy_bytes(In<uint8_t> from, Out<uint8_t> to, int threads) {
    require(from.size() == to.size(), "shapes differ");
    const NoGilIfLong released(from.size() / 16);
    parallel_blocks(from.size(), size_t{1} << 21, threads, [&](size_t begin, size_t end, int) {
        std::copy(from.data() + begin, from.data() + end, to.data() + begin);
    });
}

void hash_cells(nb::handle table, In<double> scales, Out<uint64_t> hashes, int threads) {
    const HeldMatrix matrix(table);
    require(hashes.size() == matrix.rows, "shapes differ");
    const NoGilIfLong released(matrix.rows * matrix.columns);
    hash_table_rows(matrix, data_or_null(scales, matrix.columns), hashes.data(), threads);
}

void gram(In<double> matrix, Out<double> products) {
    require(matrix.ndim() == 2 && products.size() == matrix.shape(0) * matrix.shape(0), "shapes differ");
    const NoGilIfLong released(matrix.size());
    gram_matrix(matrix.data(), matrix.shape(0), matrix.shape(1), products.data());
}

void linear_scores(nb::handle table, In<int64_t> columns, In<double> ranges, In<double> weights, In<uint8_t> folds,
                   Out<double> scores, int threads) {
    const HeldMatrix matrix(table);
    const size_t width = columns.size();
    require(!matrix.sparse() && ranges.size() >= 3 * width && weights.size() >= width && scores.size() == matrix.rows,
            "shapes differ");
    const NoGilIfLong released(matrix.rows * width);
    require_below(view(columns), matrix.columns);
    const uint8_t* fold_of_row = data_or_null(folds, matrix.rows);
    uint8_t last_fold = 0;
    for (size_t row = 0; fold_of_row && row < matrix.rows; ++row) last_fold = std::max(last_fold, fold_of_row[row]);
    require((last_fold + size_t{1}) * width <= weights.size(), "a fold has no weights");
    const double* low = ranges.data();
    const LinearScore score{view(columns), low, low + width, low + 2 * width, weights.data()};
    score.compute(matrix, fold_of_row, scores.data(), threads);
}

class LevelLookup {
public:
    LevelLookup(size_t columns, size_t features) : columns_(columns), features_(features) {}

    void add_table(nb::handle statistic, In<double> values, std::vector<size_t> features) {
        const auto sources = nb::cast<std::vector<size_t>>(statistic.attr("sources"));
        const auto levels = nb::cast<std::vector<uint32_t>>(statistic.attr("level_counts"));
        const auto keys = nb::cast<In<int64_t>>(statistic.attr("keys"));
        require(sources.size() == levels.size() && values.size() == (keys.size() + 1) * features.size(),
                "shapes differ");
        std::vector<LevelTable::Digit> digits;
        for (size_t i = 0; i < sources.size(); ++i) {
            require(sources[i] < columns_, "a column is out of range");
            digits.push_back({sources[i], levels[i]});
        }
        for (const size_t feature : features) require(feature < features_, "a feature is out of range");
        tables_.emplace_back(std::move(digits), view(keys), view(values), std::move(features));
    }

    void fill(nb::handle table, Out<double> features) const {
        const HeldMatrix inputs(table);
        require(!inputs.sparse() && inputs.columns >= columns_ && features.size() == inputs.rows * features_,
                "shapes differ");
        const NoGilIfLong released(inputs.rows * tables_.size());
        for (const LevelTable& level_table : tables_) level_table.fill(inputs, features.data());
    }

private:
    size_t columns_, features_;
    std::vector<LevelTable> tables_;
};

// SciPy's product fuses multiply-adds on Arm, and so rounds differently there.
template <class Index>
void sparse_product(In<Index> row_starts, In<Index> columns, In<float> values, In<float> dense, Out<float> product) {
    require(dense.ndim() == 2 && product.ndim() == 2 && dense.shape(1) == product.shape(1) &&
                row_starts.size() == product.shape(0) + 1 && columns.size() == values.size(),
            "shapes differ");
    const NoGilIfLong released(values.size());
    const Index* starts = row_starts.data();
    const Index* places = columns.data();
    const size_t height = dense.shape(0);
    const size_t width = dense.shape(1);
    const float* factors = values.data();
    const float* rows = dense.data();
    const auto row_at = [&](size_t entry) {
        require(static_cast<size_t>(places[entry]) < height, "a column is out of range");
        return rows + places[entry] * width;
    };
    for (size_t row = 0; row < product.shape(0); ++row) {
        const size_t begin = starts[row];
        const size_t end = starts[row + 1];
        require(end <= values.size(), "the sparse matrix is malformed");
        float* __restrict sums = product.data() + row * width;
        if (width == 1) {
            float sum = 0;
            for (size_t entry = begin; entry < end; ++entry) sum += factors[entry] * *row_at(entry);
            *sums = sum;
            continue;
        }
        std::fill_n(sums, width, 0.0f);
        for (size_t entry = begin; entry < end; ++entry) {
            const float* matrix_row = row_at(entry);
            const float factor = factors[entry];
            for (size_t k = 0; k < width; ++k) sums[k] += factor * matrix_row[k];
        }
    }
}

template <class Index>
void bind_sparse_product(nb::module_& module) {
    module.def("sparse_product", &sparse_product<Index>, "row_starts"_a, "columns"_a, "values"_a, "dense"_a,
               "product"_a.noconvert(), "Write a CSR matrix times a dense one, added in order.");
}

template <class Real, class Code>
void bind_takes(nb::module_& module) {
    module.def("take_columns", &take_columns_of<Real>, "table"_a, "rows"_a.none(), "columns"_a, "out"_a.noconvert(),
               "threads"_a, "Write some cells of a dense table, with a row of `out` for each column.");
    module.def("take_codes", &take_codes<Code>, "codes"_a, "rows"_a, "out"_a.noconvert(), "threads"_a);
}

}  // namespace

void bind_data(nb::module_& module) {
    module.def("bin_dense", &bin_dense, "table"_a, "bins"_a, "codes"_a.noconvert(), "threads"_a);
    module.def("bin_entries", &bin_entries, "values"_a, "column_starts"_a, "bins"_a, "codes"_a.noconvert(),
               "zero_codes"_a.noconvert(), "threads"_a);
    module.def("hash_rows", &hash_rows, "seed"_a, "ids"_a, "The uniform 32-bit draws that row sampling uses.");
    module.def("draw_rows", &draw_rows, "seed"_a, "size"_a, "ids"_a.none(), "highest"_a);
    module.def("sum_by_bin", &sum_by_bin, "codes"_a, "chosen"_a, "amounts"_a, "sums"_a.noconvert(), "threads"_a);
    module.def("copy_bytes", &copy_bytes, "source"_a, "out"_a.noconvert(), "threads"_a);
    module.def("gram", &gram, "matrix"_a, "products"_a.noconvert(), "Write `matrix @ matrix.T`.");
    module.def("hash_cells", &hash_cells, "table"_a, "scales"_a.none(), "hashes"_a.noconvert(), "threads"_a,
               "Write a hash of each row's cells, after scaling and rounding them if there are scales.");
    module.def("linear_scores", &linear_scores, "table"_a, "columns"_a, "ranges"_a, "weights"_a, "folds"_a.none(),
               "scores"_a.noconvert(), "threads"_a, "Write each row's Projection, by the weights of its fold.");
    bind_takes<float, uint8_t>(module);
    bind_takes<double, uint32_t>(module);
    bind_sparse_product<int64_t>(module);  // first, so that a conversion never narrows
    bind_sparse_product<int32_t>(module);
    nb::class_<LevelLookup>(module, "LevelLookup")
        .def(nb::init<size_t, size_t>(), "columns"_a, "features"_a)
        .def("add_table", &LevelLookup::add_table, "statistic"_a, "values"_a, "features"_a)
        .def("fill", &LevelLookup::fill, "table"_a, "features"_a.noconvert());
}

}  // namespace aranya
