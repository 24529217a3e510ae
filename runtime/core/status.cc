#include "kernstamp/status.h"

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
  std::string_view rest = pattern_;
  std::string_view number;
  for (std::size_t i = 0; i < kMaxNumbers; ++i) {
    sentence += next_piece(rest, number);
    if (number.empty()) break;
    sentence += is_signed_[i] ? std::to_string(numbers_[i])
                              : std::to_string(static_cast<std::uint64_t>(numbers_[i]));
  }
  return sentence += rest;
}

std::vector<std::pair<std::string_view, std::int64_t>> Status::numbers() const {
  std::vector<std::pair<std::string_view, std::int64_t>> named;
  std::string_view rest = pattern_;
  std::string_view name;
  for (const std::int64_t value : numbers_) {
    next_piece(rest, name);
    if (name.empty()) break;
    named.emplace_back(name, value);
  }
  return named;
}

std::optional<std::int64_t> Status::number(std::string_view name) const {
  std::string_view rest = pattern_;
  std::string_view found;
  for (const std::int64_t value : numbers_) {
    next_piece(rest, found);
    if (found.empty()) break;
    if (found == name) return value;
  }
  return std::nullopt;
}

void Status::throw_if_error() const {
  if (!ok()) throw Error(*this);
}

}  // namespace kernstamp
