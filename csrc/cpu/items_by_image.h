// Turns an index round, for kernels that work through the input one image at a time.
#pragma once

#include <algorithm>

#include "cpu/memory.h"

namespace stnkit {

// The output's items, listed image by image.
class ItemsByImage {
 public:
  ItemsByImage(const ImageIndex& index, int64_t items, Temporaries& temporaries)
      : index_(index), items_(items) {
    if (!index.data) return;
    starts_ = temporaries.take<int64_t>(index.images + 1);
    order_ = temporaries.take<int64_t>(items);
  }

  void sort() {
    if (!index_.data) return;
    std::fill_n(starts_, index_.images + 1, 0);
    for (int64_t item = 0; item < items_; ++item) ++starts_[index_[item]];
    for (int64_t image = 0; image < index_.images; ++image) starts_[image + 1] += starts_[image];
    for (int64_t item = items_ - 1; item >= 0; --item) order_[--starts_[index_[item]]] = item;
  }

  bool one_each() const { return !index_.data && index_.images == items_; }

  // Where an image's items begin in the list.
  int64_t start(int64_t image) const {
    return index_.data ? starts_[image] : index_.images == 1 ? image * items_ : image;
  }
  int64_t operator[](int64_t place) const { return index_.data ? order_[place] : place; }

 private:
  const ImageIndex& index_;
  int64_t items_;
  int64_t *starts_ = nullptr, *order_ = nullptr;
};

}  // namespace stnkit
