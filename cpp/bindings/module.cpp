#include "../kernels/kernels.hpp"
#include "boosting.hpp"

NB_MODULE(_core, module) {
    using namespace aranya;
    module.doc() = "Aranya's loops over rows, bins and nodes.";
    module.def("instruction_set", [] { return kernels().name; });
    module.def("use_instruction_set", &use_instruction_set, "name"_a, "Switch kernels; false if they can't run here.");
    bind_threads(module);
    bind_data(module);
    bind_losses(module);
    bind_vector_leaves(module);
    bind_growers(module);
    bind_forests(module);
    bind_boosting(module);
    bind_cuda(module);
    bind_prediction(module);
    bind_shap(module);
}
