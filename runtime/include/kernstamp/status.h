// Errors as values: a code to branch on, the numbers involved, a sentence for a person.
#pragma once

#if __cplusplus < 202002L
#error "kernstamp's headers need C++20, in .cu files too: compile with -std=c++20"
#endif

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kernstamp {

enum class Code : std::uint8_t {
  ok,
  invalid_argument,    // the arguments do not fit the plan or one another
  index_out_of_range,  // the data names something that does not exist
  invalid_offsets,     // offsets or lengths do not partition their array
  output_too_small,    // carries `required` and `have`
  length_too_large,    // a size overflows, or is past a stated limit
  not_found,           // no such kernel
  unavailable,         // this machine or this build cannot do it
  out_of_memory,       // an allocation failed; those of buffers carry `bytes`
  device_error,        // a CUDA call failed
};

const char* to_string(Code code);

class [[nodiscard]] Status {
 public:
  // With `= default`, GCC clears a status with a string store, which takes 6 ns.
  Status() noexcept {}

  // `pattern` must outlive the status. Each {name} in it stands for the next number. Nothing is
  // formatted or allocated until message() is called, so `run` can fail without the heap.
  template <std::integral... Numbers>
  Status(Code code, const char* pattern, Numbers... numbers) noexcept
      : code_(code),
        is_signed_{std::signed_integral<Numbers>...},
        pattern_(pattern),
        numbers_{static_cast<std::int64_t>(numbers)...} {}

  // For sentences that quote run-time text. Braces in `text` mean nothing.
  static Status with_text(Code code, std::string text);

  // Names the argument at fault, and begins the message with "argument: ". The name must outlive
  // the status.
  Status about(const char* argument) && noexcept {
    subject_ = argument_ = argument;
    return std::move(*this);
  }

  // Names the argument at fault, and leaves the message as it is.
  Status blame(const char* argument) && noexcept {
    argument_ = argument;
    return std::move(*this);
  }

  // Ends the message with the name of another argument, which must outlive the status.
  Status naming(const char* other) && noexcept {
    object_ = other;
    return std::move(*this);
  }

  // Puts an item such as "range {range}: " in place of the message's subject, with no allocation.
  // The sentence must have room for one more number.
  Status at(const char* item, std::size_t number) && noexcept;

  // Puts the item of a list that is at fault, such as "feature 2", first in the message.
  Status within(const std::string& item) const;

  [[nodiscard]] bool ok() const noexcept { return code_ == Code::ok; }
  [[nodiscard]] Code code() const noexcept { return code_; }
  [[nodiscard]] std::string message() const;

  // Returns the name of the parameter or field at fault. It is empty if no single one is.
  [[nodiscard]] std::string_view argument() const noexcept { return argument_ ? argument_ : ""; }

  // Returns a message that always names the argument, and calls it `name`, as a binding may.
  [[nodiscard]] std::string message(std::string_view name) const;

  // A number of the sentence by name, such as "bag", "position", "value", "required" or "have".
  [[nodiscard]] std::optional<std::int64_t> number(std::string_view name) const;

  // All of them, in the sentence's order.
  [[nodiscard]] std::vector<std::pair<std::string_view, std::int64_t>> numbers() const;

  // Throws Error unless ok().
  void throw_if_error() const;

 private:
  static constexpr std::size_t kMaxNumbers = 4;

  struct Text {
    std::string item;
    std::string sentence;
  };

  Code code_ = Code::ok;
  std::array<bool, kMaxNumbers> is_signed_{};
  const char* argument_ = nullptr;
  const char* subject_ = nullptr;  // The message begins with it.
  const char* item_ = nullptr;     // Its number comes before the pattern's.
  const char* pattern_ = "ok";
  const char* object_ = nullptr;  // The message ends with it.
  std::array<std::int64_t, kMaxNumbers> numbers_{};
  std::shared_ptr<const Text> text_;
};

// Thrown only on request: by Status::throw_if_error, and by asking a failed Result for its value.
class Error : public std::runtime_error {
 public:
  explicit Error(Status status)
      : std::runtime_error(status.message()), status_(std::move(status)) {}
  const Status& status() const noexcept { return status_; }

 private:
  Status status_;
};

namespace detail {

template <class T>
concept OwnsMemory = requires(T& owner) { owner.view(); };

// What -> reaches in a temporary Result. It has all that the owner has, but for its view.
template <class Owner>
struct Temporary : Owner {
  explicit Temporary(Owner&& owner) : Owner(std::move(owner)) {}
  Temporary* operator->() { return this; }

  void view() const = delete;  // it would outlive the memory, so keep value() in a variable first
};

}  // namespace detail

// A value, or the status that says why there is none.
template <class T>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Status error)
      : status_(error.ok() ? Status(Code::invalid_argument, "the result holds no value")
                           : std::move(error)) {}

  [[nodiscard]] bool ok() const noexcept { return value_.has_value(); }
  const Status& status() const noexcept { return status_; }

  // These throw Error unless ok().
  T& value() & { return checked(*this); }
  [[nodiscard]] const T& value() const& { return checked(*this); }
  T value() && { return std::move(checked(*this)); }
  T* operator->() & { return &value(); }
  const T* operator->() const& { return &value(); }
  auto operator->() && {
    if constexpr (detail::OwnsMemory<T>) {
      return detail::Temporary<T>(std::move(value()));
    } else {
      return &value();
    }
  }
  T& operator*() & { return value(); }
  const T& operator*() const& { return value(); }
  T operator*() && { return std::move(value()); }

 private:
  template <class Self>
  static auto& checked(Self& self) {
    if (!self.value_.has_value()) self.status_.throw_if_error();
    return *self.value_;  // NOLINT(bugprone-unchecked-optional-access): the line above threw
  }

  std::optional<T> value_;
  Status status_;
};

}  // namespace kernstamp
