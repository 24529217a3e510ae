#include "kernstamp/status.h"

#include <algorithm>

namespace kernstamp {
namespace {

// Removes and returns the text before the next {name}; `name` is empty when none is left.
std::string_view next_piece(std::string_view& pattern, std::string_view& name) {
  const std::size_t open = pattern.find('{');
  const std::size_t close = pattern.find('}', open);
  if (close == std::string_view::npos) {
    name = {};
    return std::exchange(pattern, {});
  }
  const std::string_view before = pattern.substr(0, open);
  name = pattern.substr(open + 1, close - open - 1);
  pattern.remove_prefix(close + 1);
  return before;
}

}  // namespace

const char* to_string(Code code) {
  switch (code) {
    case Code::ok:
      return "ok";
    case Code::invalid_argument:
      return "invalid_argument";
    case Code::index_out_of_range:
      return "index_out_of_range";
    case Code::invalid_offsets:
      return "invalid_offsets";
    case Code::output_too_small:
      return "output_too_small";
    case Code::length_too_large:
      return "length_too_large";
    case Code::not_found:
      return "not_found";
    case Code::unavailable:
      return "unavailable";
    case Code::out_of_memory:
      return "out_of_memory";
    case Code::device_error:
      return "device_error";
  }
  return "unknown";
}

Status Status::with_text(Code code, std::string text) {
  Status status(code, "");
  status.text_ = std::make_shared<const Text>(Text{"", std::move(text)});
  return status;
}

Status Status::at(const char* item, std::size_t number) && noexcept {
  std::shift_right(numbers_.begin(), numbers_.end(), 1);
  std::shift_right(is_signed_.begin(), is_signed_.end(), 1);
  numbers_[0] = static_cast<std::int64_t>(number);
  is_signed_[0] = false;
  subject_ = nullptr;
  item_ = item;
  return std::move(*this);
}

Status Status::within(const std::string& item) const {
  Text text = text_ ? *text_ : Text{};
  text.item.insert(0, item + ": ");
  Status status = *this;
  status.text_ = std::make_shared<const Text>(std::move(text));
  return status;
}

std::string Status::message() const { return message(subject_ == argument_ ? argument() : ""); }

std::string Status::message(std::string_view name) const {
  std::string sentence = text_ ? text_->item : "";
  if (!name.empty()) sentence.append(name).append(": ");
  if (subject_ != nullptr && subject_ != argument_) sentence.append(subject_).append(": ");
  if (text_) sentence += text_->sentence;
  std::size_t i = 0;
  for (std::string_view rest : {item_ != nullptr ? item_ : "", pattern_}) {
    for (std::string_view number; i < kMaxNumbers; ++i) {
      sentence += next_piece(rest, number);
      if (number.empty()) break;
      sentence += is_signed_[i] ? std::to_string(numbers_[i])
                                : std::to_string(static_cast<std::uint64_t>(numbers_[i]));
    }
    sentence += rest;
  }
  return object_ != nullptr ? sentence += object_ : sentence;
}

std::vector<std::pair<std::string_view, std::int64_t>> Status::numbers() const {
  std::vector<std::pair<std::string_view, std::int64_t>> named;
  for (std::string_view rest : {item_ != nullptr ? item_ : "", pattern_}) {
    for (std::string_view name; named.size() < kMaxNumbers;) {
      next_piece(rest, name);
      if (name.empty()) break;
      named.emplace_back(name, numbers_[named.size()]);
    }
  }
  return named;
}

std::optional<std::int64_t> Status::number(std::string_view name) const {
  std::size_t i = 0;
  for (std::string_view rest : {item_ != nullptr ? item_ : "", pattern_}) {
    for (std::string_view found; i < kMaxNumbers; ++i) {
      next_piece(rest, found);
      if (found.empty()) break;
      if (found == name) return numbers_[i];
    }
  }
  return std::nullopt;
}

void Status::throw_if_error() const {
  if (!ok()) throw Error(*this);
}

}  // namespace kernstamp
