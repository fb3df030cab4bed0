// A vector that needs no allocation while it is short, for shapes and the like.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <initializer_list>
#include <iterator>
#include <span>
#include <type_traits>

namespace treadle {

template <class T, size_t InlineCapacity = 6>
class InlineVector {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  InlineVector() = default;
  InlineVector(size_t count, T value) { resize(count, value); }
  InlineVector(std::initializer_list<T> items) { assign(items.begin(), items.end()); }
  InlineVector(std::span<const T> items) { assign(items.begin(), items.end()); }
  template <std::forward_iterator Iterator>
  InlineVector(Iterator first, Iterator last) {
    assign(first, last);
  }
  InlineVector(const InlineVector& other) { assign(other.begin(), other.end()); }
  InlineVector(InlineVector&& other) noexcept { take(other); }
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) assign(other.begin(), other.end());
    return *this;
  }
  InlineVector& operator=(InlineVector&& other) noexcept {
    if (this != &other) take(other);
    return *this;
  }
  ~InlineVector() { delete[] heap_; }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return heap_ != nullptr ? heap_ : inline_.data(); }
  const T* data() const { return heap_ != nullptr ? heap_ : inline_.data(); }
  T* begin() { return data(); }
  T* end() { return data() + size_; }
  const T* begin() const { return data(); }
  const T* end() const { return data() + size_; }
  T& operator[](size_t index) { return data()[index]; }
  const T& operator[](size_t index) const { return data()[index]; }
  T& front() { return data()[0]; }
  const T& front() const { return data()[0]; }
  T& back() { return data()[size_ - 1]; }
  const T& back() const { return data()[size_ - 1]; }

  void clear() { size_ = 0; }
  void pop_back() { --size_; }
  void push_back(T value) {
    reserve(size_ + 1);
    data()[size_++] = value;
  }
  void append(std::span<const T> items) {
    for (const T& item : items) push_back(item);
  }
  void resize(size_t count, T value = T{}) {
    reserve(count);
    for (; size_ < count; ++size_) data()[size_] = value;
    size_ = count;
  }
  template <std::forward_iterator Iterator>
  void assign(Iterator first, Iterator last) {
    size_ = 0;
    reserve(static_cast<size_t>(std::distance(first, last)));
    for (T* items = data(); first != last; ++first) items[size_++] = *first;
  }
  void insert(const T* position, T value) {
    const auto index = position - begin();
    push_back(value);
    std::rotate(begin() + index, end() - 1, end());
  }
  void erase(const T* position) {
    T* gap = begin() + (position - begin());
    std::copy(gap + 1, end(), gap);
    --size_;
  }
  void reserve(size_t count) {
    if (count > capacity_) grow(std::max(count, 2 * capacity_));
  }

  friend bool operator==(const InlineVector& a, const InlineVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[gnu::noinline]] void grow(size_t capacity) {
    T* larger = new T[capacity];
    std::copy(begin(), end(), larger);
    delete[] heap_;
    heap_ = larger;
    capacity_ = capacity;
  }
  void take(InlineVector& other) noexcept {
    std::swap(heap_, other.heap_);
    std::swap(capacity_, other.capacity_);
    inline_ = other.inline_;
    size_ = other.size_;
    other.size_ = 0;
  }

  std::array<T, InlineCapacity> inline_{};
  T* heap_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = InlineCapacity;
};

}  // namespace treadle
