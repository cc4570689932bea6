{{/* The daemon's flags, by the names of their variables. */}}
{{- define "podip-observer.settings" -}}
{{- /* auto is the daemon's default. Leaving it unsaid also suits an image that predates the word. */}}
{{- if ne (join "," .Values.publish) "auto" }}
PUBLISH: {{ join "," .Values.publish | quote }}
{{- end }}
{{- if ne .Values.writeAfter "auto" }}
WRITE_AFTER: {{ quote .Values.writeAfter }}
{{- end }}
PRIMARY_FAMILY: {{ quote .Values.primaryFamily }}
PROBES: {{ quote .Values.kernel.probes }}
RING_SIZE: {{ quote .Values.kernel.ringSizeKiB }}
WRITE_QPS: {{ quote .Values.apiserver.writeQPS }}
WRITE_BURST: {{ quote .Values.apiserver.writeBurst }}
MAX_SUBSCRIBERS: {{ quote .Values.socket.maxSubscribers }}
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
{{- /* Kubelet would expand $(NAME). */}}
{{ $flag }}: {{ replace "$" "$$" . | quote }}
{{- end }}
{{- end }}
{{- with .Values.apiserver.url }}
APISERVER: {{ quote . }}
{{- end }}
{{- with .Values.socket.groupID }}
SOCKET_GROUP: {{ quote . }}
{{- end }}
{{- end }}
