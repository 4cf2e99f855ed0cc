// Indexes four points in the plane, and prints the two that lie nearest to a query.
#include <ilk/search.hpp>

#include <iostream>
#include <vector>

int main() {
  const std::vector<float> items = {0, 0, 4, 5, 1, 2, 9, 9};
  const std::vector<float> query = {1, 1};
  try {
    const ilk::Index index({items.data(), 4, 2}, {.metric = ilk::Metric::l2});
    const ilk::SearchResult best = index.search({query.data(), 1, 2}, 2);
    for (int rank = 0; rank < best.k; ++rank) {
      std::cout << "item " << best.ids[rank] << " at distance " << best.scores[rank] << '\n';
    }
  } catch (const ilk::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
