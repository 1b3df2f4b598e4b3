"""The numbers that steer the tuner, each with its reason.

A forecast's numbers are beside their code in `boosting/`, since a plain fit with `trend=` uses them too.
"Total rate" is a learning rate times a number of rounds. After a total rate of s, only exp(-s) of an effect is left.
"Work" is the rough cost of a round: see `TableSize.work`.
"""

import math
from typing import Any

# Validation splits

MIN_ROWS_TO_VALIDATE = 10  # fewer leave no rows to stop by
TINY_TABLE = 50  # every draw shows, so splits go by the rows' contents and not by their order
VALIDATION_FRACTION = 0.2  # the usual balance between a fair trial and a fair score
MAX_VALIDATION_ROWS = 30_000  # more tell little more
MAX_TRIAL_ROWS = 400_000  # a sample of this many tells the rounds, and gives good first splits
MIN_RARE_ROWS = 10_000  # of the rarest class, or of targets other than 0, that such a sample must keep
MIN_CORRELATED_FRACTION = 0.1  # however many its rows, a stretch of them is a few days or subjects
WANTED_VALIDATION_ROWS = 180  # a smaller table gets more folds, until it has this many
MAX_FOLDS = 5  # which hold out every row once
CORRELATED_ROWS = 16  # neighbouring rows that tell as much as one drawn at random
MAX_CORRELATED_SIZE = 100  # however many such rows there are, they are a few dozen days or subjects

# Candidates. None suits every table, and their errors differ, so they blend well. Large tables get the first few.

CANDIDATES: tuple[dict[str, Any], ...] = (
    # Finds exact thresholds.
    {"learning_rate": 0.07, "max_leaf_nodes": 16, "l2_regularization": 0.0, "max_features": 0.6},
    # Random cuts average into smooth effects.
    {"learning_rate": 0.08, "max_leaf_nodes": 31, "l2_regularization": 5.0, "subsample": 0.8, "splitter": "random"},
    # For local structure.
    {"learning_rate": 0.07, "max_leaf_nodes": 96, "subsample": 0.8, "max_features": 0.6, "splitter": "random"},
    # For noisy, nearly additive targets.
    {"learning_rate": 0.06, "max_leaf_nodes": 8, "l2_regularization": 2.0, "subsample": 0.6, "max_features": 0.2},
)
DEEP_CANDIDATE = 2  # its place there: it is the slowest by far, and pays only on targets with little noise
MAX_WORK = (math.inf, 15e6, 3e6, 2.2e6)  # up to which each of those is worth its time; they drop out one at a time
MIN_SAMPLES_LEAF = 2  # early stopping and the blend guard against overfitting, and small leaves catch rare effects
MAX_LEAF_SHARE = 0.1  # of a tiny table's rows, that min_samples_leaf may ask for; a quantile needs its inverse in rows
HISTOGRAM_ROWS = 5000  # scanning a node's histograms costs as much as adding up this many rows
VECTOR_LEAF_COLUMNS = 4  # summing an output by leaf costs as much as this many columns
SEARCHED_LEAF_COST = 3  # against a Newton step
LIGHT_WORK = 1.8e6  # past this, the learning rate rises with the fourth root of the work
MAX_SPEEDUP = 1.75  # of the learning rate, by that
MIN_SPEEDUP = 0.7  # and under it the rate falls, which gains a little where a fit takes no time anyway
MAX_LEARNING_RATE = 0.18  # the trials run at twice this, and any higher diverges
ROWS_FOR_LARGER_TREES = 20_000  # past this, leaves grow in number and size with the square root of the rows
MAX_LEAVES = 255  # larger trees are several times slower to predict with
ROWS_PER_UNIT_OF_L2 = 10_000  # larger trees need a firmer penalty
CLASS_PRIOR_ROWS = 25  # l2 for classes is at least (this / rows)², since a few rows part cleanly by luck
LEAVES_PER_COLUMN = 3  # where interactions are limited: more would go on one curve, and make it jagged
MANY_OUTPUTS = 8  # from here, a tree for each output is too slow to try
MANY_CLASS_CELLS = 50_000  # rows times classes, from which their derivatives cost more than the trees
MANY_CLASS_CANDIDATES: tuple[dict[str, Any], ...] = (
    # A tree that serves many classes needs more leaves, and a light penalty, as each class has a small Hessian.
    {"learning_rate": 0.15, "l2_regularization": 0.3, "max_features": 0.6, "splitter": "random", "min_samples_leaf": 1},
    {"learning_rate": 0.15, "l2_regularization": 0.3, "max_features": 0.3},
)
LEAVES_PER_CLASS = 4  # for the first of those, and half as many for the second

# Screening runs: quick boosters that say what the candidates should be given.

SCREENING: dict[str, Any] = {
    "n_estimators": 200,
    "learning_rate": 0.2,
    "max_leaf_nodes": 24,
    "min_samples_leaf": 5,
    "subsample": 0.8,
    "max_features": 0.8,
}
SCREENING_TOLERANCE = 2e-3  # of the loss; they need only tell large gains from none
EARLY_ROUND = 50  # a run that is at its best before this has a noisy target
SCREENING_ROWS = 30_000  # a sample of this many tells as well
MAX_OUTPUTS_FOR_FEATURES = 16  # each needs a linear score
MAX_LINEAR_COLUMNS = 400  # a linear score costs their square
MAX_CELLS_TO_DENSIFY = 20_000_000  # a larger or wider table that is mostly zeros gets no derived features
DENSITY_ROWS = 2000  # that tell the share of zeros
PAIR_ROWS = 5000  # whose residuals the pairs of columns are scored on; a table of 30,000 rows or more gives a sixth
PAIR_CELLS = 30_000_000  # pairs times rows: many pairs are scored on fewer rows
PAIR_ROUNDS = 10  # of a screening run, after which the residuals are taken: later it has fitted their noise too
PAIR_BINS = 16  # of a pair's values, in which its residuals are summed
PAIR_OUTPUTS = 4  # those with the most left to learn; each costs a pass
PAIR_COLUMNS = 64  # the most important numbers, which make up to 8,000 pairs
MAX_PAIRS = 200  # that are ranked; only a long time limit can afford them all
FEWEST_PAIRS = 8  # that a candidate with pairs gets, however large the table; each slows every tree
USUAL_PAIRS = 32  # at most; more gain little for their time
PAIRS_PER_COLUMN = 2  # so that they make a tree at most three times as slow
KEPT_PAIR_CELLS = 2_000_000  # pairs times the table's rows
PAIR_CATEGORIES = 3  # the most important, for a number against its category's mean
FALSE_PAIRS = 0.25  # expected to beat noise by luck, among all those tried; any that does earns a screening run
FEWEST_TESTS = 500  # that a few pairs count as, since residuals have heavier tails than a χ² test assumes
FEATURE_SHARPNESS = 4.5  # on the comparison: a useless feature slows a candidate, so a small lead or lag counts more
# That features must win for each candidate to get them. A screening run is noisy, so one candidate tries them anyway.
FEATURE_WEIGHTS = (0.6, 0.0, 0.75, 0.9)
LONE_FEATURE_WEIGHT = 0.75  # where there is no other candidate
PER_OUTPUT_WEIGHT = 0.62  # that a tree for each output must win, as it costs several times as much
ADDITIVE_WEIGHT = 0.57  # that an additive trend must win: what is never negative mostly grows by a share of itself

# Trials

TRIAL_RATE_FACTOR = 2.0  # a trial at twice the learning rate takes half the time, and tells the rounds as well
ROUNDS_AT_HALF_RATE = 2.25  # half the rate needs a little over twice the rounds
ROUNDS_FOR_MORE_ROWS = 0.75  # the final fit has more rows: its rounds grow by this much of the validation fraction
ROUNDS_IN_A_BLEND = 1.2  # averaging undoes some overfitting, so members do best a little past their own best round
ROUNDS_PAST_A_SAMPLE = 0.35  # the best round grows with this power of the rows
REFIT_COST = 0.3  # of refitting a tree's leaves, against growing it
PATIENCE = 2.4  # as a total rate: long enough to learn nine tenths of any effect that is left
MIN_PATIENCE = 15  # in rounds: a small validation set can rise for this long by chance
MAX_PATIENCE = 200  # bounds the wait at a very low learning rate
RELATIVE_TOLERANCE = 4e-4  # a smaller fall in the validation loss is no progress
ABSOLUTE_TOLERANCE = 5e-5  # for classes, whose log loss can fall for ever, and a partial likelihood, mostly a constant
MAX_TOTAL_RATE = 100  # bounds the time spent on targets with so little noise that the loss never stops falling
MAX_ROUNDS = 10_000  # however low a learning rate the user gives
MAX_TOTAL_RATE_OF_MANY_CLASSES = 48  # their rounds cost more, and temperature scaling makes up for the rest

# Where the validation rows are later than the training rows, or of other subjects, no trial can learn what happens
# only in them, and the most timid trial wins. The final fit must learn it, so it is anchored to plain boosting.

ANCHOR: dict[str, Any] = {"max_features": 1.0, "l2_regularization": 0.01}  # changes to the first candidate
ANCHOR_MIN_SAMPLES_LEAF = 20  # LightGBM's; the latest few rows alone would otherwise set the whole forecast
ANCHOR_MAX_LEAF_SHARE = 0.01  # a short series of numbers needs smaller leaves, to follow its seasons and its level
HALF_ANCHORED_SHIFT = 0.2  # the level trees fit any rows that they have seen a little better
ANCHOR_FOR_SUBJECTS = 0.5  # the rows to come may be of new subjects or of known ones
ANCHOR_SHARE = 0.5  # of the blend, before any evidence
MIN_TOTAL_RATE = 10.0  # of every member: that of LightGBM's 100 rounds at 0.1

# Comparison and blend

SHARPNESS = 0.4  # log odds for a lead of one part in the square root of the validation rows
GREEDY_STEPS = 12  # so shares come in twelfths, which is finer than any validation set can tell
GREEDY_EVIDENCE = 500  # the validation rows at which the greedy blend counts as much as the comparison's weights
MIN_SHARE = 0.1  # that is worth a final fit

# Calibration

MAX_TEMPERATURE = 3.0  # the raw scores are multiplied or divided by at most this
TEMPERATURE_EVIDENCE = 12.0  # as a χ² of one degree of freedom; a few rows that are all right by luck give less
INTERCEPT_PASSES = 10  # of scaling the classes' probabilities to their totals

# A time limit

CELLS_PER_SECOND = 1e6  # that the full preparations get through on a slow machine; with less time they are skipped
SCREENING_TIME = 0.15  # the share of the time left that each step of screening may take
SCREENING_RUNS_PER_MEMBER = 8  # what a candidate's trial and final fit cost
MEMBERS_PER_FOLD = 8  # time for this many buys one more fold, and a lower learning rate
MIN_RATE_FACTOR = 0.4  # on the learning rate; a lower one gains next to nothing
MAX_MEMBERS = 7  # whose final fits the trials must leave time for
MAX_TRIALS = 48  # more only fit the validation set
MUTATION = 0.8  # further candidates are the usual ones, with each number times a log-normal of this spread
MORE_PAIRS_CHANCE = 0.5  # that such a candidate also gets its own draw of pairs, which makes its errors differ
DRAWN_PAIR_CELLS = 4_000_000  # those pairs times the table's rows
FINISHED_SHARE = 0.6  # of its rounds that a member must reach by the deadline, against the one that got furthest
STRETCH = 6.0  # with time for one booster, how much further it may go than a screening run that was still improving
