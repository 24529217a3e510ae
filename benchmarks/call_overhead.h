#pragma once

namespace kernstamp::bench {

// Times a planned CPU look-up of one row of 16 floats, whole and less its kernel called directly.
void add_call_overhead();

}  // namespace kernstamp::bench
