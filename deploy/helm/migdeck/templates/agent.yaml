apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "migdeck.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "migdeck.labels" . | nindent 6 }}
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels: {{- include "migdeck.labels" . | nindent 8 }}
        app.kubernetes.io/component: agent
    spec:
      serviceAccountName: {{ .Release.Name }}-agent
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      {{- with .Values.agent.runtimeClassName }}
      runtimeClassName: {{ . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      priorityClassName: system-node-critical
      # It must come back on a node that it has tainted.
      tolerations:
        - operator: Exists
      # The driver hides processes from any other PID namespace.
      hostPID: true
      # An operation ends before the agent does.
      terminationGracePeriodSeconds: 600
      containers:
        - name: agent
          {{- include "migdeck.container" . | nindent 10 }}
          args: [agent]
          env:
            {{- include "migdeck.env" .Values.agent.env | nindent 12 }}
            - name: MIGDECK_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: MIGDECK_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: MIGDECK_READ_ONLY, value: {{ .Values.agent.readOnly | quote }}}
            {{- if hasKey .Values.agent "manage" }}
            - {name: MIGDECK_MANAGE, value: {{ .Values.agent.manage | quote }}}
            {{- end }}
            - {name: MIGDECK_CONFIG_MAP, value: "{{ .Values.agent.configMap.namespace }}/{{ .Values.agent.configMap.name }}"}
            - {name: MIGDECK_PLUGIN_PODS, value: {{ .Values.agent.pluginPods | quote }}}
            {{- with .Values.agent.webhookSecret }}
            - name: MIGDECK_WEBHOOK
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: url}}
            {{- end }}
            - {name: MIGDECK_CDI_REFRESH, value: "false"}
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            - {name: NVIDIA_MIG_CONFIG_DEVICES, value: all}
            - {name: NVIDIA_MIG_MONITOR_DEVICES, value: all}
          securityContext: {privileged: true}
          resources: {{ toJson .Values.agent.resources }}
          volumeMounts:
            - {name: store, mountPath: /var/lib/migdeck}
            - {name: locks, mountPath: /run/migdeck}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
      volumes:
        - name: store
          hostPath: {path: /var/lib/migdeck, type: DirectoryOrCreate}
        - name: locks
          hostPath: {path: /run/migdeck, type: DirectoryOrCreate}
        - name: pod-resources
          hostPath: {path: "{{ .Values.agent.kubeletDirectory }}/pod-resources", type: Directory}
