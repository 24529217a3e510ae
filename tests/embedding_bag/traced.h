// Traces the contexts that are made while it lives, and draws indices for them.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <string>
#include <vector>

#include "testing/embedding_bag/workload/zipf.h"

namespace kernstamp::embedding_bag {

class TraceFile {
 public:
  TraceFile() {
    close(mkstemp(path_.data()));
    setenv("KERNSTAMP_TRACE", path_.c_str(), 1);
  }
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() {
    unsetenv("KERNSTAMP_TRACE");
    unlink(path_.c_str());
  }

  // Returns each entry's lines after its target, less any mark of a fall-back.
  [[nodiscard]] std::vector<std::string> entries() const {
    std::vector<std::string> all;
    std::ifstream file(path_);
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("target = ")) {
        all.emplace_back();
      } else if (!all.empty() && !line.empty() && line != "[[kernels]]" &&
                 !line.starts_with("family = ") && line != "fell_back = true") {
        all.back() += line + "\n";
      }
    }
    return all;
  }

 private:
  std::string path_ = testing::TempDir() + "trace_XXXXXX";
};

inline std::vector<std::int64_t> zipf_indices(std::size_t count, std::uint64_t rows, double skew,
                                              std::uint64_t seed = 1) {
  std::mt19937_64 random(seed);
  workload::Zipf law(rows, skew);
  std::vector<std::int64_t> indices(count);
  for (std::int64_t& index : indices) index = static_cast<std::int64_t>(law(random));
  return indices;
}

}  // namespace kernstamp::embedding_bag
