#include "lwe/parameters.h"

#include <string>

namespace kernstamp::lwe {

Result<Problem> parameters(std::string_view name) {
  std::string names;
  for (const detail::NamedSet& set : detail::kNamedSets) {
    if (name == set.name) return set.problem;
    names += (names.empty() ? "" : ", ") + std::string(set.name);
  }
  constexpr std::size_t kQuoted = 64;
  const std::string shown =
      name.size() > kQuoted ? "so long a name" : "the name '" + std::string(name) + "'";
  return Status::with_text(Code::not_found,
                           "no parameter set has " + shown + "; the names are " + names)
      .about("name");
}

}  // namespace kernstamp::lwe
