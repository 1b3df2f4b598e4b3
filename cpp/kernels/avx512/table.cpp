// The kernels that are quicker with AVX-512. Those of the folder above are written for any vector width.
#include "../gradients.hpp"
#include "../losses.hpp"
#include "../shap.hpp"
#include "coding.hpp"
#include "histogram.hpp"
#include "partition.hpp"
#include "sweep.hpp"

namespace aranya {

// Call it only on a processor that has AVX-512.
Kernels with_avx512(const Kernels& narrower) {
    Kernels table = narrower;
    table.name = ARANYA_TABLE_NAME;
    table.count_floats_below = count_below<float>;
    table.count_doubles_below = count_below<double>;
    table.exp = exp_all;
    table.log = log_all;
    table.squared_error = squared_error;
    table.logistic = logistic;
    table.softmax = softmax;
    table.tweedie = tweedie;
    table.round_narrow = round_narrow;
    table.round_wide = round_wide;
    table.drain_narrow = drain_narrow;
    table.drain_long = drain_long;
    table.drain_wide = drain_wide;
    table.spill_narrow = spill_narrow;
    table.subtract = subtract;
    table.score_cuts = score_cuts;
    table.any_cut_reaches = any_cut_reaches;
    table.part_rows = part_rows;
    table.sample_rows = sample_rows;
    table.sweep = sweep;
    table.walk_for_shap = walk_for_shap<>;
    return table;
}

}  // namespace aranya
