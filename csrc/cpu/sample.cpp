// The samplers, and the gradient of their coordinates. Threads share out patches; each patch is
// placed once, and all channels are then run over its table.
#include <new>
#include <optional>

#include "backend.h"
#include "cpu/scatter.h"
#include "cpu/staged.h"

namespace stnkit {
namespace {

// Reads the input where it lies.
template <class Real>
class Direct {
 public:
  Direct(const Sampling& sampling, const Operands& operands, bool differentiates,
         Temporaries& temporaries)
      : sampling_(sampling),
        operands_(operands),
        gather_(sampling, operands.input, operands.points, true) {
    const int64_t items = operands.points.batch;
    const double cycles = gather_.cycles_per_item() * items;
    workers_ = workers_for(cycles);
    if (differentiates && sampling.coordinates.theta.data && gather_.tiling().stack() == 1) {
      reduction_.emplace(gather_.tiling(), items, cycles, temporaries);
    }
    preloads_ = temporaries.take<Preload>(workers_);
    for (int worker = 0; preloads_ && worker < workers_; ++worker) {
      new (preloads_ + worker)
          Preload(operands.input, operands.points, divide_up<int64_t>(workers_, items));
    }
  }

  void sample() const {
    for_each_patch([&](int worker, const Patch& patch) {
      gather_.sample(operands_, sampling_.index[patch.item], patch, preloads_ + worker);
    });
  }

  void differentiate(const Coordinates& gradient) const {
    const auto visit_gradient = [&](int worker, const Patch& patch, auto visit) {
      PatchPoints<Real> by_position;
      gather_.differentiate(operands_, sampling_.index[patch.item], patch, preloads_ + worker,
                            by_position);
      visit(by_position);
    };
    const Sampler<Real>& sampler = gather_.sampler();
    if (reduction_) {
      return reduction_->run(workers_, sampling_.rank, gradient.theta,
                             [&](int worker, const Patch& patch, ThetaSum& sum) {
                               visit_gradient(worker, patch, [&](auto& by_position) {
                                 sampler.pull_back(patch, by_position, sum);
                               });
                             });
    }
    for_each_patch([&](int worker, const Patch& patch) {
      visit_gradient(worker, patch, [&](auto& by_position) {
        gradient.grid.data ? sampler.pull_back(patch, by_position, gradient.grid)
                           : pull_back_stack(patch, by_position, gradient.theta);
      });
    });
  }

 private:
  void pull_back_stack(const Patch& patch, const PatchPoints<Real>& by_position,
                       const Theta& gradient) const {
    const int groups = patch.groups_per_row<Real>();
    for (int row = 0; row < patch.rows; ++row) {
      PatchPoints<Real> of_item;
      for (int group = 0; group < groups; ++group) {
        for (int a = 0; a < sampling_.rank; ++a) {
          of_item.along[a][group] = by_position.along[a][row * groups + group];
        }
      }
      ThetaSum sum{};
      gather_.sampler().pull_back(patch.row(row), of_item, sum);
      sum.write(sampling_.rank, gradient, patch.item + row);
    }
  }

  template <class Run>
  void for_each_patch(Run run) const {
    const Tiling& tiling = gather_.tiling();
    for_each_task(workers_, tiling.size(),
                  [&](int worker, int64_t task) { run(worker, tiling[task]); });
  }

  const Sampling& sampling_;
  const Operands& operands_;
  Gather<Real> gather_;
  int workers_;
  Preload* preloads_;
  std::optional<ThetaReduction> reduction_;
};

// Calls visit with the better way to read the input, once that has taken its memory.
template <class Real, class Visit>
void visit_reader(const Sampling& sampling, const Operands& operands, bool differentiates,
                  Temporaries& temporaries, Visit visit) {
  if (Staged<Real>::pays(sampling, operands)) {
    visit(Staged<Real>(sampling, operands, differentiates, temporaries));
  } else {
    visit(Direct<Real>(sampling, operands, differentiates, temporaries));
  }
}

// The gradient is contiguous.
void clear(const Coordinates& gradient, int rank, int64_t items) {
  const auto& [grid, theta] = gradient;
  if (grid.data) zero_in_parallel(grid.data, grid.elements() * size_of(grid.dtype));
  if (theta.data) {
    zero_in_parallel(theta.data,
                     items * (rank + theta.projective) * (rank + 1) * size_of(theta.dtype));
  }
}

}  // namespace

void sample(const Sampling& sampling, const Image& input, const Image& output, Launch& launch) {
  prefer_huge_pages(output);
  Temporaries temporaries(launch.scratch);
  visit_vector(sampling.wide, [&]<class Real>(Real) {
    visit_reader<Real>(sampling, {input, output, sampling.fill}, false, temporaries,
                       [&](auto&& reader) {
                         if (temporaries.enough()) reader.sample();
                       });
  });
}

void sample_backward(const Sampling& sampling, const Image& input, const Image& upstream,
                     const Image& grad_input, const Coordinates& grad_coordinates, Launch& launch) {
  prefer_huge_pages(grad_input);
  prefer_huge_pages(grad_coordinates.grid);
  Temporaries temporaries(launch.scratch);
  visit_vector(sampling.wide, [&]<class Real>(Real) {
    const auto scatter_if_asked = [&](const Image& grad_grid) {
      return grad_input.data &&
             scatter<Real>(sampling, input, upstream, grad_input, grad_grid, temporaries);
    };
    if (!grad_coordinates.present() || sampling.options.filter == Filter::nearest) {
      scatter_if_asked({});
      if (temporaries.enough()) clear(grad_coordinates, sampling.rank, upstream.batch);
      return;
    }
    visit_reader<Real>(sampling, {input, upstream, sampling.fill}, true, temporaries,
                       [&](auto&& reader) {
                         if (scatter_if_asked(grad_coordinates.grid) || !temporaries.enough())
                           return;
                         reader.differentiate(grad_coordinates);
                       });
  });
}

}  // namespace stnkit
