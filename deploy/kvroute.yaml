# An example. Every key is optional; share/doc/kvroute/configuration.md has them all.
# Check it with `kvroute config check FILE`, and apply a change with SIGHUP.
listen: 127.0.0.1:7001
control:
  listen: 127.0.0.1:7002

strategy: least_delay

workers:
  - http://127.0.0.1:8000
  - http://127.0.0.1:8001

# To give a strategy of your own 5% of the conversations, on the same workers:
# plugin_dirs: [/usr/local/lib/kvroute]
# pools:
#   - {name: stable, weight: 95}
#   - {name: canary, weight: 5, strategy: mine, workers_of: stable}
