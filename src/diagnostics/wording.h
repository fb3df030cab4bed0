// The pieces of text that the tools share.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "treadle/extend/kernel.h"
#include "treadle/observer.h"

namespace treadle {

// As in "float32[2, 3]".
std::string tensor_text(const TensorView& tensor);
// As in "float32[2, 3], _ -> float32[2, 3]", where "_" is an absent input.
std::string operands_text(const Operands& operands, bool shows_formats);
// As in `, in Loop "decode" iteration 3`, innermost first; empty in the main graph.
std::string scopes_text(std::span<const Scope> scopes);
// Each node of the user's model that this one stands for, as in `"scale" (Mul), "log" (Log)`.
std::string origins_text(const Node& node);
// A user's text without quotes, with control characters and bytes that are not UTF-8 escaped.
std::string escaped(std::string_view text);
// The same as a JSON string.
std::string json_text(std::string_view text);

}  // namespace treadle
