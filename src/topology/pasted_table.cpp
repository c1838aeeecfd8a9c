#include "topology/pasted_table.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "base/limits.hpp"
#include "topology/data.hpp"

namespace seqweave {
namespace {

using Words = std::vector<std::string>;

constexpr std::array<std::string_view, 6> kPaths = {"PIX", "PXB", "PHB", "NODE", "SYS", "SOC"};
constexpr std::array<std::string_view, 7> kStatuses = {"OK", "CNS", "GNS", "TNS", "NS", "DR", "U"};

struct Line {
  int number;
  Words words;
};

/// The length of a terminal's code for underlining or colour, less its escape, at the start of
/// `text`, or 0.
std::size_t style_length(std::string_view text) {
  if (!text.starts_with('[')) {
    return 0;
  }
  const std::size_t end = text.find_first_not_of("0123456789;", 1);
  return end != std::string_view::npos && text[end] == 'm' ? end + 1 : 0;
}

/// The length of what only separates words at the start of `text`, or 0.
std::size_t gap_length(std::string_view text) {
  // The forms in which a paste keeps an escape, a byte-order mark, a no-break space, and the marks
  // of quotes and code in Markdown.
  for (const std::string_view gap :
       {" ", "\t", "\x1b", "^[", "\u241b", "\ufffd", "\ufeff", "\u00a0", ">", "`"}) {
    if (text.starts_with(gap)) {
      return gap.size();
    }
  }
  return style_length(text);
}

/// Leaves out the lines that have no words.
std::vector<Line> split_lines(std::string_view text) {
  std::vector<Line> lines;
  int number = 1;
  bool in_word = false;
  while (!text.empty()) {
    const bool ends_line = text.front() == '\n' || text.front() == '\r';
    const std::size_t gap = ends_line ? 1 + text.starts_with("\r\n") : gap_length(text);
    if (gap == 0) {
      if (lines.empty() || lines.back().number != number) {
        lines.push_back({number, {}});
      }
      (in_word ? lines.back().words.back() : lines.back().words.emplace_back()) += text.front();
    }
    in_word = gap == 0;
    number += ends_line ? 1 : 0;
    text.remove_prefix(std::max<std::size_t>(gap, 1));
  }
  return lines;
}

/// 3 for "GPU3" with the prefix "GPU".
std::optional<int> number_after(std::string_view prefix, std::string_view word) {
  if (!word.starts_with(prefix)) {
    return std::nullopt;
  }
  int number = 0;
  const char* const end = word.data() + word.size();
  const auto [stop, error] = std::from_chars(word.data() + prefix.size(), end, number);
  return error == std::errc() && stop == end ? std::optional(number) : std::nullopt;
}

bool is_status(std::string_view word) { return std::ranges::count(kStatuses, word) > 0; }

bool is_path(std::string_view word) {
  return std::ranges::count(kPaths, word) > 0 || nvlinks_of(word) > 0;
}

bool is_cell(std::string_view word) { return word == "X" || is_status(word) || is_path(word); }

bool is_header(const Words& words) {
  return words[0].starts_with("GPU0GPU") ||
         (words[0] == "GPU0" &&
          (words.size() == 1 || words[1].starts_with("GPU") || words[1].starts_with("NIC") ||
           words[1].starts_with("mlx") || words[1] == "CPU"));
}

PastedTable read_header(const Line& line) {
  PastedTable table{.line = line.number};
  const auto affinities = std::ranges::find(line.words, "CPU");
  table.devices.assign(line.words.begin(), affinities);
  table.affinity_columns = static_cast<int>(std::count(affinities, line.words.end(), "Affinity") +
                                            std::count(affinities, line.words.end(), "ID"));
  if (table.devices.size() > kMaxRanks) {
    fail_at_line(line.number, "has {} devices; expected at most {}", table.devices.size(),
                 kMaxRanks);
  }
  for (int column = 0; column < std::ssize(table.devices); ++column) {
    const std::string& name = table.devices[column];
    if (column == table.gpus && number_after("GPU", name) == column) {
      ++table.gpus;
    } else if (name.starts_with("GPU") || (name.starts_with("NIC") && !number_after("NIC", name))) {
      fail_at_line(line.number,
                   "has the column '{:.40}'; expected GPU0, GPU1 and so on, then the NICs, with "
                   "space between them: redirect the output to a file if columns run together",
                   name);
    }
  }
  return table;
}

void add_row(const Line& line, PastedTable& table) {
  const std::size_t self = table.rows.size();
  const std::size_t columns = table.devices.size();
  const auto cells = line.words.begin() + 1;
  const auto rest = std::find_if_not(cells, line.words.end(), is_cell);
  const auto count = static_cast<std::size_t>(rest - cells);
  if (count < columns && rest != line.words.end()) {
    fail_at_line(line.number,
                 "has '{:.40}' under {:.40}; expected X, NV and a count, PIX, PXB, PHB, NODE or "
                 "SYS, or a peer status such as OK",
                 *rest, table.devices[count]);
  }
  if (count != columns) {
    fail_at_line(line.number,
                 "has {} cells; expected {}, one for each device of line {}, unwrapped", count,
                 columns, table.line);
  }
  if (self == 0) {
    table.is_peer_access =
        std::any_of(cells, rest, is_status) || (columns == 1 && table.affinity_columns == 0);
  }
  for (std::size_t column = 0; column < columns; ++column) {
    const std::string& cell = line.words[1 + column];
    std::string expected;
    if (column == self) {
      expected = cell == "X" ? "" : "X";
    } else if (table.is_peer_access) {
      expected = is_status(cell) ? "" : "a peer status such as OK";
    } else if (!is_path(cell)) {
      expected = "a path such as SYS";
    } else if (column < self && cell != table.rows[column].cells[self]) {
      expected = fmt::format("{}, as line {} has for the same pair", table.rows[column].cells[self],
                             table.rows[column].line);
    }
    if (!expected.empty()) {
      fail_at_line(line.number, "has {} under {:.40}; expected {}", cell, table.devices[column],
                   expected);
    }
  }
  table.rows.push_back({line.number, {cells, rest}, {rest, line.words.end()}});
}

}  // namespace

int nvlinks_of(std::string_view cell) {
  const int count = number_after("NV", cell).value_or(0);
  return count > 0 && count <= kMostNvlinks ? count : 0;
}

std::vector<PastedTable> find_tables(std::string_view text) {
  constexpr std::size_t kMostBytes = std::size_t{8} << 20U;
  if (text.size() > kMostBytes) {
    fail("the nvidia-smi text has {} bytes; expected at most {}", text.size(), kMostBytes);
  }
  if (text.find('\0') != std::string_view::npos) {
    fail("the nvidia-smi text has zero bytes in it, as UTF-16 has; expected UTF-8");
  }
  const std::vector<Line> lines = split_lines(text);
  std::vector<PastedTable> tables;
  for (auto line = lines.begin(); line != lines.end();) {
    if (!is_header(line->words)) {
      if (number_after("GPU", line->words[0]) && line->words.size() > 1 &&
          is_cell(line->words[1])) {
        fail_at_line(line->number,
                     "is a row for {}, which no header above it has; expected a line that begins "
                     "with GPU0 and names every column",
                     line->words[0]);
      }
      ++line;
      continue;
    }
    PastedTable& table = tables.emplace_back(read_header(*line++));
    while (line != lines.end() && table.rows.size() < table.devices.size() &&
           line->words[0] == table.devices[table.rows.size()] && !is_header(line->words)) {
      add_row(*line++, table);
    }
    if (std::ssize(table.rows) < table.gpus && line == lines.end()) {
      fail_at_line(lines.back().number, "is the last; expected a row for GPU{} after it",
                   table.rows.size());
    }
    if (std::ssize(table.rows) < table.gpus) {
      fail_at_line(line->number, "begins with '{:.40}'; expected the row of GPU{}, unwrapped",
                   line->words[0], table.rows.size());
    }
  }
  return tables;
}

}  // namespace seqweave
