#pragma once

#include <dlfcn.h>

#include "base/fail.hpp"

namespace seqweave::transport {

/// A shared library that stays loaded. One that the process already has, PyTorch's say, is reused.
class Library {
 public:
  /// `package` is where a user can get it.
  Library(const char* file, const char* package) : file_(file), handle_(dlopen(file, RTLD_NOW)) {
    if (handle_ == nullptr) {
      fail<DeviceError>(
          "could not load {}: {}; install {}, and import torch or put it on "
          "LD_LIBRARY_PATH",
          file, dlerror(), package);
    }
  }

  template <class Function>
  void fetch(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, name));
    if (function == nullptr) {
      fail<DeviceError>("{} lacks {}; expected a later release", file_, name);
    }
  }

 private:
  const char* file_;
  void* handle_;
};

}  // namespace seqweave::transport
