// Loads the shared objects that `kernstamp pack` builds. They hand over plain descriptors alone.
#include <dlfcn.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <span>

#include "device.h"
#include "families.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

using detail::Pack;

// Returns the kernels' names. The object is never unloaded, since plans point into it.
std::vector<std::string> load_pack(const nb::bytes& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string why = dlerror();
    // The path is left out, since it may be in any encoding.
    refuse("it did not load: {}", why.substr(why.rfind(": ") + 2));
  }
  void* symbol = dlsym(library, "kernstamp_packs");
  if (symbol == nullptr) refuse("it is not a pack; `kernstamp pack` builds one");

  std::vector<const Pack*> packs;
  for (auto* at = reinterpret_cast<const Pack* const* (*)()>(symbol)(); *at != nullptr; ++at) {
    add_pack(Context(), **at).throw_if_error();  // refuses a stale one, before any is kept
    packs.push_back(*at);
  }
  std::vector<std::string> names;
  for (const Pack* pack : packs) {
    if (std::ranges::count(loaded_packs, pack) == 0) loaded_packs.push_back(pack);
    for (const auto& kernel : std::span(pack->kernels, pack->kernel_count))
      names.emplace_back(kernel.name);
  }
  share_packs();
  return names;
}

}  // namespace

void bind_packs(nb::module_& module) { module.def("load_pack", load_pack); }

}  // namespace kernstamp::python
