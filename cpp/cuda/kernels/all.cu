// The GPU's kernels. They ship as source, and are compiled for the user's GPU on first use.
#include "derivatives.cuh"
#include "expressions.cuh"
#include "histograms.cuh"
#include "leaves.cuh"
#include "prediction.cuh"
#include "rows.cuh"
#include "search.cuh"
#include "tables.cuh"
