// Parses the JSON of a safetensors header.
#pragma once

#include <string_view>

#include "table_file/rules.h"

namespace kernstamp::table_file {

// Throws Error unless the text has the form that safetensors gives it, with no key repeated.
Header parse_header(std::string_view text);

}  // namespace kernstamp::table_file
