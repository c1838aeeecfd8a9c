#include "cli/twins.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>

#include "seqweave/error.hpp"

namespace seqweave::cli {
namespace {

/// What two shell scripts print, or how they fail.
std::string run_scripts(const char* first, const char* second, double seconds = 600) {
  std::string result;
  int gone = 0;
  const auto count = [&](int process) { gone += kill(process, 0) != 0 ? 1 : 0; };
  try {
    result = run_twins({Command{{"/bin/sh", "-c", first}, {}, count},
                        Command{{"/bin/sh", "-c", second}, {"WORD=hello"}, count}},
                       seconds);
  } catch (const GroupError& error) {
    result = error.what();
  }
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a child is left";
  EXPECT_EQ(gone, 2);
  return result;
}

TEST(Twins, TalkToEachOther) {
  EXPECT_EQ(run_scripts("read word; echo got $word", "echo $WORD >&0; echo unheard"), "got hello");
}

TEST(Twins, SeeEachOtherEndAndAreQuoted) {
  EXPECT_EQ(run_scripts("read word || exit 3", "echo no library >&2; kill -KILL $$"),
            "rank 0 ended with status 3; rank 1 died of signal 9 (Killed), saying \"no library\"");
}

TEST(Twins, AreKilledWhenTimeIsUp) {
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, "rank 1 had not finished after",
                      run_scripts("read word", "kill -STOP $$", 0.1));
}

TEST(Twins, AreKilledSoonAfterTheOtherFails) {
  const std::string message = run_scripts("exit 1", "kill -STOP $$", 1e6);
  EXPECT_TRUE(message.starts_with("rank 0 ended with status 1; rank 1 had not finished"))
      << message;
}

}  // namespace
}  // namespace seqweave::cli
