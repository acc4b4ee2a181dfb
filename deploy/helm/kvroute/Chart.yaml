apiVersion: v2
name: kvroute
description: A router for LLM servers that sends each request where its KV cache is
type: application
# This is the version of all of kvroute. It stands here because Helm can read it from nowhere else.
version: 1.2.0
