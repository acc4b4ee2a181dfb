#include "engine/io/tls.hpp"

#include <fmt/core.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <system_error>

#include "base/input_error.hpp"

namespace kvroute::io {
namespace {

void check_file(int result, std::string_view section, std::string_view key, const std::string& path) {
  if (result == 1) return;
  const unsigned long error = ERR_get_error();
  const char* reason = ERR_reason_error_string(error);
  const std::string why = ERR_SYSTEM_ERROR(error) ? std::generic_category().message(ERR_GET_REASON(error))
                                                  : (reason != nullptr ? reason : "it is not PEM");
  ERR_clear_error();
  throw InputError(fmt::format("{}.{}: cannot use {}: {}", section, key, path, why));
}

// gRPC's clients insist on it.
int choose_http2(SSL* /*session*/, const unsigned char** chosen, unsigned char* size, const unsigned char* offered,
                 unsigned offered_size, void* /*context*/) {
  static constexpr std::array<unsigned char, 3> kOurs = {2, 'h', '2'};
  unsigned char* found = nullptr;
  const int result = SSL_select_next_proto(&found, size, kOurs.data(), kOurs.size(), offered, offered_size);
  *chosen = found;
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

}  // namespace

Tls& Tls::system_client() {
  static Tls client(Role::client, {});
  return client;
}

void Tls::reload() {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* raw = context.get();
  if (raw == nullptr) throw std::bad_alloc();
  const auto check = [this](int result, std::string_view key, const std::string& path) {
    check_file(result, files_.section, key, path);
  };
  ERR_clear_error();
  SSL_CTX_set_min_proto_version(raw, TLS1_2_VERSION);
  SSL_CTX_set_options(raw, SSL_OP_NO_RENEGOTIATION);

  // Or an encrypted key would make OpenSSL ask the terminal.
  SSL_CTX_set_default_passwd_cb(raw, [](char*, int, int, void*) { return 0; });
  if (!files_.cert.empty()) {
    check(SSL_CTX_use_certificate_chain_file(raw, files_.cert.c_str()), "cert_file", files_.cert);
    check(SSL_CTX_use_PrivateKey_file(raw, files_.key.c_str(), SSL_FILETYPE_PEM), "key_file", files_.key);
    check(SSL_CTX_check_private_key(raw), "key_file", files_.key);
  }
  if (!files_.authority.empty()) {
    check(SSL_CTX_load_verify_file(raw, files_.authority.c_str()), "ca_file", files_.authority);
  } else if (role_ == Role::client) {
    SSL_CTX_set_default_verify_paths(raw);
  }
  if (role_ == Role::client) SSL_CTX_set_verify(raw, SSL_VERIFY_PEER, nullptr);
  if (role_ != Role::client && !files_.authority.empty()) {
    SSL_CTX_set_verify(raw, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    static constexpr unsigned char kSessionContext = 1;  // Without one, a client's attempt to resume is fatal.
    SSL_CTX_set_session_id_context(raw, &kSessionContext, 1);
  }
  if (role_ == Role::http2_server) SSL_CTX_set_alpn_select_cb(raw, choose_http2, nullptr);
  const std::scoped_lock lock(mutex_);
  context_ = std::move(context);
}

SSL* Tls::new_session(const std::string& host) {
  std::unique_lock lock(mutex_);
  if (!context_) {
    lock.unlock();
    reload();
    lock.lock();
  }
  std::unique_ptr<SSL, decltype(&SSL_free)> session(SSL_new(context_.get()), SSL_free);
  SSL* raw = session.get();
  if (raw == nullptr) throw std::bad_alloc();
  if (role_ == Role::client && X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(raw), host.c_str()) != 1) {
    if (SSL_set1_host(raw, host.c_str()) != 1) throw std::bad_alloc();
    SSL_set_tlsext_host_name(raw, host.c_str());
  }
  return session.release();
}

}  // namespace kvroute::io
