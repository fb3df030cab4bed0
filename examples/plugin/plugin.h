// The parts of the example plug-in.
#pragma once

#include <treadle/extend/plugin.h>

treadle::OpDefinition random_choice();
std::shared_ptr<treadle::Engine> make_rectifier_engine(const treadle::Registry& registry);
