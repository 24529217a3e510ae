#include "cusolver_libraries.h"

#include <dlfcn.h>
#include <nanobind/nanobind.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>
#include <vector>

#include "kernstamp/status.h"

// A build with no cuSOLVER defines none of these, and a portable one has no folder.
#ifndef KERNSTAMP_CUDA_SONAMES
#define KERNSTAMP_CUDA_SONAMES ""
#define KERNSTAMP_CUDA_MAJOR ""
#endif

namespace kernstamp::python {
namespace {

namespace nb = nanobind;
using Path = std::filesystem::path;

// Lists where to look, in order. NVIDIA's pip packages come first, since a torch that is imported
// later must make do with what is loaded. The empty folder stands for the loader's own search.
std::vector<Path> folders_for(const std::string& soname) {
  std::vector<Path> folders;
  const std::string library = soname.substr(3, soname.find('.') - 3);
  const nb::object encode = nb::module_::import_("os").attr("fsencode");
  for (const nb::handle entry : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(entry)) continue;
    const Path site = nb::cast<nb::bytes>(encode(entry)).c_str();
    if (!site.is_absolute()) continue;  // No code is taken from the current folder.
    folders.push_back(site / "nvidia" / "cu" KERNSTAMP_CUDA_MAJOR / "lib");
    folders.push_back(site / "nvidia" / library / "lib");  // CUDA 12 has a folder for each.
  }
  folders.emplace_back();
#ifdef KERNSTAMP_CUDA_FOLDER
  folders.emplace_back(KERNSTAMP_CUDA_FOLDER);
#endif
  for (const char* name : {"CUDA_HOME", "CUDAToolkit_ROOT"}) {
    const char* root = std::getenv(name);
    if (root == nullptr || *root == '\0') continue;
    folders.push_back(Path(root) / "lib64");
    folders.push_back(Path(root) / "lib");
  }
  folders.emplace_back("/usr/local/cuda/lib64");
  return folders;
}

// The symbols become global, since that is where the plugin looks for them.
void load(const std::string& soname) {
  constexpr int kMode = RTLD_NOW | RTLD_GLOBAL;
  if (dlopen(soname.c_str(), kMode | RTLD_NOLOAD) != nullptr) return;
  std::string why = soname + " was not found";
  for (const Path& folder : folders_for(soname)) {
    const Path file = folder / soname;
    if (dlopen(file.c_str(), kMode) != nullptr) return;
    if (std::error_code ignored; !folder.empty() && exists(file, ignored)) why = dlerror();
  }
  why += "; install NVIDIA's pip packages for CUDA " KERNSTAMP_CUDA_MAJOR;
  why += ", as torch does, or set CUDA_HOME to such a toolkit";
  throw Error(
      Status::with_text(Code::unavailable, "this needs cuSOLVER, which did not load: " + why));
}

}  // namespace

void load_cusolver_libraries() {
  std::istringstream sonames(KERNSTAMP_CUDA_SONAMES);
  for (std::string soname; sonames >> soname;) load(soname);
}

}  // namespace kernstamp::python
