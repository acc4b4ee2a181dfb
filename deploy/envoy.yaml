# Envoy on 127.0.0.1:8080, with kvroute as its endpoint picker on 127.0.0.1:9002. docs/guides/gateway.md explains it.
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      per_connection_buffer_limit_bytes: 32768
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: llm
                use_remote_address: true
                preserve_external_request_id: true
                # So that the picker can answer a WebSocket with the 426 on which Codex goes over to HTTP.
                upgrade_configs: [{upgrade_type: websocket}]
                # Or, while the picker is down, a gateway that fails open would go wherever a client says.
                early_header_mutation_extensions:
                  - name: no_destination
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.http.early_header_mutation.header_mutation.v3.HeaderMutation
                      mutations: [{remove: x-gateway-destination-endpoint}]
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        # A request may wait in the picker's queue for minutes, and a reply may last as long.
                        - match: {prefix: /}
                          route: {cluster: workers, timeout: 86400s, idle_timeout: 86400s}
                http_filters:
                  - name: picker
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                      grpc_service: {envoy_grpc: {cluster_name: picker}}
                      failure_mode_allow: false
                      message_timeout: 1000s
                      processing_mode:
                        request_header_mode: SEND
                        response_header_mode: SEND
                        request_body_mode: FULL_DUPLEX_STREAMED
                        response_body_mode: FULL_DUPLEX_STREAMED
                        request_trailer_mode: SEND
                        response_trailer_mode: SEND
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true
  clusters:
    - name: workers
      type: ORIGINAL_DST
      lb_policy: CLUSTER_PROVIDED
      original_dst_lb_config: {use_http_header: true, http_header_name: x-gateway-destination-endpoint}
      connect_timeout: 2s
      # The engines close a connection after five idle seconds, and a request that met that would fail.
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http_protocol_options: {}}
          common_http_protocol_options: {idle_timeout: 4s}
      # Envoy's own limits are 1,024 of each.
      circuit_breakers: &limits
        thresholds: [{max_connections: 40000, max_pending_requests: 40000, max_requests: 40000}]
    - name: picker
      connect_timeout: 2s
      circuit_breakers: *limits
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: picker
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9002}}}}]}]
