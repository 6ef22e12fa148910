apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels: {{- include "hub-agent.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hub-agent.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hub-agent.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --namespace={{ .Release.Namespace }}
            - --leader-elect=true
            - --failover-silent-share={{ .Values.failoverSilentShare }}
            - --resource-changes-collection-duration={{ .Values.resourceChangesCollectionDuration }}
            - --resource-snapshot-creation-minimum-interval={{ .Values.resourceSnapshotCreationMinimumInterval }}
            - --payload-grace-period={{ .Values.payloadGracePeriod }}
            - --force-delete-wait-time={{ .Values.forceDeleteWaitTime }}
            - --cluster-unhealthy-threshold={{ .Values.clusterUnhealthyThreshold }}
            - {{ print "--tenant-role=" .Values.tenancy.defaultRole | quote }}
            - --enable-workload={{ .Values.enableWorkload }}
            - --enable-cluster-inventory-apis={{ .Values.enableClusterInventoryAPIs }}
            {{- with .Values.skippedPropagatingAPIs }}
            - {{ print "--skipped-propagating-apis=" . | quote }}
            {{- end }}
            {{- with .Values.allowedPropagatingAPIs }}
            - {{ print "--allowed-propagating-apis=" . | quote }}
            {{- end }}
            {{- with .Values.skippedPropagatingNamespaces }}
            - {{ print "--skipped-propagating-namespaces=" . | quote }}
            {{- end }}
            - --health-probe-bind-address=:8081
            {{- with .Values.metricsPort }}
            - --metrics-bind-address=:{{ . }}
            - --metrics-cert-dir=/etc/flotilla/metrics
            {{- end }}
            {{- with .Values.pprofPort }}
            - --pprof-bind-address=127.0.0.1:{{ . }}
            {{- end }}
            - -v={{ .Values.logVerbosity }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: health
              containerPort: 8081
            {{- with .Values.metricsPort }}
            - name: metrics
              containerPort: {{ . }}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if .Values.metricsPort }}
          volumeMounts:
            - {name: metrics, mountPath: /etc/flotilla/metrics, readOnly: true}
      volumes:
        - name: metrics
          secret:
            secretName: {{ .Release.Name }}-metrics
      {{- end }}
{{- if gt (int .Values.replicaCount) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hub-agent.selector" . | nindent 6 }}
{{- end }}
