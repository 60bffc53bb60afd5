// How a call's points lie, and the copy of an image that scattered ones read. In place, planar
// channels would each cost them a memory sector a tap.
#pragma once

#include "cuda/points.cuh"

namespace stnkit {

// Whether neighbours in the grid are unlikely to be neighbours in the image.
bool is_point_list(const Sampling& sampling, const Image& points);

// The stride from each pixel to the next in x, y, z order, or -1 if they are not evenly spaced.
int64_t pixel_stride(const Image& image);

// Whether the items read their own images, and have points enough to read most of each.
bool reads_most_of(const Sampling& sampling, const Image& image, const Image& points);

// Whether a channels-last copy of `image` would repay the making.
bool copy_pays(const Sampling& sampling, const Image& image, const Image& points);

// `image`, or room in scratch for such a copy.
Image plan_scattered_reads(const Sampling& sampling, const Image& image, const Image& points,
                           Scratch& scratch);

// Makes the copy that plan_scattered_reads asked for, if it did.
void copy_image(const Image& source, const Image& target, const Launch& launch);

}  // namespace stnkit
