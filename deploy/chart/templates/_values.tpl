{{/*
Reads the values as people write them, and puts each back into .Values in one spelling: a switch as a
boolean, a list as a list of texts, and all else as text. The schema checks only keys and shapes,
because it cannot say how to write a value.
*/}}

{{/*
`as` names a reader below. `unset` stands in for a value that is empty or missing, as new ones are under
`helm upgrade --reuse-values`. Without it, such a value is refused.
*/}}
{{- define "podip-observer.valueRules" -}}
image.repository: {as: repository}
image.tag: {as: tag, unset: ""}
image.digest: {as: digest, unset: ""}
image.pullPolicy: {as: word, among: [Always, IfNotPresent, Never]}
nameOverride: {as: releaseName, unset: ""}
fullnameOverride: {as: releaseName, unset: ""}
namespaceOverride: {as: namespace, unset: ""}
commonLabels: {map: true}
commonAnnotations: {map: true}
serviceAccount.create: {as: switch}
serviceAccount.name: {as: objectName, unset: ""}
serviceAccount.annotations: {map: true}
rbac.create: {as: switch}
networkPolicy.enabled: {as: switch, unset: true}

publish: {list: true, as: word, among: [auto, status, annotation, calico, aws, none]}
writeAfter: {as: word, among: [auto, address, set-up], unset: auto}
includeNamespaces: {list: true, as: namespacePattern}
excludeNamespaces: {list: true, as: namespacePattern}
primaryFamily: {as: word, among: [auto, ipv4, ipv6], unset: auto}
followHostIP: {as: switch, unset: false}
events: {as: switch, unset: true}
startupTaint: {as: taint, unset: ""}

gate.enabled: {as: switch, unset: false}
gate.strict: {as: switch, unset: false}
gate.strictNamespaces: {list: true, as: namespacePattern}
gate.lenientNamespaces: {list: true, as: namespacePattern}
gate.engine: {as: word, among: [none, calico, kube-router, kube-network-policies], unset: none}
gate.timeout: {as: duration, unset: ""}
gate.orphanTimeout: {as: duration, orNever: true, unset: 20m}
gate.requirePersistence: {as: switch, unset: true}
gate.settle: {as: duration, unset: 0s}
gate.subscribers: {list: true, as: subscriber}
gate.awaitPeers: {as: switch, unset: false}

policies.confine: {as: switch}
policies.keepEarlyIP: {as: word, among: [auto, "true", "false"]}
policies.stripAnnotations: {as: word, among: [auto, "true", "false"]}
policies.mutatingAPIVersion: {as: word, among: [auto, none, v1, v1beta1, v1alpha1]}

webhook.replicas: {as: number, from: 1, to: 10}
webhook.port: {as: number, from: 1024, to: 65535}
webhook.hostNetwork: {as: switch, unset: false}
webhook.priorityClassName: {as: objectName, unset: ""}
webhook.nodeSelector: {map: true}

runtime.preset: {as: word, among: [auto, containerd, k3s, rke2, k0s, microk8s, crio], unset: auto}
runtime.socket: {as: path, unset: ""}
runtime.cniConfDirectory: {as: path, unset: ""}
runtime.cniBinDirectory: {as: path, unset: ""}
runtime.hostRoot: {as: path, orRoot: true, unset: ""}
kernel.probes: {as: word, among: [auto, fentry, kprobe, netlink], unset: auto}
kernel.btfFile: {as: path, unset: ""}
kernel.ringSizeKiB: {as: word, among: [64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536]}

apiserver.url: {as: url, unset: ""}
apiserver.writeQPS: {as: number, from: 1, to: 1000000}
apiserver.writeBurst: {as: number, from: 1, to: 1000000}
apiserver.flowSchema.enabled: {as: switch}
apiserver.flowSchema.priorityLevel: {as: objectName}
socket.directory: {as: path}
socket.groupID: {as: number, from: 0, to: 2147483647, unset: ""}
socket.maxSubscribers: {as: number, from: 1, to: 65536}
listen.address: {as: address, unset: ""}
listen.port: {as: number, from: 1, to: 65535}
log.format: {as: word, among: [json, text]}
log.level: {as: word, among: [error, warn, info, debug, trace]}
security.privileged: {as: switch}
security.capabilities: {list: true, as: capability}

{{- range list "podMonitor" "alerts" "dashboard" }}
monitoring.{{ . }}.enabled: {as: switch, unset: false}
monitoring.{{ . }}.namespace: {as: namespace, unset: ""}
monitoring.{{ . }}.labels: {map: true}
monitoring.{{ . }}.annotations: {map: true}
{{- end }}
monitoring.podMonitor.interval: {as: duration}
monitoring.podMonitor.scrapeTimeout: {as: duration, unset: ""}
monitoring.alerts.ruleLabels: {map: true}
monitoring.alerts.disabled: {list: true, as: text}
monitoring.alerts.runbookURL: {as: text, unset: ""}

priorityClassName: {as: objectName, unset: ""}
nodeSelector: {map: true}
podLabels: {map: true}
podAnnotations: {map: true}
daemonSetAnnotations: {map: true}
updateStrategy.type: {as: word, among: [RollingUpdate, OnDelete]}
updateStrategy.maxUnavailable: {as: numberOrPercent}
updateStrategy.rollingUpdate.maxUnavailable: {as: numberOrPercent, unset: ""}
minReadySeconds: {as: number, from: 0, to: 86400, unset: "0"}
revisionHistoryLimit: {as: number, from: 0, to: 1000, unset: "10"}
{{- end }}

{{/* Every file starts with this, since Helm promises no order. Only the first call does anything. */}}
{{- define "podip-observer.readValues" }}
{{- if not .HasReadValues }}
  {{- $_ := set . "HasReadValues" true }}
  {{- range $name, $rule := include "podip-observer.valueRules" . | fromYaml }}
    {{- $keys := splitList "." $name }}
    {{- $section := $.Values }}
    {{- range initial $keys }}
      {{- $section = get (set $section . (get $section . | default dict)) . }}
    {{- end }}
    {{- $value := set (set $rule "name" $name) "given" (get $section (last $keys)) }}
    {{- if $rule.map }}
      {{- include "podip-observer.readMap" $value }}
    {{- else if $rule.list }}
      {{- include "podip-observer.readList" $value }}
    {{- else }}
      {{- include "podip-observer.readScalar" $value }}
    {{- end }}
    {{- $_ := set $section (last $keys) $value.clean }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The next three take a rule with the value's `name` and what was `given`, and add it as `clean`. */}}

{{- define "podip-observer.readScalar" }}
{{- $text := "" }}
{{- if kindIs "string" .given }}
  {{- $text = toString .given | trim }}
{{- else if not (kindIs "invalid" .given) }}
  {{- $text = toJson .given }}
{{- end }}
{{- if and (empty $text) (hasKey . "unset") }}
  {{- $_ := set . "clean" .unset }}
{{- else }}
  {{- $clean := include (print "podip-observer.read." .as) (set . "text" $text) }}
  {{- $_ := set . "clean" (ternary (eq $clean "true") $clean (eq .as "switch")) }}
{{- end }}
{{- end }}

{{/* A list, or one text. Commas and spaces divide the items of either. */}}
{{- define "podip-observer.readList" }}
{{- $items := list }}
{{- range ternary .given (list .given) (kindIs "slice" .given) }}
  {{- if kindIs "string" . }}
    {{- $items = concat $items (regexFindAll `[^,\s]+` (toString .) -1) }}
  {{- else if not (kindIs "invalid" .) }}
    {{- $items = append $items . }}
  {{- end }}
{{- end }}
{{- $clean := list }}
{{- range $items }}
  {{- include "podip-observer.readScalar" (set $ "given" .) }}
  {{- $clean = append $clean $.clean }}
{{- end }}
{{- $_ := set . "clean" (uniq $clean) }}
{{- end }}

{{/* Labels and annotations stay as they are. */}}
{{- define "podip-observer.readMap" }}
{{- $clean := dict }}
{{- range $key, $given := .given | default dict }}
  {{- if not (kindIs "invalid" $given) }}
    {{- include "podip-observer.needText" (dict "name" (printf "%s.%s" $.name $key) "given" $given) }}
    {{- $_ := set $clean $key $given }}
  {{- end }}
{{- end }}
{{- $_ := set . "clean" $clean }}
{{- end }}

{{/* Takes a value, and how to write it. */}}
{{- define "podip-observer.refuse" }}
{{- $value := first . }}
{{- fail (printf "%s cannot %s %s: %s" $value.name (ternary "have" "be" (hasKey $value "list")) (toJson $value.given) (last .)) }}
{{- end }}

{{/* By now YAML has made 1.1 of 1.10, 8 of 010 and false of no, so the text cannot be had back. */}}
{{- define "podip-observer.needText" }}
{{- if not (has (kindOf .given) (list "string" "invalid")) }}
  {{- include "podip-observer.refuse" (list . "it must be text, so put it in quotes or use --set-string") }}
{{- end }}
{{- end }}

{{/* Takes a value, its cleaned text, the pattern for that, and how to write it. Gives the text. */}}
{{- define "podip-observer.match" }}
{{- include "podip-observer.needText" (first .) }}
{{- if not (regexMatch (printf "^(%s)$" (index . 2)) (index . 1)) }}
  {{- include "podip-observer.refuse" (list (first .) (last .)) }}
{{- end }}
{{- index . 1 }}
{{- end }}

{{/* The readers. Each takes a value with its trimmed `text`, and gives the one spelling or refuses it. */}}

{{- define "podip-observer.read.word" }}
{{- $aliases := dict "yes" "true" "on" "true" "no" "false" "off" "false" "annotations" "annotation" "setup" "set-up" }}
{{- $word := get $aliases (lower .text) | default (lower .text) }}
{{- $found := "" }}
{{- range toStrings .among }}
  {{- if eq (lower .) $word }}{{ $found = . }}{{ end }}
{{- end }}
{{- if not $found }}
  {{- include "podip-observer.refuse" (list . (printf "write %s or %v" (initial .among | join ", ") (last .among))) }}
{{- end }}
{{- $found }}
{{- end }}

{{- define "podip-observer.read.switch" }}
{{- include "podip-observer.read.word" (set . "among" (list "true" "false")) }}
{{- end }}

{{- define "podip-observer.read.number" }}
{{- $number := atoi .text }}
{{- if or (not (regexMatch `^\+?[0-9]{1,18}$` .text)) (lt $number (int .from)) (gt $number (int .to)) }}
  {{- include "podip-observer.refuse" (list . (printf "write a whole number from %d to %d" (int .from) (int .to))) }}
{{- end }}
{{- $number }}
{{- end }}

{{- define "podip-observer.read.numberOrPercent" }}
{{- if not (regexMatch `^([1-9][0-9]{0,8}|([1-9][0-9]?|100) ?%)$` .text) }}
  {{- include "podip-observer.refuse" (list . "write a number of nodes like 3, or a share from 1% to 100%") }}
{{- end }}
{{- nospace .text }}
{{- end }}

{{/* It gives one whole number with a unit, which Prometheus takes too. */}}
{{- define "podip-observer.read.duration" }}
{{- $text := lower .text }}
{{- $number := `([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)` }}
{{- $unit := `(ms|msecs?|millis(econds?)?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?)` }}
{{- $isNever := and .orNever (eq $text "never") }}
{{- if not (or $isNever (regexMatch (printf `^(%s|(%s *%s,? *)+)$` $number $number $unit) $text)) }}
  {{- include "podip-observer.refuse" (list . (print "write it like 500ms, 30s or 5m" (ternary ", or never" "" (hasKey . "orNever")))) }}
{{- end }}
{{- $total := include "podip-observer.milliseconds" $text | int64 }}
{{- if $isNever }}never
{{- else if and $total (not (mod $total 60000)) }}{{ div $total 60000 }}m
{{- else if not (mod $total 1000) }}{{ div $total 1000 }}s
{{- else }}{{ $total }}ms
{{- end }}
{{- end }}

{{/* Takes a duration such as 1m30s, and rounds up. A bare number is seconds. */}}
{{- define "podip-observer.milliseconds" }}
{{- $sum := 0.0 }}
{{- range regexFindAll "[0-9.]+ *[a-z]*" . -1 }}
  {{- $unit := get (dict "ms" 1 "mil" 1 "m" 60000 "h" 3600000) (regexFind "ms|mil|[a-z]" .) | default 1000 }}
  {{- $sum = addf $sum (mulf (regexFind "[0-9.]+" .) $unit) }}
{{- end }}
{{- ceil $sum | int64 }}
{{- end }}

{{- define "podip-observer.read.path" }}
{{- $path := regexReplaceAll "^unix:(//)?" .text "" | clean }}
{{- $pattern := ternary `/\PC*` `/\PC+` (hasKey . "orRoot") }}
{{- include "podip-observer.match" (list . $path $pattern "write a whole path on one line, like /run/example") }}
{{- end }}

{{/* A bare host:port means HTTPS. HTTP is refused, since it would show the daemon's token. */}}
{{- define "podip-observer.read.url" }}
{{- $rest := regexReplaceAll "(?i)^https://|/+$" .text "" }}
{{- $authority := splitList "/" $rest | first }}
{{- $host := regexReplaceAll ":[0-9]{1,5}$" $authority "" }}
{{- $port := trimPrefix $host $authority | trimPrefix ":" | atoi }}
{{- $path := trimPrefix $authority $rest }}
{{- $isName := regexMatch `^[A-Za-z0-9][\w.-]{0,252}$` $host }}
{{- $isIPv6 := and (regexMatch `^\[.*\]$` $host) (regexReplaceAll `^\[|\]$` $host "" | lower | include "podip-observer.isIPv6") }}
{{- include "podip-observer.needText" . }}
{{- if not (and (or $isName $isIPv6) (le $port 65535) (regexMatch `^[\w.~/-]{0,201}$` $path)) }}
  {{- include "podip-observer.refuse" (list . "write it like https://10.0.0.1:6443, https://[fd00::1]:6443 or https://api.internal") }}
{{- end }}
{{- printf "https://%s%s" (lower $authority) $path }}
{{- end }}

{{- define "podip-observer.read.address" }}
{{- $address := regexReplaceAll `^\[(.*)\]$` (lower .text) "${1}" }}
{{- $byte := "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])" }}
{{- if eq $address "localhost" }}127.0.0.1
{{- else if or (regexMatch (printf `^(%s\.){3}%s$` $byte $byte) $address) (include "podip-observer.isIPv6" $address) }}{{ $address }}
{{- else }}
  {{- include "podip-observer.refuse" (list . "write an IP address like 127.0.0.1 or ::1, and put the port in listen.port") }}
{{- end }}
{{- end }}

{{- define "podip-observer.isIPv6" }}
{{- $groups := "([0-9a-f]{1,4}(:[0-9a-f]{1,4})*)?" }}
{{- $count := regexFindAll "[0-9a-f]+" . -1 | len }}
{{- if and (regexMatch (printf "^%s(::%s)?$" $groups $groups) .) (ternary (lt $count 8) (eq $count 8) (contains "::" .)) }}true{{ end }}
{{- end }}

{{/* A whole taint, as `kubectl taint` takes it, counts as its key. */}}
{{- define "podip-observer.read.taint" }}
{{- include "podip-observer.match" (list . (regexFind "^[^=:]*" .text) `([a-z0-9.-]{1,253}/)?[A-Za-z0-9][\w.-]{0,62}`
  "write it like podip-observer/not-ready") }}
{{- end }}

{{- define "podip-observer.read.namespace" }}
{{- include "podip-observer.match" (list . (lower .text) "[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
  "write at most 63 letters, digits and '-', like kube-system") }}
{{- end }}

{{- define "podip-observer.read.namespacePattern" }}
{{- include "podip-observer.match" (list . (lower .text) "[a-z0-9*]([-a-z0-9*]{0,61}[a-z0-9*])?"
  "write at most 63 letters, digits and '-', with '*' for any characters, like team-*") }}
{{- end }}

{{/* It leaves room for suffixes such as -webhook, and starts with a letter as a Service's name must. */}}
{{- define "podip-observer.read.releaseName" }}
{{- include "podip-observer.match" (list . (lower .text) "[a-z]([-a-z0-9]{0,38}[a-z0-9])?"
  "write at most 40 letters, digits and '-', starting with a letter, like pod-ips") }}
{{- end }}

{{- define "podip-observer.read.objectName" }}
{{- include "podip-observer.match" (list . (lower .text) "[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
  "write an object's name, of letters, digits, '-' and '.'") }}
{{- end }}

{{- define "podip-observer.read.subscriber" }}
{{- include "podip-observer.match" (list . (lower .text) "[-a-z0-9.]{1,253}"
  "write a subscriber's name, of letters, digits, '-' and '.'") }}
{{- end }}

{{- define "podip-observer.read.capability" }}
{{- include "podip-observer.match" (list . (upper .text | trimPrefix "CAP_") "[A-Z_]+" "write it like NET_ADMIN") }}
{{- end }}

{{- define "podip-observer.read.repository" }}
{{- include "podip-observer.match" (list . (trimSuffix "/" .text) `[^\s@]+`
  "write it like registry.example/podip-observer, and put a digest in image.digest") }}
{{- end }}

{{- define "podip-observer.read.tag" }}
{{- include "podip-observer.match" (list . .text `\w[\w.-]{0,127}` "write at most 128 letters, digits, '_', '.' and '-', like 1.2.3") }}
{{- end }}

{{- define "podip-observer.read.digest" }}
{{- include "podip-observer.match" (list . (lower .text | trimPrefix "@") "sha256:[0-9a-f]{64}" "write sha256: and then 64 hexadecimal digits") }}
{{- end }}

{{- define "podip-observer.read.text" }}
{{- include "podip-observer.needText" . }}
{{- .text }}
{{- end }}
