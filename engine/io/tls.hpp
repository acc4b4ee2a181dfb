#pragma once

#include <memory>
#include <mutex>
#include <string>

struct ssl_ctx_st;
struct ssl_st;

namespace kvroute::io {

// The certificates of one side of TLS 1.2 and 1.3 connections. Thread-safe.
class Tls {
 public:
  enum class Role { client, server, http2_server };
  // PEM files. A client with no authority trusts the system's. A server with one requires its clients' certificates.
  struct Files {
    std::string cert, key, authority;
    std::string_view section = "tls";  // Of the config, for messages.
  };

  Tls(Role role, Files files) : role_(role), files_(std::move(files)) {}
  static Tls& system_client();

  // Reads the files again, for the sessions from now on. Throws InputError, and then keeps what it had.
  void reload();
  // Reads the files if that has not been done. A client's session accepts only a certificate for `host`.
  // The caller owns the session.
  ssl_st* new_session(const std::string& host = "");

 private:
  Role role_;
  Files files_;
  std::mutex mutex_;
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace kvroute::io
