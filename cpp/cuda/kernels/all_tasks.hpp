#pragma once

#include "array_tasks.hpp"
#include "boosting_tasks.hpp"

namespace aranya::cuda {

template <class... Tasks>
struct TaskList {};

// A round trip launches its kernels in this order, so a task may read what an earlier kind has written.
using AllTasks = TaskList<GatherCells, FindDistinct, CodeColumns, Evaluate, AddTrees, GroupCodes, ListRoot, PartRows,
                          AddCoarseRows, AddFineRows, SearchFeatures, ChooseSplits, SumLeaves, SumVectors, LabelRows,
                          FindLeafValues, AddLeafValues, Differentiate, SketchOutputs, Summarise>;

}  // namespace aranya::cuda
