#pragma once

#include <cstdint>
#include <vector>

#include "base/ranges.hpp"

namespace seqweave::plan {

/// An operation, with its lane numbered over all ranks.
struct User {
  int lane = -1;
  std::int32_t operation = -1;
};

/// The latest known operation of each of some lanes.
class Frontier {
 public:
  /// Returns whether the operation is later than any that was known of its lane.
  bool advance(User user);

  /// By lane.
  const std::vector<User>& users() const { return users_; }

 private:
  std::vector<User> users_;
};

/// Which operation last wrote each byte of one rank, and which have read it since.
class Usage {
 public:
  /// Both add to `earlier` what `user` must follow, perhaps more than once. `bytes` is not empty.
  void read(ByteRange bytes, User user, std::vector<User>& earlier);
  void write(ByteRange bytes, User user, std::vector<User>& earlier);

 private:
  /// It ends where the next begins.
  struct Segment {
    std::int64_t begin;
    User writer;
    std::int32_t last_reader;  ///< In `readers_`, or negative.
  };

  /// A link of a list that the parts of a cut segment share.
  struct Reader {
    User user;
    std::int32_t previous = -1;
  };

  /// Consecutive segments. A large plan comes back to a rank long after the cache has lost it, so
  /// they lie together, and not in a tree.
  struct Page {
    std::int64_t begin;  ///< That of the first segment.
    std::vector<Segment> segments;
  };

  struct Position {
    std::ptrdiff_t page;
    std::ptrdiff_t index;
  };

  /// Makes a segment begin at `byte`. That invalidates other positions.
  Position cut(std::int64_t byte);
  /// Cuts a segment that reaches beyond `end`. Returns whether it now ends there.
  bool trim(Position position, std::int64_t end);
  Position after(Position position) const;

  std::vector<Page> pages_{Page{0, {Segment{0, {}, -1}}}};
  std::ptrdiff_t last_page_ = 0;  ///< Where the last cut was, and the next is likely to be.
  std::vector<Reader> readers_;
};

}  // namespace seqweave::plan
