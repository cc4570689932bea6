{{/*
Kubelet keeps a hostNetwork pod's podIPs as they were when it started. This makes them follow its
hostIPs. With --host-network follow, the daemon prompts kubelet to write them at once.
observer-core/src/admission/follow.rs is the same rule for the webhook.
*/}}
{{- define "podip-observer.follow-host-ip.match" -}}
'system:nodes' in request.userInfo.groups &&
object.spec.?hostNetwork.orValue(false) == true &&
has(object.status.hostIPs) && has(object.status.podIPs) &&
object.status.podIPs.map(p, p.ip) != object.status.hostIPs.map(h, h.ip)
{{- end }}

{{- define "podip-observer.follow-host-ip.patch" -}}
[JSONPatch{op: 'add', path: '/status/podIP', value: object.status.hostIPs[0].ip},
JSONPatch{op: 'add', path: '/status/podIPs', value: object.status.hostIPs.map(h, {'ip': h.ip})}]
{{- end }}
