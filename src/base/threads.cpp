#include "base/threads.hpp"

#include <exception>
#include <thread>
#include <vector>

#include "seqweave/error.hpp"

namespace seqweave {

void run_on_threads(int count, const std::function<void(int)>& body) {
  std::vector<std::exception_ptr> causes(count);
  std::vector<std::exception_ptr> consequences(count);
  {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int index = 0; index < count; ++index) {
      threads.emplace_back([&, index] {
        try {
          body(index);
        } catch (const GroupError&) {
          consequences[index] = std::current_exception();
        } catch (...) {
          causes[index] = std::current_exception();
        }
      });
    }
  }
  for (const auto& errors : {causes, consequences}) {
    for (const std::exception_ptr& error : errors) {
      if (error) {
        std::rethrow_exception(error);
      }
    }
  }
}

}  // namespace seqweave
