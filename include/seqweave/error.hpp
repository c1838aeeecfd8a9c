#pragma once

#include <stdexcept>

namespace seqweave {

/// The base of every exception that seqweave throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bad argument or input file. The message names it, its value and what was expected.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

/// The device, its driver or the operating system refused an operation.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// Another rank failed, left or did not answer in time, or the group can no longer be used.
class GroupError : public Error {
 public:
  using Error::Error;
};

}  // namespace seqweave
