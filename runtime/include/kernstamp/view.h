// Borrowed arrays that know their length and whose memory they are in.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <type_traits>

namespace kernstamp {

namespace detail {

// Identifies a GPU context for the life of the process.
using Place = std::uint64_t;
inline constexpr Place kHost = 0;

struct ViewAccess;

template <class Array>
using ElementOf = std::remove_pointer_t<decltype(std::data(std::declval<Array&>()))>;

template <class From, class To>
concept SameOrAddsConst = std::is_same_v<From, To> || std::is_same_v<const From, To>;

// A temporary container would be gone before its view was used.
template <class Array>
concept Lasting = std::ranges::borrowed_range<Array>;

}  // namespace detail

// Host views come from any contiguous container. Device views come from cuda::Buffer::view() and
// cuda::borrow(). A view has no begin() or [], so device memory cannot be read by accident.
template <class T>
class View {
 public:
  View() = default;
  View(T* host_data, std::size_t size) : data_(host_data), size_(size) {}

  // Keeps the place, which the constructor below would lose.
  template <detail::SameOrAddsConst<T> U>
  View(View<U> other) : data_(other.data_), size_(other.size_), place_(other.place_) {}

  template <class Array>
    requires detail::Lasting<Array> && detail::SameOrAddsConst<detail::ElementOf<Array>, T>
  View(Array&& array)  // NOLINT(bugprone-forwarding-reference-overload): a View has no begin()
      : data_(std::data(array)), size_(std::size(array)) {}

  [[nodiscard]] T* data() const noexcept { return data_; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] bool empty() const noexcept { return size_ == 0; }
  [[nodiscard]] bool on_host() const noexcept { return place_ == detail::kHost; }

  // At most `count` elements from `first`; whatever lies past the end is left out.
  [[nodiscard]] View slice(std::size_t first, std::size_t count = SIZE_MAX) const noexcept {
    View part = *this;
    first = std::min(first, size_);
    part.data_ += first;
    part.size_ = std::min(count, size_ - first);
    return part;
  }

 private:
  template <class>
  friend class View;
  friend struct detail::ViewAccess;

  T* data_ = nullptr;
  std::size_t size_ = 0;
  detail::Place place_ = detail::kHost;
};

template <class Array>
View(Array&&) -> View<detail::ElementOf<Array>>;

namespace detail {

// What validation needs of a view, whatever its type.
struct Extent {
  const void* data = nullptr;
  std::size_t size = 0;
  std::size_t element_bytes = 1;
  Place place = kHost;
  bool integers = false;

  [[nodiscard]] std::size_t bytes() const noexcept { return size * element_bytes; }
};

template <class Array>
concept Viewable = requires { View(std::declval<Array>()); };

struct ViewAccess {
  template <class T>
  static View<T> make(T* data, std::size_t size, Place place) noexcept {
    View<T> view(data, size);
    view.place_ = place;
    return view;
  }

  template <class T>
  static Extent extent(View<T> view) noexcept {
    const auto* data = static_cast<const void*>(view.data_);
    return {data, view.size_, sizeof(T), view.place_, std::is_integral_v<T>};
  }

  template <class Erased>
  static const Extent& erased(const Erased& view) noexcept {
    return view.extent_;
  }
};

}  // namespace detail

// A read-only view of any plain element type, for arguments whose type the plan decides.
class AnyView {
 public:
  AnyView() = default;

  template <detail::Viewable Array>
    requires std::is_trivially_copyable_v<detail::ElementOf<Array>>
  AnyView(Array&& array) : extent_(detail::ViewAccess::extent(View(array))) {}

 private:
  friend struct detail::ViewAccess;
  detail::Extent extent_;
};

// A read-only view of signed 32-bit or 64-bit integers.
class IndexView {
 public:
  IndexView() = default;

  template <detail::Viewable Array, class T = detail::ElementOf<Array>>
    requires(std::is_integral_v<T> && std::is_signed_v<T> && (sizeof(T) == 4 || sizeof(T) == 8))
  IndexView(Array&& array) : extent_(detail::ViewAccess::extent(View(array))) {}

 private:
  friend struct detail::ViewAccess;
  detail::Extent extent_;
};

namespace detail {

template <class T>
Extent extent(View<T> view) noexcept {
  return ViewAccess::extent(view);
}
inline const Extent& extent(const AnyView& view) noexcept { return ViewAccess::erased(view); }
inline const Extent& extent(const IndexView& view) noexcept { return ViewAccess::erased(view); }

}  // namespace detail
}  // namespace kernstamp
