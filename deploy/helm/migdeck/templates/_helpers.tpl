{{- define "migdeck.labels" -}}
app.kubernetes.io/name: migdeck
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "migdeck.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
ports:
  - {name: https, containerPort: 7887}
readinessProbe:
  httpGet: {path: /healthz, port: https, scheme: HTTPS}
{{- end }}

{{- define "migdeck.env" -}}
- {name: MIGDECK_LISTEN, value: "0.0.0.0:7887"}
{{- range $name, $value := . }}
- {name: {{ $name | quote }}, value: {{ $value | toString | quote }}}
{{- end }}
{{- end }}
