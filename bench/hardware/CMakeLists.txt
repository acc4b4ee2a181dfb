kvroute_module(hardware
  PUBLIC kvr_config)
