#include "kernstamp/table_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "kernstamp/detail/checks.h"
#include "table_file/json_header.h"
#include "table_file/rules.h"

namespace kernstamp::embedding_bag {
namespace {

namespace core = kernstamp::detail;
using Bytes = View<const std::byte>;
using table_file::refuse;

[[noreturn]] void refuse_with_errno() {
  const int cause = errno;
  refuse(std::generic_category().message(cause), cause == ENOENT   ? Code::not_found
                                                 : cause == ENOMEM ? Code::out_of_memory
                                                                   : Code::invalid_argument);
}

struct Mapping {
  std::shared_ptr<void> memory;  // It is null for an empty file.
  std::size_t bytes = 0;
};

Mapping map_file(const std::string& path) {
  if (path.find('\0') != std::string::npos) refuse("a path cannot have a NUL");
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) refuse_with_errno();
  const auto close = [](const int* opened) { ::close(*opened); };
  const std::unique_ptr<const int, decltype(close)> closing(&descriptor, close);

  struct stat status{};
  if (::fstat(descriptor, &status) != 0) refuse_with_errno();
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  const auto bytes = static_cast<std::size_t>(status.st_size);
  if (bytes == 0) return {};
  void* memory = ::mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, 0);
  if (memory == MAP_FAILED) refuse_with_errno();
  return {{memory, [bytes](void* mapped) { ::munmap(mapped, bytes); }}, bytes};
}

template <class T>
View<const T> elements(Bytes bytes) {
  return core::ViewAccess::make(reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T),
                                core::extent(bytes).place);
}

}  // namespace

struct TableFile::State {
  std::vector<table_file::StoredTable> tables;
  std::map<std::string, Bytes> tensors;  // It has only those that a table uses.
  std::vector<std::shared_ptr<void>> owners;
  std::vector<std::string> names;
  std::vector<Feature> features;

  // Fills in the names and features. `locate` is asked once for the bytes of each tensor.
  template <class Locate>
  void attach(const Locate& locate) {
    const auto bytes_of = [&](const std::string& key) {
      const auto [found, is_new] = tensors.try_emplace(key);
      if (is_new) found->second = locate(key);
      return found->second;
    };
    for (const table_file::StoredTable& stored : tables) {
      names.push_back(stored.name);
      Feature& feature = features.emplace_back(stored.feature);
      const Bytes rows = bytes_of(stored.table);
      feature.table = rows;
      if (stored.scale_bias) feature.scale_bias = elements<float>(bytes_of(*stored.scale_bias));
      if (stored.pruning_map) {
        feature.pruning.map = elements<std::int32_t>(bytes_of(*stored.pruning_map));
      }
    }
  }
};

Result<TableFile> TableFile::open(const std::string& path) try {
  const Mapping mapping = map_file(path);
  const Bytes file(static_cast<const std::byte*>(mapping.memory.get()), mapping.bytes);
  std::uint64_t length = 0;
  if (file.size() >= sizeof length) std::memcpy(&length, file.data(), sizeof length);
  const std::uint64_t start = table_file::data_start(length, file.size());
  const table_file::Header header = table_file::parse_header(
      {reinterpret_cast<const char*>(file.data()) + table_file::kLengthBytes, length});

  const auto state = std::make_shared<State>();
  state->tables = table_file::stored_tables(header, start, file.size());
  state->owners = {mapping.memory};
  state->attach([&](const std::string& key) {
    const table_file::Tensor& tensor = header.tensors.at(key);
    return file.slice(start + tensor.begin, tensor.end - tensor.begin);
  });
  return TableFile(state);
} catch (const Error& error) {
  return error.status().within(path);
}

const std::vector<Feature>& TableFile::view() const& noexcept { return state_->features; }

const std::vector<std::string>& TableFile::names() const noexcept { return state_->names; }

Result<std::size_t> TableFile::find(std::string_view name) const {
  const auto found = std::find(names().begin(), names().end(), name);
  if (found != names().end()) return static_cast<std::size_t>(found - names().begin());
  return Status::with_text(Code::not_found, "the file has no table " + table_file::shown(name));
}

Result<TableFile> TableFile::copy_to(const cuda::Stream& stream) const {
  using Buffer = cuda::Buffer<std::byte>;
  const auto copy = std::make_shared<State>();
  copy->tables = state_->tables;
  Status queued;
  try {
    copy->attach([&](const std::string& key) -> Bytes {
      const Bytes from = state_->tensors.at(key);
      // An empty pruning map needs an address, by which C tells it from none.
      const auto buffer = std::make_shared<Buffer>(
          *Buffer::allocate(stream, std::max<std::size_t>(from.size(), 1)));
      copy->owners.push_back(buffer);
      const View<std::byte> to = buffer->view().slice(0, from.size());
      stream.copy(from, to).throw_if_error();
      return to;
    });
  } catch (const Error& error) {
    queued = error.status().within("table " + table_file::shown(copy->names.back()));
  }
  const Status waited = stream.synchronize();  // Even after a failure, copies may be reading.
  KERNSTAMP_TRY(queued);
  KERNSTAMP_TRY(waited);
  return TableFile(copy);
}

}  // namespace kernstamp::embedding_bag
