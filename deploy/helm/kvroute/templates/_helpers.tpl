{{- define "kvroute.name" -}}
{{ ternary .Release.Name (printf "%s-kvroute" .Release.Name) (contains "kvroute" .Release.Name) | trunc 56 | trimSuffix "-" }}
{{- end }}

{{- define "kvroute.labels" -}}
{"app.kubernetes.io/name": "kvroute", "app.kubernetes.io/instance": {{ .Release.Name | quote }}}
{{- end }}

{{- define "kvroute.config" -}}
{{- $config := dict "listen" "[::]:7001" "log" (dict "format" "json") }}
{{- $_ := set $config "control" (dict "listen" "[::]:7002" "token_env" "KVROUTE_TOKEN") }}
{{- $_ := set $config "timeouts" (dict "shutdown_delay_s" 10 "drain_s" 120) }}
{{- $_ := set $config "cluster" (dict "peers" (list (printf "%s-peers:7002" (include "kvroute.name" .)))) }}
{{- $source := .Values.discovery }}
{{- if $source.inference_pool }}{{ $source = omit $source "service" "port" }}{{ end }}
{{- if or $source.service $source.inference_pool }}
{{- $_ := set $config "pools" (list (dict "name" "default" "discovery" (dict "kubernetes" $source))) }}
{{- end }}
{{- with .Values.picker }}{{ if .enabled }}
{{- if not (ternary .tlsSecret .allowFrom .clientCertificates) }}
{{- fail "the picker needs picker.allowFrom, or picker.clientCertificates with picker.tlsSecret" }}
{{- end }}
{{- $tls := dict }}
{{- if .tlsSecret }}{{ $tls = dict "cert_file" "/picker/tls.crt" "key_file" "/picker/tls.key" }}{{ end }}
{{- if .clientCertificates }}{{ $_ := set $tls "ca_file" "/picker/ca.crt" }}{{ end }}
{{- $_ := set $config "picker" (dict "listen" "[::]:9002" "allow_from" .allowFrom "tls" $tls) }}
{{- end }}{{ end }}
{{- if .Values.auth.secret }}
{{- $_ := set $config "auth" (dict "keys_file" "/auth/keys") }}
{{- end }}
{{- $config = mergeOverwrite $config (deepCopy .Values.config) }}
{{- if .Values.scripts }}
{{- $folders := $config.plugin_dirs | default list }}
{{- $_ := set $config "plugin_dirs" (prepend (ternary (list $folders) $folders (kindIs "string" $folders)) "/config") }}
{{- end }}
{{- toPrettyJson $config }}
{{- end }}
