#include "arrow.h"

#include <charconv>
#include <cstring>
#include <memory>
#include <string_view>

#include "device.h"

namespace kernstamp::python {
namespace {

// These three have the layouts of Arrow's C data interface and C stream interface.

struct ArrowSchema {
  const char *format, *name, *metadata;
  std::int64_t flags, n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  std::int64_t length, null_count, offset, n_buffers, n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

// Holds what a stream has handed over.
template <class T>
struct Owned : T {
  Owned() : T{} {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    const nb::error_scope pending;  // The producer may run Python.
    if (this->release != nullptr) this->release(this);
  }
};

constexpr const char* kArrayMethod = "__arrow_c_array__";
constexpr const char* kStreamMethod = "__arrow_c_stream__";

// No array in memory is this long, and sums of such numbers cannot overflow.
constexpr std::int64_t kMostElements = std::int64_t{1} << 56;

struct Primitive {
  std::string_view format;
  nb::dlpack::dtype_code code;
  std::uint8_t bits;
};

using enum nb::dlpack::dtype_code;
// The last is the type of nulls, which pyarrow gives to lists that are all empty.
constexpr Primitive kPrimitives[] = {
    {"c", Int, 8},    {"s", Int, 16},  {"i", Int, 32},  {"l", Int, 64},   {"C", UInt, 8},
    {"S", UInt, 16},  {"I", UInt, 32}, {"L", UInt, 64}, {"e", Float, 16}, {"f", Float, 32},
    {"g", Float, 64}, {"b", Bool, 1},  {"n", Int, 0}};

std::string described(const ArrowSchema& schema) {
  constexpr std::pair<std::string_view, const char*> kNames[] = {{"+s", "a struct or a table"},
                                                                 {"+v", "a list view"},
                                                                 {"+l", "a list"},
                                                                 {"+L", "a list"},
                                                                 {"+w", "a list"},
                                                                 {"+m", "a map"},
                                                                 {"u", "string"},
                                                                 {"U", "string"},
                                                                 {"vu", "string"}};
  if (schema.dictionary != nullptr) return "a dictionary";
  const std::string_view format = schema.format;
  for (const auto& [start, name] : kNames) {
    if (format.starts_with(start)) return name;
  }
  return (format.starts_with('+') ? "'" : "the flat '") + std::string(format) + "'";
}

bool bit_at(const void* bits, std::int64_t i) {
  return (static_cast<const std::uint8_t*>(bits)[i / 8] >> (i % 8) & 1) != 0;
}

// Returns the first null from `begin`, or `end` if there is none before that.
std::int64_t first_null(const ArrowArray& array, std::int64_t begin, std::int64_t end) {
  if (array.null_count == 0 || array.buffers[0] == nullptr) return end;
  while (begin < end && bit_at(array.buffers[0], array.offset + begin)) ++begin;
  return begin;
}

bool is_sound(const ArrowArray& array, std::int64_t buffers) {
  return array.length >= 0 && array.length < kMostElements && array.offset >= 0 &&
         array.offset < kMostElements && array.n_buffers >= buffers &&
         (buffers == 0 || array.buffers != nullptr);
}

class Reader {
 public:
  explicit Reader(const char* name) : name_(name) {}

  std::optional<Ragged> read_array(nb::handle pair, bool may_be_flat) {
    require(nb::isinstance<nb::tuple>(pair) && nb::len(pair) == 2);
    if (!set_type(content<ArrowSchema>(pair[0], "arrow_schema"), may_be_flat)) return std::nullopt;
    const nb::object capsule = pair[1];
    add(content<ArrowArray>(capsule, "arrow_array"), capsule);
    return finish();
  }

  std::optional<Ragged> read_stream(nb::handle capsule, bool may_be_flat) {
    auto& stream = content<ArrowArrayStream>(capsule, "arrow_array_stream");
    const auto check = [&](int failure) {
      if (failure == 0) return;
      const char* why = stream.get_last_error(&stream);
      refuse("{}: its Arrow stream failed: {}", name_, why ? why : std::strerror(failure));
    };
    Owned<ArrowSchema> schema;
    check(stream.get_schema(&stream, &schema));
    if (!set_type(schema, may_be_flat)) return std::nullopt;
    while (true) {
      auto owned = std::make_unique<Owned<ArrowArray>>();
      ArrowArray& chunk = *owned;
      check(stream.get_next(&stream, &chunk));
      if (chunk.release == nullptr) return finish();
      add(chunk, capsule_of(std::move(owned)));
    }
  }

 private:
  void require(bool holds) const {
    if (!holds) refuse("{}: what it exports is no valid Arrow array", name_);
  }

  template <class T>
  [[nodiscard]] T& content(nb::handle capsule, const char* kind) const {
    require(PyCapsule_IsValid(capsule.ptr(), kind) != 0);
    T& held = *static_cast<T*>(PyCapsule_GetPointer(capsule.ptr(), kind));
    require(held.release != nullptr);
    return held;
  }

  bool set_type(const ArrowSchema& schema, bool may_be_flat) {
    require(schema.format != nullptr);
    const std::string_view format = schema.format;
    if (may_be_flat && !format.starts_with('+')) return false;
    if (format.starts_with("+w:")) {
      const auto parsed = std::from_chars(format.data() + 3, format.data() + format.size(), size_);
      require(parsed.ec == std::errc() && size_ >= 0);
    } else if (format == "+l" || format == "+L") {
      offset_bytes_ = format == "+l" ? 4 : 8;
    } else {
      refuse("{}: its Arrow type is {}, but must be list, large_list or fixed_size_list", name_,
             described(schema));
    }
    require(schema.n_children == 1 && schema.children != nullptr && schema.children[0] != nullptr &&
            schema.children[0]->format != nullptr);
    const ArrowSchema& child = *schema.children[0];
    type_ = std::ranges::find(kPrimitives, child.format, &Primitive::format);
    if (type_ == std::end(kPrimitives) || child.dictionary != nullptr) {
      refuse("{}: the Arrow type in its lists is {}, but must be a number", name_,
             described(child));
    }
    return true;
  }

  // Returns where a list begins in the child. The buffer need not be aligned.
  [[nodiscard]] std::int64_t start_of(const ArrowArray& lists, std::int64_t list) const {
    const std::int64_t at = lists.offset + list;
    std::int64_t wide = 0;
    if (offset_bytes_ == 0) return __builtin_mul_overflow(at, size_, &wide) ? -1 : wide;
    const auto* from = static_cast<const std::byte*>(lists.buffers[1]) + at * offset_bytes_;
    std::int32_t narrow = 0;
    if (offset_bytes_ == 4) std::memcpy(&narrow, from, sizeof narrow);
    if (offset_bytes_ == 8) std::memcpy(&wide, from, sizeof wide);
    return wide + narrow;
  }

  void add(const ArrowArray& lists, nb::handle owner) {
    if (lists.length == 0) return;
    require(is_sound(lists, offset_bytes_ != 0 ? 2 : 1) && lists.n_children == 1 &&
            lists.children != nullptr && lists.children[0] != nullptr &&
            (offset_bytes_ == 0 || lists.buffers[1] != nullptr));
    const ArrowArray& child = *lists.children[0];
    require(is_sound(child, type_->bits != 0 ? 2 : 0));
    const std::int64_t first_bag = std::ssize(offsets_) - 1, before = offsets_.back();
    if (const std::int64_t null = first_null(lists, 0, lists.length); null != lists.length) {
      refuse_at(name_, {{"bag", first_bag + null}}, nb::str("it is null; an empty bag is []"));
    }

    const std::int64_t begin = start_of(lists, 0);
    std::int64_t end = begin;
    for (std::int64_t list = 0; list < lists.length; ++list) {
      const std::int64_t next = start_of(lists, list + 1);
      if (end < 0 || next < end || next > child.length) {
        refuse_at(name_, {{"bag", first_bag + list}},
                  nb::str("its Arrow offsets, {} and {}, are no range of the {} values")
                      .format(end, next, child.length));
      }
      end = next;
      offsets_.push_back(before + end - begin);
    }
    if (begin == end) return;

    const std::int64_t null = type_->bits != 0 ? first_null(child, begin, end) : begin;
    if (null != end) {
      const std::int64_t position = before + null - begin;
      const auto start = std::ranges::upper_bound(offsets_, position) - 1;
      const std::int64_t bag = start - offsets_.begin();
      refuse_at(name_, {{"bag", bag}, {"position", position}},
                nb::str("element [{}][{}] is null").format(bag, position - *start));
    }
    require(child.buffers[1] != nullptr);
    chunks_.append(values_in(child.buffers[1], child.offset + begin, end - begin, owner));
  }

  [[nodiscard]] nb::object values_in(const void* buffer, std::int64_t first, std::int64_t count,
                                     nb::handle owner) const {
    if (type_->code == Bool) {
      nb::object made = new_array(nb::make_tuple(count), Element::boolean);
      auto* to = static_cast<bool*>(Array(made, "bool").data());
      for (std::int64_t i = 0; i < count; ++i) to[i] = bit_at(buffer, first + i);
      return made;
    }
    const nb::dlpack::dtype dtype{static_cast<std::uint8_t>(type_->code), type_->bits, 1};
    const auto* data = static_cast<const std::byte*>(buffer) + first * (type_->bits / 8);
    return nb::ndarray<nb::numpy, nb::ro>(data, {static_cast<std::size_t>(count)}, owner, {}, dtype)
        .cast(nb::rv_policy::reference);
  }

  [[nodiscard]] Ragged finish() const {
    const std::size_t count = chunks_.size();
    return {count == 0   ? new_array(nb::make_tuple(0), Element::i64)
            : count == 1 ? nb::object(chunks_[0])
                         : imported("numpy", "concatenate")(chunks_),
            vector_of<std::int64_t>(offsets_, Element::i64)};
  }

  const char* name_;
  const Primitive* type_ = nullptr;
  std::int64_t offset_bytes_ = 0;  // It is 0 for lists that all have `size_` values.
  std::int64_t size_ = 0;
  std::vector<std::int64_t> offsets_ = {0};
  nb::list chunks_;
};

}  // namespace

bool is_arrow(nb::handle value) {
  return nb::hasattr(value, kArrayMethod) || nb::hasattr(value, kStreamMethod);
}

std::optional<Ragged> read_arrow(const char* name, nb::handle value, bool may_be_flat) {
  const bool is_array = nb::hasattr(value, kArrayMethod);
  nb::object exported;
  try {
    exported = value.attr(is_array ? kArrayMethod : kStreamMethod)();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_ImportError)) return std::nullopt;  // pandas needs pyarrow for this.
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    refuse("{}: {}", name, error.value());
  }
  Reader reader(name);
  return is_array ? reader.read_array(exported, may_be_flat)
                  : reader.read_stream(exported, may_be_flat);
}

}  // namespace kernstamp::python
