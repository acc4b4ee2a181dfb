kvroute_module(base
  PUBLIC nlohmann_json::nlohmann_json fmt::fmt
  PRIVATE Boost::url OpenSSL::Crypto spdlog::spdlog)
