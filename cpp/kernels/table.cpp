// Compiled for the baseline, and again for AVX2. All that it includes has internal linkage, so that the linker never
// hands a wider build of a function to the baseline.
#include "coding.hpp"
#include "descent.hpp"
#include "exact.hpp"
#include "histogram.hpp"
#include "losses.hpp"
#include "partition.hpp"
#include "random_cuts.hpp"
#include "ranking.hpp"
#include "screen.hpp"
#include "shap.hpp"
#include "slots.hpp"
#include "sort.hpp"
#include "sweep.hpp"

namespace aranya {

extern const Kernels ARANYA_TABLE;
const Kernels ARANYA_TABLE = {
    .name = ARANYA_TABLE_NAME,
    .count_floats_below = count_below<float>,
    .count_doubles_below = count_below<double>,
    .exp = exp_all,
    .log = log_all,
    .squared_error = squared_error,
    .logistic = logistic,
    .softmax = softmax,
    .tweedie = tweedie,
    .count_higher = count_higher<double>,
    .count_higher_keys = count_higher<int64_t>,
    .pull_pairs_apart = pull_pairs_apart,
    .summarise = summarise,
    .round_narrow = round_narrow,
    .round_wide = round_wide,
    .drain_narrow = drain_narrow,
    .drain_long = drain_long,
    .drain_wide = drain_wide,
    .spill_narrow = spill_narrow,
    .spill_long = drain_long<true, false>,
    .subtract = subtract,
    .score_cuts = score_cuts,
    .any_cut_reaches = any_cut_reaches,
    .part_rows = part_rows,
    .sample_rows = sample_rows,
    .gather_bytes = gather_codes<uint8_t>,
    .gather_words = gather_codes<uint32_t>,
    .fill_buckets = fill_buckets,
    .places_in_buckets = places_in_buckets,
    .part_by_cut = part_by_cut,
    .sort_small = sort_small,
    .pick_codes = pick_codes,
    .screen_squares = screen_squares,
    .screen_gini = screen_gini,
    .screen_slots = screen_slots,
    .screen_random_squares = screen_random_squares,
    .screen_random_slots = screen_random_slots,
    .score_slots = score_slots,
    .scan_slots = scan_slots,
    .sweep = sweep,
    .step_down = step_down,
    .retire = retire,
    .walk_for_shap = walk_for_shap<>,
};

}  // namespace aranya
