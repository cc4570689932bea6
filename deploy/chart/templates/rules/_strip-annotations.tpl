{{/*
Drops the daemon's annotations when anybody else adds them, and undoes changes to them.
observer-core/src/admission/strip.rs is the same rule for the webhook, and gives the reasons.
*/}}
{{- define "podip-observer.strip.keys" -}}
['podip-observer/pod-ips', 'podip-observer/sandbox-id', 'podip-observer/node-ips']
{{- end }}

{{/* Takes the expression for a key. */}}
{{- define "podip-observer.strip.isSet" -}}
{{ . }} in object.metadata.annotations &&
(oldObject == null || oldObject.metadata.?annotations[?{{ . }}] != object.metadata.?annotations[?{{ . }}])
{{- end }}

{{- define "podip-observer.strip-annotations.match" -}}
!(request.?subResource.orValue('') == 'status' && {{ include "podip-observer.isDaemon" $ }}) &&
has(object.metadata.annotations) && {{ include "podip-observer.strip.keys" . }}.exists(k,
{{ include "podip-observer.strip.isSet" "k" }})
{{- end }}

{{- define "podip-observer.strip-annotations.patch" -}}
({{ include "podip-observer.strip.keys" . }} +
['cni.projectcalico.org/podIP', 'cni.projectcalico.org/podIPs', 'vpc.amazonaws.com/pod-ips'].filter(k,
{{ include "podip-observer.strip.isSet" "'podip-observer/pod-ips'" }} &&
object.metadata.annotations[?k].orValue('').split(',', 3).all(item, item.trim() != '' &&
object.metadata.annotations['podip-observer/pod-ips'].split(',', 3).exists(ip,
item.trim() in [ip.trim(), ip.trim() + '/32', ip.trim() + '/128']))))
.filter(k, {{ include "podip-observer.strip.isSet" "k" }})
.map(k, oldObject != null && oldObject.metadata.?annotations[?k].hasValue()
? JSONPatch{op: 'replace', path: '/metadata/annotations/' + jsonpatch.escapeKey(k), value: oldObject.metadata.annotations[k]}
: JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(k)})
{{- end }}
