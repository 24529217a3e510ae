// Loads the shared objects that `kernstamp pack` builds, and serves the families that they declare.
#include <dlfcn.h>

#include <map>
#include <span>

#include "device.h"
#include "families.h"
#include "family.h"
#include "settings.h"

namespace kernstamp::python {
namespace {

using detail::Declaration;
using detail::Pack;

// These packs of one family share a declaration, or have none.
struct Generation {
  std::string digest;
  std::vector<const Pack*> packs = {};
  const Family* family = nullptr;
};

std::map<std::string, Generation>& generations() {
  static auto& all = *new std::map<std::string, Generation>;
  return all;
}

class PackFamily final : public Family {
 public:
  explicit PackFamily(const Declaration& declaration)
      : Family(declaration.signature), declaration_(declaration) {}

  void require_current() const override {
    const char* name = signature().family;
    if (generations().at(name).digest == declaration_.digest) return;
    refuse("a later pack has changed the family {0!r}; call family({0!r}) again", name);
  }

  [[nodiscard]] detail::ErasedPlan plan(const Context& context, const AxisValues& axes,
                                        const Options& options) const override {
    // Calls of other sizes get plans of their own, and those share one state.
    std::erase_if(plans_, [](const auto& each) { return each.second.expired(); });
    std::weak_ptr<const detail::PlanBase>& like = plans_[{place_of(context), axes}];
    detail::ErasedPlan made = *declaration_.plan(like.lock().get(), context, axes.data(), options);
    like = made;
    return made;
  }

  Status run(const detail::PlanBase& plan, const BoundCall& call,
             const cuda::Stream* stream) const override {
    detail::GivenArgument given[detail::kMaxArguments];
    for (std::size_t i = 0; i < signature().operations[call.operation].arguments.size(); ++i) {
      given[i].scalar = call.scalars[i];
      if (const Array* array = call.arrays[i])
        given[i].array = {array->data(), array->size(), array->item_bytes(), call.place};
    }
    return declaration_.run(plan, call.operation, given, call.dimensions.data(), stream);
  }

 private:
  const Declaration& declaration_;
  // The GIL guards this.
  mutable std::map<std::pair<detail::Place, AxisValues>, std::weak_ptr<const detail::PlanBase>>
      plans_;
};

// Returns what a function of the pack lists before a null.
template <class Item>
std::vector<const Item*> listed_by(void* library, const char* function) {
  void* symbol = dlsym(library, function);
  if (symbol == nullptr) refuse("it is not a pack; `kernstamp pack` builds one");
  std::vector<const Item*> items;
  for (auto* at = reinterpret_cast<const Item* const* (*)()>(symbol)(); *at != nullptr; ++at)
    items.push_back(*at);
  return items;
}

// Kernels of an earlier declaration would misread the new one's arguments or state.
void adopt(const Pack& pack, const Declaration* declaration) {
  const std::string digest = declaration != nullptr ? declaration->digest : "";
  Generation& current = generations()[pack.family];
  if (current.digest != digest) {
    for (const Pack* earlier : current.packs) withdraw_pack(*earlier);
    current = {digest, {}, declaration != nullptr ? new PackFamily(*declaration) : nullptr};
  }
  if (std::ranges::count(current.packs, &pack) == 0) current.packs.push_back(&pack);
  share_pack(pack);
}

// Returns the kernels' names. The object is never unloaded, since plans point into it.
std::vector<std::string> load_pack(const nb::bytes& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    const std::string why = dlerror();
    // The path is left out, since it may be in any encoding.
    refuse("it did not load: {}", why.substr(why.rfind(": ") + 2));
  }
  const std::vector<const Pack*> packs = listed_by<Pack>(library, "kernstamp_packs");
  // This refuses a stale one, before any is kept.
  for (const Pack* pack : packs) add_pack(Context(), *pack).throw_if_error();
  if (packs.empty()) return {};

  std::map<std::string_view, const Declaration*> declared;
  for (const auto* each : listed_by<Declaration>(library, "kernstamp_families"))
    declared[each->signature.family] = each;
  std::vector<std::string> names;
  for (const Pack* pack : packs) {
    adopt(*pack, declared[pack->family]);
    for (const auto& kernel : std::span(pack->kernels, pack->kernel_count))
      names.emplace_back(kernel.name);
  }
  return names;
}

// A family that declares no operations has None.
nb::dict loaded_families() {
  nb::dict all;
  for (const auto& [name, generation] : generations()) {
    all[name.c_str()] = nb::cast(generation.family, nb::rv_policy::reference);
  }
  return all;
}

}  // namespace

void bind_packs(nb::module_& module) {
  module.def("load_pack", load_pack);
  module.def("loaded_families", loaded_families);
}

}  // namespace kernstamp::python
