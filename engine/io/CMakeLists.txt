kvroute_module(io HOT
  PUBLIC kvr_base Threads::Threads
  PRIVATE Boost::headers OpenSSL::SSL)

# GCC warns that ThreadSanitizer ignores Asio's fences. Between threads, Asio takes a lock too, which it does see.
if(KVROUTE_SANITIZE MATCHES thread AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(kvr_io PRIVATE -Wno-tsan)
endif()
