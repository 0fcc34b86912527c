#include "steps/all.h"

#define RL_DEFINITION(Step) &Step::kStep,

namespace rushlight::steps {

const Definition* find_step(std::string_view name) {
  for (const Definition* step : {RL_STEPS(RL_DEFINITION)}) {
    if (step->name == name) return step;
  }
  return nullptr;
}

}  // namespace rushlight::steps
