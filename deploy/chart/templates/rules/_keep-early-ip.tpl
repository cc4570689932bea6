{{/*
Kubelet writes the status that it worked out before the sandbox existed, with no IP or with an earlier
sandbox's. This keeps the claimed IPs through those writes, while the claim has keeps.
observer-core/src/admission/keep.rs is the same rule for the webhook. It gives the reasons, and a timeline.

`[value].map(name, …)[0]` stands for a variable: a freshly started 1.33 apiserver refuses the first
mutating policy that has real ones.
*/}}

{{/* These take "object" or "oldObject". */}}
{{- define "podip-observer.keep.containers" -}}
({{ . }}.status.?initContainerStatuses.orValue([]) + {{ . }}.status.?containerStatuses.orValue([]))
{{- end }}

{{- define "podip-observer.keep.progress" -}}
{{ include "podip-observer.keep.containers" . }}.map(s,
  2 * (int(s.restartCount) + (has(s.containerID) ? 1 : 0)) +
  (s.?state.?waiting.?reason.orValue('ContainerCreating') in ['ContainerCreating', 'PodInitializing'] ? 0 : 1)).sum()
{{- end }}

{{- define "podip-observer.keep.states" -}}
{{ include "podip-observer.keep.containers" . }}.map(s, [string(s.?containerID.orValue('')), string(s.restartCount),
  string(s.?state.?waiting.?reason.orValue('')), string(s.?state.?running.hasValue())])
{{- end }}

{{- define "podip-observer.keep.sandbox" -}}
{{ . }}.status.?conditions.orValue([]).filter(c, c.type == 'PodReadyToStartContainers')
{{- end }}

{{- define "podip-observer.keep.isFirstOrAnnouncement" -}}
{{ include "podip-observer.keep.sandbox" "object" }}.exists(now,
{{ include "podip-observer.keep.sandbox" "oldObject" }}.all(old,
  old.status == 'False' && now.status == 'True'))
{{- end }}

{{/* Takes a condition's type. */}}
{{- define "podip-observer.keep.path" -}}
'/status/conditions/' + string(object.status.conditions.map(c, string(c.type)).indexOf('{{ . }}'))
{{- end }}

{{/*
Holds for a dry run whose claim has the reason `trial`, and for a write of kubelet's that undoes one of
`claims`. A claim's message has five fields: sandbox, ips, replaced, progress and keeps.
*/}}
{{- define "podip-observer.keep.undoes" -}}
object.status.?conditions.orValue([]).filter(c, c.type == 'podip-observer/Published')[?0].optMap(claim,
  request.dryRun && claim.?reason.orValue('') == '{{ .trial }}' ||
  {{ .claims }} &&
  'system:nodes' in request.userInfo.groups &&
  object.status.?podIPs != oldObject.status.?podIPs &&
  object.status.?phase.orValue('') in ['Pending', 'Running'] &&
  claim.?message.orValue('').matches(
    '^sandbox=[^ ]* ips=[0-9a-f.:,]* replaced=[0-9a-f.:,]* progress=[0-9]+ keeps=[0-3]$') &&
  [claim.message.split(' ')].all(field,
    field[1] == 'ips=' + oldObject.status.?podIPs.orValue([]).map(p, string(p.ip)).join(',') &&
    field[3] == 'progress=' + string({{ include "podip-observer.keep.progress" "oldObject" | indent 4 | trim }}) &&
    object.status.?podIPs.optMap(ips, ips.exists(p, p.ip in field[2].substring(9).split(','))).orValue(true) &&
    !(field[1] == 'ips=' &&
      {{ include "podip-observer.keep.sandbox" "object" }}.exists(c, c.status == 'True') &&
      field[3] != 'progress=' + string({{ include "podip-observer.keep.progress" "object" | indent 6 | trim }})))
).orValue(false)
{{- end }}

{{- define "podip-observer.keep-early-ip.match" -}}
{{- $claims := "!claim.?message.orValue('').endsWith('keeps=0')" }}
{{- if and (include "podip-observer.hasBackstop" .) (not (include "podip-observer.mutatingVersion" .)) }}
{{- $claims = print $claims " && claim.?reason.orValue('') != 'Pinned'" }}
{{- end }}
{{- include "podip-observer.keep.undoes" (dict "trial" "Trial" "claims" $claims) }}
{{- end }}

{{/* The list of IPs holds plain maps: a typed object there fails the request, whatever the failurePolicy. */}}
{{- define "podip-observer.keep-early-ip.patch" -}}
{{- $claim := include "podip-observer.keep.path" "podip-observer/Published" }}
{{- $ready := include "podip-observer.keep.path" "Ready" }}
{{- $progressed := printf "claim.message.split(' progress=')[0] + ' progress=' + string(%s) +\n' keeps='" (include "podip-observer.keep.progress" "object") -}}
object.status.conditions.filter(c, c.type == 'podip-observer/Published').map(claim,
  request.dryRun && claim.?reason.orValue('') == 'Trial'
  ? [JSONPatch{op: 'add', path: {{ $claim }} + '/reason', value: 'TrialAnswered'}]
  : (has(oldObject.status.podIPs)
    ? [JSONPatch{op: 'add', path: '/status/podIP', value: oldObject.status.podIP},
      JSONPatch{op: 'add', path: '/status/podIPs', value: oldObject.status.podIPs.map(p, {'ip': p.ip})}]
    : [JSONPatch{op: 'remove', path: '/status/podIP'}, JSONPatch{op: 'remove', path: '/status/podIPs'}]) +
  (object.status.conditions.exists(c, c.type == 'Ready' && c.status == 'True')
    ? [JSONPatch{op: 'add', path: {{ $ready }} + '/status', value: 'False'},
      JSONPatch{op: 'add', path: {{ $ready }} + '/reason', value: 'NewSandbox'}]
    : []) +
  ({{ include "podip-observer.keep.sandbox" "object" }}.exists(c,
      c.status == 'False' && c.?lastTransitionTime.orValue(null) != null)
    ? [JSONPatch{op: 'remove', path: {{ include "podip-observer.keep.path" "PodReadyToStartContainers" }} + '/lastTransitionTime'}]
    : []) +
  (
    {{- if include "podip-observer.hasBackstop" . -}}
    claim.?reason.orValue('') == 'Pinned'
    ? [JSONPatch{op: 'add', path: {{ $claim }} + '/message', value:
        {{ $progressed | indent 8 | trim }} + claim.message.split(' keeps=')[1]}]
    : {{ end -}}
    claim.?reason.orValue('') == 'Renewed' &&
    object.status.?phase == oldObject.status.?phase &&
    {{ include "podip-observer.keep.states" "object" | indent 4 | trim }} ==
    {{ include "podip-observer.keep.states" "oldObject" | indent 4 | trim }} &&
    {{ include "podip-observer.keep.sandbox" "object" }}.exists(now,
    {{ include "podip-observer.keep.sandbox" "oldObject" }}.exists(old,
      now.status == old.status && (now.status == 'False'
        ? old.?lastTransitionTime.orValue(null) == null && now.?lastTransitionTime.orValue(null) != null
        : old.?lastTransitionTime.orValue(null) == now.?lastTransitionTime.orValue(null))))
    ? []
    : [int(claim.message.split(' keeps=')[1]) - ({{ include "podip-observer.keep.isFirstOrAnnouncement" . | indent 6 | trim }} ? 0 : 1)].map(keeps,
      [JSONPatch{op: 'add', path: {{ $claim }} + '/reason', value: 'Claimed'},
      JSONPatch{op: 'add', path: {{ $claim }} + '/message', value:
        {{ $progressed | indent 8 | trim }} + string(keeps)}] +
      ['podip-observer/sandbox-id', 'podip-observer/pod-ips', 'cni.projectcalico.org/podIP',
        'cni.projectcalico.org/podIPs', 'vpc.amazonaws.com/pod-ips'].filter(k,
        keeps == 0 && has(oldObject.status.podIPs) &&
        object.metadata.?annotations[?k].optMap(value, k == 'podip-observer/sandbox-id' ||
          oldObject.status.podIPs.exists(p, p.ip == value) || 'ips=' + value == claim.message.split(' ')[1]).orValue(false)
      ).map(k, JSONPatch{op: 'remove', path: '/metadata/annotations/' + jsonpatch.escapeKey(k)}))[0])
)[0]
{{- end }}
