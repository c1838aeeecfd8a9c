#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace seqweave::report {

struct Box {
  double x = 0;
  double y = 0;
  double width = 0;
  double height = 0;

  double right() const { return x + width; }
  double bottom() const { return y + height; }
};

/// Builds an SVG picture on white.
class Canvas {
 public:
  /// How text is set: where it is anchored, and its weight.
  enum class Style : std::uint8_t { Left, Centre, Right, Heading, Title };

  /// `y` is that of the baseline. Whatever `words` holds stays text.
  void text(double x, double y, std::string_view words, Style style = Style::Left);
  void fill(const Box& box, std::string_view colour, double opacity = 1);
  void outline(const Box& box);
  /// Strokes SVG path data whose unit is one of `cells` rows and columns of a square.
  void grid_path(const Box& square, int cells, std::string_view data, std::string_view colour,
                 double opacity);

  std::string finish(double width, double height) const;

 private:
  std::string body_;
};

}  // namespace seqweave::report
