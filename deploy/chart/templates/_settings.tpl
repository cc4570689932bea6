{{/* The daemon's flags, by the names of their variables. */}}
{{- define "podip-observer.settings" -}}
{{- /* auto is the daemon's default. Leaving it unsaid also suits an image that predates the word. */}}
{{- if ne (join "," .Values.publish) "auto" }}
PUBLISH: {{ join "," .Values.publish | quote }}
{{- end }}
{{- if ne (.Values.writeAfter | default "auto") "auto" }}
WRITE_AFTER: {{ quote .Values.writeAfter }}
{{- end }}
PRIMARY_FAMILY: {{ quote .Values.primaryFamily }}
PROBES: {{ quote .Values.kernel.probes }}
RING_SIZE: {{ int .Values.kernel.ringSizeKiB | quote }}
WRITE_QPS: {{ int .Values.apiserver.writeQPS | quote }}
WRITE_BURST: {{ int .Values.apiserver.writeBurst | quote }}
MAX_SUBSCRIBERS: {{ int .Values.socket.maxSubscribers | quote }}
LISTEN: {{ include "podip-observer.listen" . | quote }}
LOG_FORMAT: {{ quote .Values.log.format }}
LOG_LEVEL: {{ quote .Values.log.level }}
{{- with .Values.includeNamespaces }}
INCLUDE_NAMESPACES: {{ join "," . | quote }}
{{- end }}
{{- with .Values.excludeNamespaces }}
EXCLUDE_NAMESPACES: {{ join "," . | quote }}
{{- end }}
{{- if .Values.policies.confine }}
EXPECT_CONFINEMENT: "on"
{{- end }}
{{- if .Values.followHostIP }}
HOST_NETWORK: follow
{{- end }}
{{- if not (include "podip-observer.sendsEvents" .) }}
EVENTS: "off"
{{- end }}
{{- with .Values.startupTaint }}
STARTUP_TAINT: {{ quote . }}
{{- end }}
{{- include "podip-observer.gateSettings" . }}
{{- /* Paths on the node. The CNI's are also for a daemon whose gate is off, which takes an earlier gate out. */}}
{{- range $flag, $path := dict
  "HOST_ROOT" .Values.runtime.hostRoot
  "CRI_SOCKET" .Values.runtime.socket
  "CNI_CONF_DIR" .Values.runtime.cniConfDirectory
  "CNI_BIN_DIR" .Values.runtime.cniBinDirectory
  "BTF" .Values.kernel.btfFile }}
{{- with $path }}
{{ $flag }}: {{ clean . | quote }}
{{- end }}
{{- end }}
{{- with .Values.apiserver.url }}
APISERVER: {{ quote . }}
{{- end }}
{{- if not (kindIs "invalid" .Values.socket.groupID) }}
SOCKET_GROUP: {{ int64 .Values.socket.groupID | quote }}
{{- end }}
{{- end }}
