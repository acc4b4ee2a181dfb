#pragma once

#include "engine/app/periodic_file.hpp"
#include "engine/tenancy/accounts.hpp"

namespace kvroute {

// Keeps the tenants' usage and budgets in a file beside the state file. With an empty path it does nothing.
// docs/operations.md gives the format.
class UsageFile {
 public:
  // Reads the file into `accounts`. Throws InputError, leaving it as it is, if it is not one of ours.
  UsageFile(const std::string& state_file, Accounts& accounts, io::Loop& loop);

  PeriodicFile& file() { return file_; }

 private:
  void read();
  std::string text() const;

  Accounts& accounts_;
  PeriodicFile file_;
};

}  // namespace kvroute
