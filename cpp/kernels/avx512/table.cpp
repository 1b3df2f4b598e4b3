// The kernels that are quicker with AVX-512. Those of the folder above are written for any vector width.
#include "../gradients.hpp"
#include "../losses.hpp"
#include "../random_cuts.hpp"
#include "../screen.hpp"
#include "../shap.hpp"
#include "../slots.hpp"
#include "../sort.hpp"
#include "coding.hpp"
#include "exact.hpp"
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
    table.places_in_buckets = places_in_buckets;
    table.part_by_cut = part_by_cut;
    table.sort_small = sort_small;
    table.pick_codes = pick_codes;
    table.screen_squares = screen_squares;
    table.screen_gini = screen_gini;
    table.screen_slots = screen_slots;
    table.screen_random_squares = screen_random_squares;
    table.screen_random_slots = screen_random_slots;
    table.score_slots = score_slots;
    table.scan_slots = scan_slots;
    table.sweep = sweep;
    table.walk_for_shap = walk_for_shap<>;
    return table;
}

}  // namespace aranya
