#include "report/canvas.hpp"

#include <fmt/format.h>

#include <array>

namespace seqweave::report {
namespace {

/// XML forbids control characters and two code points, even as references.
std::string escape(std::string_view words) {
  std::string text;
  while (!words.empty()) {
    const char letter = words.front();
    const bool forbidden = words.starts_with("\xEF\xBF\xBE") || words.starts_with("\xEF\xBF\xBF");
    if (forbidden || static_cast<unsigned char>(letter) < ' ') {
      text += ' ';
    } else if (letter == '&' || letter == '<' || letter == '>') {
      text += fmt::format("&#{};", static_cast<int>(letter));
    } else {
      text += letter;
    }
    words.remove_prefix(forbidden ? 3 : 1);
  }
  return text;
}

}  // namespace

void Canvas::text(double x, double y, std::string_view words, Style style) {
  constexpr std::array kAttributes = {"", R"( text-anchor="middle")", R"( text-anchor="end")",
                                      R"( font-size="13" font-weight="bold")",
                                      R"( font-size="16" font-weight="bold")"};
  body_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\"{}>{}</text>\n", x, y,
                       kAttributes.at(static_cast<std::size_t>(style)), escape(words));
}

void Canvas::fill(const Box& box, std::string_view colour, double opacity) {
  body_ += fmt::format(
      "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" fill=\"{}\"{}/>\n", box.x,
      box.y, box.width, box.height, colour,
      opacity < 1 ? fmt::format(" opacity=\"{:.2f}\"", opacity) : "");
}

void Canvas::outline(const Box& box) {
  body_ += fmt::format(
      "<path d=\"M{:.1f} {:.1f}H{:.1f}V{:.1f}H{:.1f}z\" fill=\"none\" stroke=\"#999\"/>\n", box.x,
      box.y, box.right(), box.bottom(), box.x);
}

void Canvas::grid_path(const Box& square, int cells, std::string_view data, std::string_view colour,
                       double opacity) {
  const double cell = square.width / cells;
  body_ += fmt::format(
      "<path transform=\"translate({:.2f} {:.2f}) scale({:.4f})\" stroke=\"{}\" opacity=\"{}\" "
      "d=\"{}\"/>\n",
      square.x, square.y + cell / 2, cell, colour, opacity, data);
}

std::string Canvas::finish(double width, double height) const {
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{0}\" height=\"{1}\" viewBox=\"0 0 {0} "
      "{1}\" font-family=\"Helvetica, Arial, sans-serif\" font-size=\"11\" fill=\"#222\">\n"
      "<rect width=\"{0}\" height=\"{1}\" fill=\"#fff\"/>\n{2}</svg>\n",
      width, height, body_);
}

}  // namespace seqweave::report
