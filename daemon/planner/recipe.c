#include "daemon/planner/recipe.h"

#include "daemon/planner/exact.h"
#include "daemon/planner/inputs.h"

static const struct recipe recipes[PURPOSE_COUNT] = {
    [PURPOSE_IMAGE] = {inputs_check, plan_needs_gpus, plan_make, .compiles_only = false},
    [PURPOSE_EXACT] = {exact_check, NULL, exact_plan, .compiles_only = true},
};

const struct recipe *recipe_of(const struct request *request)
{
    return &recipes[request->purpose];
}

bool recipe_check(struct request *request, struct error *error)
{
    size_t headers = 0;
    for (size_t i = 0; i < request->input_count; i++)
        headers += request->inputs[i].header_count;
    if (headers > LIMIT_HEADERS)
        return error_limit(error, CODE_TOO_LARGE, "the count of headers", LIMIT_HEADERS);
    if (!request->input_count)
        return error_set(error, CODE_BAD_REQUEST, "the request has no inputs");
    return recipe_of(request)->check(request, error);
}
