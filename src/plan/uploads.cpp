#include "plan/uploads.hpp"

#include <tuple>

#include "plan/planes.hpp"

namespace seqweave::plan {
namespace {

/// Windows ask for equal runs at equal distances, and one copy of many costs what that of one does.
void append_upload(std::vector<Upload>& uploads, const Upload& next) {
  if (!uploads.empty()) {
    Upload& last = uploads.back();
    const auto kind = [](const Upload& upload) {
      return std::tuple(upload.from.space(), upload.batch, upload.head, upload.rows);
    };
    const std::int64_t distance = next.first_row - last.first_row;
    if (kind(last) == kind(next) && next.to == last.to + last.runs * last.rows * last.row_bytes &&
        (last.runs == 1 ? distance >= last.rows : distance == last.runs * last.period_rows)) {
      last.period_rows = distance / last.runs++;
      return;
    }
  }
  uploads.push_back(next);
}

}  // namespace

std::vector<Upload> list_uploads(const Copy& copy, const Shape& shape, std::int64_t shard_rows) {
  std::vector<Upload> uploads;
  for (const CopyRun& run : copy.runs) {
    const std::int64_t size = row_bytes(shape, run.kind);
    if (!is_tensor(run.from.space())) {
      uploads.push_back({run.from, run.to, 1, run.rows * size});
      continue;
    }
    for_each_plane_part(run, run.from, shape, shard_rows, [&](const PlanePart& part) {
      append_upload(uploads, {run.from, run.to + part.bytes_before, part.rows, size, part.batch,
                              part.head, part.first_row});
    });
  }
  return uploads;
}

}  // namespace seqweave::plan
