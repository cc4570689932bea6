{{/* The daemon's flags, by the names of their variables. */}}
{{- define "podip-observer.settings" -}}
{{- /* auto is the daemon's default. Leaving it unsaid also suits an image that predates the word. */}}
{{- if ne (join "," .Values.publish) "auto" }}
PUBLISH: {{ join "," .Values.publish | quote }}
{{- end }}
WRITE_AFTER: {{ .Values.writeAfter | default "address" | quote }}
PRIMARY_FAMILY: {{ quote .Values.primaryFamily }}
CRI_SOCKET: {{ printf "%s/%s" (include "podip-observer.runtimeMount" .) (include "podip-observer.criSocket" . | base) | quote }}
PROBES: {{ quote .Values.kernel.probes }}
RING_SIZE: {{ int .Values.kernel.ringSizeKiB | quote }}
WRITE_QPS: {{ int .Values.apiserver.writeQPS | quote }}
WRITE_BURST: {{ int .Values.apiserver.writeBurst | quote }}
MAX_SUBSCRIBERS: {{ int .Values.socket.maxSubscribers | quote }}
LISTEN: {{ include "podip-observer.listen" . | quote }}
LOG_FORMAT: {{ quote .Values.log.format }}
LOG_LEVEL: {{ quote .Values.log.level }}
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
{{- if .Values.kernel.btfFile }}
BTF: /vmlinux.btf
{{- end }}
{{- with .Values.apiserver.url }}
APISERVER: {{ quote . }}
{{- end }}
{{- if not (kindIs "invalid" .Values.socket.groupID) }}
SOCKET_GROUP: {{ int64 .Values.socket.groupID | quote }}
{{- end }}
{{- end }}
