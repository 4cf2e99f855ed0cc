// Generates `spread`, which multiplies a vector by the transpose of any sparse matrix.
#include <ilk/halide.hpp>

class Spread : public Halide::Generator<Spread> {
 public:
  ilk::halide::SparseInput<double> links{"links"};
  Input<Buffer<double>> before{"before", 1};
  Output<Buffer<double>> after{"after", 1};

  void generate() {
    const Var page;
    const RDom from(0, links.height());
    after(page) = sum(links(page, from) * before(from));

    after.parallel(page, 1024, TailStrategy::GuardWithIf);
    ilk::halide::store_sparse(after, links, {.format = ilk::SparseFormat::csr});
  }
};

HALIDE_REGISTER_GENERATOR(Spread, spread)
