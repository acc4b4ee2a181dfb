apiVersion: v2
name: kvroute
description: A router for LLM servers that sends each request where its KV cache is
type: application
version: 1.0.0
appVersion: 1.0.0
